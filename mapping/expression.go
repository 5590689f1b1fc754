package mapping

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"sync"
	"time"

	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/vm"

	"github.com/qbridge/qbridge/internal/text/clip"
	"github.com/qbridge/qbridge/message"
)

// memoryBudget bounds the items that one evaluation makes or visits, and the bytes
// by which it grows text.
const memoryBudget = 100_000

// expression is a compiled "when" or "expr". Each field that it names is a variable
// of its own, so an evaluation reads just those. Values here are of type any, as
// the expression library wants them.
type expression struct {
	program       *vm.Program
	inputs        []field
	allHeaders    bool         // it uses headers as a whole
	readsBody     bool         // it calls readBody
	readsCrossing bool         // it depends on the queue or the systems
	constant      bool         // it is the same for every message
	kind          message.Kind // of its result; KindNull if that varies
	machines      sync.Pool

	// These are set if the program was not kept.
	source   string
	language *language
	compiled sync.Once
}

func (e *expression) compileAgain() {
	again, _ := e.language.compileExpression(e.source) // it has passed once
	e.program = again.program
}

type machine struct {
	vm        vm.VM
	variables map[string]any
}

func (e *expression) evaluate(p *execution) (any, error) {
	if e.language != nil {
		e.compiled.Do(e.compileAgain)
	}
	m, ok := e.machines.Get().(*machine)
	if !ok {
		m = &machine{vm: vm.VM{MemoryBudget: memoryBudget}, variables: map[string]any{}}
	}
	defer e.machines.Put(m)
	for i := range e.inputs {
		f := &e.inputs[i]
		if v, ok := f.read(p); ok {
			m.variables[f.name] = operand(v)
		} else {
			m.variables[f.name] = absent(f.kind)
		}
	}
	if e.allHeaders {
		m.variables[allHeaders] = operands(p.message.Headers)
	}
	if e.readsBody {
		m.variables[openedBody] = p.openBody()
	}
	result, err := m.vm.Run(e.program, m.variables)
	return result, plain(err)
}

func (e *expression) test(p *execution) (bool, error) {
	result, err := e.evaluate(p)
	holds, ok := result.(bool)
	if err == nil && !ok && result != nil {
		err = fmt.Errorf("its result is of type %T, not true or false", result)
	}
	if err != nil {
		return false, fmt.Errorf("when: %w", err)
	}
	return holds, nil
}

// value returns false if the result is nil, or with an error.
func (e *expression) value(p *execution) (message.Value, bool, error) {
	result, err := e.evaluate(p)
	if err != nil {
		return message.Value{}, false, err
	}
	return resultValue(result)
}

func resultValue(result any) (message.Value, bool, error) {
	if result == nil {
		return message.Value{}, false, nil
	}
	if text, ok := result.(string); ok {
		return message.String(text), true, nil
	}
	items := memoryBudget
	v, err := valueOf(result, message.MaxDepth, &items)
	return v, err == nil, err
}

// plain makes one short line of the library's error, which draws the source and
// may quote a whole header.
func plain(err error) error {
	const limit = 200
	if err == nil {
		return nil
	}
	if located, ok := errors.AsType[*file.Error](err); ok {
		return errors.New(oneLine(clip.Text(located.Message, limit)))
	}
	return err
}

// absent is what an expression sees of a field that has no value.
func absent(kind message.Kind) any {
	if kind == message.KindTimestamp {
		return nil
	}
	return zeroOperand(kind)
}

// zeroOperand returns nil for the kinds whose operands have no one type.
func zeroOperand(kind message.Kind) any {
	switch {
	case kind == message.KindString, kind == message.KindSymbol, kind == message.KindUUID:
		return ""
	case kind == message.KindBool:
		return false
	case kind.Signed(), kind.Unsigned() && kind != message.KindUint64:
		return 0
	case kind == message.KindFloat32, kind == message.KindFloat64:
		return 0.0
	case kind == message.KindTimestamp:
		return time.Time{}
	default:
		return nil
	}
}

func operand(v message.Value) any {
	switch kind := v.Kind(); {
	case kind == message.KindNull:
		return nil
	case kind == message.KindBool:
		return v.Bool()
	case kind == message.KindUint64 && v.Uint() > math.MaxInt64:
		return v.Uint()
	case kind.Signed(), kind.Unsigned():
		return int(v.Int())
	case kind == message.KindFloat32, kind == message.KindFloat64:
		return v.Float()
	case kind == message.KindDecimal:
		digits, scale := v.Decimal()
		return float64(digits) / math.Pow10(int(scale))
	case kind == message.KindTimestamp:
		return v.Time()
	case kind == message.KindBytes:
		return v.Bytes()
	case kind == message.KindArray:
		items := make([]any, len(v.Fields()))
		for i, item := range v.Items() {
			items[i] = operand(item)
		}
		return items
	case kind == message.KindTable:
		return operands(v.Fields())
	default:
		return v.Text()
	}
}

func operands(fields message.Fields) map[string]any {
	table := make(map[string]any, len(fields))
	for _, f := range fields {
		if _, repeated := table[f.Name]; !repeated {
			table[f.Name] = operand(f.Value)
		}
	}
	return table
}

// valueOf counts down the items that it may still visit: a small result can hold
// one array many times over.
func valueOf(result any, depth int, items *int) (message.Value, error) {
	*items--
	if *items < 0 {
		return message.Value{}, errors.New("the result is too large")
	}
	switch result := result.(type) {
	case nil:
		return message.Value{}, nil
	case string:
		return message.String(result), nil
	case bool:
		return message.Bool(result), nil
	case []byte:
		return message.Bytes(result), nil
	case time.Time:
		return message.Timestamp(result), nil
	case time.Duration:
		return message.String(result.String()), nil
	}
	switch v := reflect.ValueOf(result); {
	case v.CanInt():
		return message.Int64(v.Int()), nil
	case v.CanUint():
		return message.Uint64(v.Uint()), nil
	case v.CanFloat():
		return message.Float64(v.Float()), nil
	case v.Kind() != reflect.Slice && v.Kind() != reflect.Array && v.Kind() != reflect.Map:
		return message.Value{}, fmt.Errorf("a field cannot hold a value of type %T", result)
	case depth == 0:
		return message.Value{}, fmt.Errorf("the result nests more than %d arrays and tables", message.MaxDepth)
	default:
		return collectionOf(v, depth-1, items)
	}
}

func collectionOf(collection reflect.Value, depth int, items *int) (message.Value, error) {
	var values []message.Value
	var fields message.Fields
	for key, member := range collection.Seq2() {
		v, err := valueOf(member.Interface(), depth, items)
		switch {
		case err != nil:
			return v, err
		case collection.Kind() == reflect.Map:
			fields.Add(fmt.Sprint(key.Interface()), v)
		default:
			values = append(values, v)
		}
	}
	if collection.Kind() == reflect.Map {
		return message.Table(fields...), nil
	}
	return message.Array(values...), nil
}
