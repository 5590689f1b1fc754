package mapping

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/builtin"
	"github.com/expr-lang/expr/checker"
	bytecode "github.com/expr-lang/expr/compiler"
	"github.com/expr-lang/expr/conf"
	"github.com/expr-lang/expr/optimizer"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/types"

	"github.com/qbridge/qbridge/internal/text/spelling"
	"github.com/qbridge/qbridge/message"
)

const (
	allHeaders = "headers"

	// No expression can name these itself.
	openedBody = "$body"
	readText   = "$text"
	readJSON   = "$json"

	maxExpressionBytes = 16 << 10
	maxNodes           = 1000
	maxLoops           = 3

	keptPrograms = 1000
)

// forbiddenFunctions are the functions that read files, or whose work the memory budget does
// not bound.
var forbiddenFunctions = []string{"reduce", "repeat", "uniq", "timezone"}

func (c *compiler) condition(source string) (*expression, error) {
	e, err := c.expression(source)
	switch {
	case err != nil:
		return nil, err
	case e.kind != message.KindBool && e.kind != message.KindNull:
		return nil, fmt.Errorf("a condition must be true or false, but this is of type %s", e.kind)
	case e.constant:
		if holds, err := e.test(nil); !holds {
			return nil, cmp.Or(err, errors.New("this condition is never true"))
		}
	}
	return e, nil
}

// expression keeps only the first programs, since each takes some KiB. The others are compiled again when first used.
func (c *compiler) expression(source string) (*expression, error) {
	e, err := c.compileExpression(source)
	c.expressions++
	if err == nil && c.expressions > keptPrograms {
		e.program, e.source, e.language = nil, source, c.language
	}
	return e, err
}

func (c *language) compileExpression(source string) (*expression, error) {
	if len(source) > maxExpressionBytes {
		return nil, fmt.Errorf("an expression may have %d bytes at most", maxExpressionBytes)
	}
	config := conf.CreateNew()
	config.MaxNodes = maxNodes
	tree, err := parser.ParseWithConfig(source, config)
	if err != nil {
		return nil, plain(err)
	}
	b := binder{language: c, source: source, expression: &expression{constant: true}, variables: types.Map{}, inBody: map[string]*field{}}
	ast.Walk(&tree.Node, visitor(joinPath))
	ast.Walk(&tree.Node, visitor(b.joinName))
	ast.Walk(&tree.Node, visitor(b.checkCost))
	ast.Walk(&tree.Node, visitor(b.bind))
	if b.err != nil {
		return nil, b.err
	}
	ast.Walk(&tree.Node, visitor(b.deferBody))
	config.WithEnv(b.variables)
	config.Functions[readText] = &builtin.Function{Name: readText, Func: readBody, Types: []reflect.Type{reflect.TypeFor[func(any, any) string]()}}
	config.Functions[readJSON] = &builtin.Function{Name: readJSON, Func: readBody, Types: []reflect.Type{reflect.TypeFor[func(any, any) any]()}}
	result, err := checker.Check(tree, config)
	if err == nil {
		err = optimizer.Optimize(&tree.Node, config)
	}
	if err == nil {
		b.expression.kind = kindOf(result)
		b.expression.program, err = bytecode.Compile(tree, config)
	}
	return b.expression, plain(err)
}

type visitor func(node *ast.Node)

func (v visitor) Visit(node *ast.Node) { v(node) }

// binder ties the names in one expression to fields.
type binder struct {
	*language
	source     string
	expression *expression
	variables  types.Map
	inBody     map[string]*field
	loops      int
	err        error // the first
}

func (b *binder) fail(format string, args ...any) {
	if b.err == nil {
		b.err = fmt.Errorf(format, args...)
	}
}

// joinPath makes one variable of json.items[0].sku, so that it is nil wherever the path ends.
func joinPath(node *ast.Node) {
	member, ok := (*node).(*ast.MemberNode)
	if !ok || member.Method {
		return
	}
	start, named := member.Node.(*ast.IdentifierNode)
	if !named || !isPath(start.Value) {
		return
	}
	switch step := member.Property.(type) {
	case *ast.StringNode:
		ast.Patch(node, &ast.IdentifierNode{Value: start.Value + "[" + strconv.Quote(step.Value) + "]"})
	case *ast.IntegerNode:
		ast.Patch(node, &ast.IdentifierNode{Value: start.Value + "[" + strconv.Itoa(step.Value) + "]"})
	}
}

// deferBody turns each field of the body into a call, so that the body is read only
// if the evaluation gets that far: content_type == "application/json" && json.paid.
func (b *binder) deferBody(node *ast.Node) {
	name, ok := (*node).(*ast.IdentifierNode)
	if !ok || b.inBody[name.Value] == nil {
		return
	}
	f, function := b.inBody[name.Value], readJSON
	if f.path == nil {
		function = readText
	}
	b.expression.readsBody, b.variables[openedBody] = true, types.Any
	ast.Patch(node, &ast.CallNode{
		Callee:    &ast.IdentifierNode{Value: function},
		Arguments: []ast.Node{&ast.IdentifierNode{Value: openedBody}, &ast.ConstantNode{Value: f}},
	})
}

func readBody(arguments ...any) (any, error) {
	b, _ := arguments[0].(*body)
	f, _ := arguments[1].(*field)
	return b.read(f)
}

// joinName makes one variable of headers.tenant, or of nats.subject.
func (b *binder) joinName(node *ast.Node) {
	member, ok := (*node).(*ast.MemberNode)
	if !ok || member.Method {
		return
	}
	group, named := member.Node.(*ast.IdentifierNode)
	name, constant := member.Property.(*ast.StringNode)
	if !named || !constant {
		return
	}
	if _, isField := b.fields[group.Value]; !isField && !strings.Contains(group.Value, ".") {
		ast.Patch(node, &ast.IdentifierNode{Value: group.Value + "." + name.Value})
	}
}

func (b *binder) checkCost(node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.VariableDeclaratorNode:
		b.fail("let is not available in rules")
	case *ast.PredicateNode:
		b.loops++
		if b.loops > maxLoops {
			b.fail("an expression may have %d loops at most", maxLoops)
		}
		// The library does not count a loop's turns, but does count the array [#].
		counted := &ast.ArrayNode{Nodes: []ast.Node{&ast.PointerNode{}}}
		n.Node = &ast.SequenceNode{Nodes: []ast.Node{counted, n.Node}}
	case *ast.BuiltinNode:
		if slices.Contains(forbiddenFunctions, n.Name) {
			b.fail("%s is not available in rules", n.Name)
		}
	case *ast.CallNode:
		if callee, ok := n.Callee.(*ast.IdentifierNode); ok {
			b.fail("unknown function %q%s", callee.Value, spelling.Hint(callee.Value, builtin.Names))
		}
	}
}

func (b *binder) bind(node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.IdentifierNode:
		b.bindName(n.Value)
	case *ast.BuiltinNode:
		b.expression.constant = b.expression.constant && n.Name != "now"
	case *ast.BinaryNode:
		if slices.Contains([]string{"==", "!=", "in"}, n.Operator) {
			b.checkSystemNames(n.Left, n.Right)
			b.checkSystemNames(n.Right, n.Left)
		}
	}
}

func (b *binder) bindName(name string) {
	e := b.expression
	if _, bound := b.variables[name]; bound {
		return
	}
	e.constant = false
	if name == allHeaders {
		e.allHeaders, b.variables[name] = true, types.TypeOf(map[string]any{})
		return
	}
	f, err := b.fields.find(name)
	if err != nil {
		b.explainUnknown(name, err)
		return
	}
	if f.place == inBody {
		b.inBody[name] = &f
		return
	}
	e.inputs, b.variables[name] = append(e.inputs, f), types.Any
	e.readsCrossing = e.readsCrossing || f.place == inFacts && name != factBodySize
	if zero := zeroOperand(f.kind); zero != nil {
		b.variables[name] = types.TypeOf(zero)
	}
}

// explainUnknown spots headers.x-ref, which reads as a subtraction.
func (b *binder) explainUnknown(name string, err error) {
	if strings.Contains(b.source, "-"+name) && strings.Contains(b.source, headersPrefix) {
		b.fail(`unknown field %q; a header with a dash in its name is written headers["x-%s"]`, name, name)
	}
	if strings.Contains(b.source, "-"+name) && strings.Contains(b.source, bodyJSON+".") {
		b.fail(`unknown field %q; a member with a dash in its name is written json["x-%s"]`, name, name)
	}
	b.fail("%w", err)
}

func (b *binder) checkSystemNames(variable, compared ast.Node) {
	name, ok := variable.(*ast.IdentifierNode)
	if !ok || name.Value != factSource && name.Value != factDestination || len(b.systems) == 0 {
		return
	}
	candidates := []ast.Node{compared}
	if list, ok := compared.(*ast.ArrayNode); ok {
		candidates = list.Nodes
	}
	for _, candidate := range candidates {
		if system, ok := candidate.(*ast.StringNode); ok && !slices.Contains(b.systems, system.Value) {
			b.fail("unknown system %q%s", system.Value, spelling.Hint(system.Value, b.systems))
		}
	}
}

// kindOf returns the kind that valueOf gives a result, or KindNull if that is not known.
func kindOf(result reflect.Type) message.Kind {
	switch result {
	case reflect.TypeFor[string](), reflect.TypeFor[time.Duration]():
		return message.KindString
	case reflect.TypeFor[bool]():
		return message.KindBool
	case reflect.TypeFor[int]():
		return message.KindInt64
	case reflect.TypeFor[float64]():
		return message.KindFloat64
	case reflect.TypeFor[time.Time]():
		return message.KindTimestamp
	case reflect.TypeFor[[]any]():
		return message.KindArray
	case reflect.TypeFor[map[string]any]():
		return message.KindTable
	default:
		return message.KindNull
	}
}
