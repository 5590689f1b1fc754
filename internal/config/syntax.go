package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/internal/config/yamlnode"
	"github.com/qbridge/qbridge/internal/text"
)

// parse returns the tree of a file as it is written, aliases and all, or nil if
// the file is empty.
func parse(file, text string) (*yaml.Node, *Problem) {
	if problem := checkCharacters(file, text); problem != nil {
		return nil, problem
	}
	masked := maskVariables(text)
	documents, err := parseDocuments(masked)
	if err != nil && harmlessTabs.MatchString(masked) {
		masked = harmlessTabs.ReplaceAllStringFunc(masked, func(s string) string { return strings.ReplaceAll(s, "\t", " ") })
		documents, err = parseDocuments(masked)
	}
	switch {
	case err != nil:
		return nil, explainSyntax(file, masked, err)
	case len(documents) == 0:
		return nil, nil
	case len(documents) > 1:
		at := Position{file, documents[1].Line, documents[1].Column}
		return nil, &Problem{at, `a second YAML document begins here; remove the "---" above, or use include`}
	}
	if masked != text {
		unmaskVariables(documents[0])
	}
	return documents[0], nil
}

// harmlessTabs are those on blank lines and before comments: YAML allows them, and
// the library does not always.
var harmlessTabs = regexp.MustCompile(`(?m)^ *\t[ \t]*(#|\r?$)`)

var jsonEscape = regexp.MustCompile(`\\u(?i:d[89ab]..)\\u(?i:d[c-f]..)|\\.`)

// joinSurrogates spells out the characters that JSON escapes as a pair, such as emoji. YAML has no such escape.
func joinSurrogates(data []byte) []byte {
	decoded := []byte(text.Decode(data))
	if !json.Valid(decoded) {
		return data
	}
	return jsonEscape.ReplaceAllFunc(decoded, func(escape []byte) []byte {
		var character string
		if len(escape) == len(`\n`) || json.Unmarshal(fmt.Appendf(nil, `"%s"`, escape), &character) != nil {
			return escape
		}
		return []byte(character)
	})
}

// parseDocuments returns the first two documents that are not empty.
func parseDocuments(text string) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); len(documents) < 2; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return documents, nil
		case err != nil:
			return nil, err
		case len(document.Content) > 0 && !yamlnode.IsNull(document.Content[0]):
			documents = append(documents, document.Content[0])
		}
	}
	return documents, nil
}

// checkCharacters finds what the parser would refuse with no position, or misread.
func checkCharacters(file, text string) *Problem {
	at, indenting := Position{file, 1, 1}, true
	for i, r := range text {
		switch {
		case r == utf8.RuneError && !strings.HasPrefix(text[i:], string(utf8.RuneError)):
			return &Problem{at, "this character is not UTF-8; save the file as UTF-8"}
		case r == '\n' || r == '\r' && !strings.HasPrefix(text[i:], "\r\n"):
			at.Line, at.Column, indenting = at.Line+1, 0, true
		case r == ' ' || r == '\t' || r == '\r':
		case r == 0:
			return &Problem{at, "this is a zero byte, as in UTF-32 or in UTF-16 with no byte order mark; save the file as UTF-8"}
		case unicode.IsControl(r) && r != '\u0085' || r == '\uFFFE' || r == '\uFFFF':
			return &Problem{at, fmt.Sprintf("YAML does not allow the control character %U", r)}
		case indenting && (unicode.Is(unicode.Zs, r) || r == '\u200B' || r == '\uFEFF'):
			return &Problem{at, fmt.Sprintf("this line is indented with %U, which only looks like a space; use spaces", r)}
		case r > unicode.MaxASCII && unicode.Is(unicode.Zs, r) && followsKey(text[:i]):
			return &Problem{at, fmt.Sprintf("the colon is followed by %U, which only looks like a space; use a space", r)}
		default:
			indenting = false
		}
		at.Column++
	}
	return nil
}

var keyAtEnd = regexp.MustCompile(`(\A|[\r\n])[ -]*[\w./-]+:\z`)

func followsKey(text string) bool {
	const longestLine = 300
	return strings.HasSuffix(text, ":") && keyAtEnd.MatchString(text[max(len(text)-longestLine, 0):])
}

var syntaxError = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)$`)

// syntaxAdvice rewords the parser's complaints, by a phrase of each.
var syntaxAdvice = []struct{ phrase, advice string }{
	// The parser would repeat the alias's name, which may be most of a password.
	{"unknown anchor", `an alias here names no anchor above it; put a value that begins with "*" in quotes`},
	{"cannot start any token", `a value that begins with "@", "%" or a backquote needs quotes`},
	{"mapping values are not allowed", `a key cannot stand here; check the indentation and the colon of the line above, and put a value that holds ": " in quotes`},
	{"expected key", "this does not fit the lines above; check its indentation, and its quotes"},
	{"expected '-' indicator", "this does not fit the list above; check its indentation"},
	{"expected ':'", `a key needs a colon and a space after it`},
	{"expected ',' or '}'", `a "{" is not closed, or a comma or quotes are missing inside it`},
	{"expected ',' or ']'", `a "[" is not closed, or a comma or quotes are missing inside it`},
	{"unexpected end of stream", "a quotation mark is not closed"},
	{"escape", "a backslash has a meaning in double quotes; use single quotes"},
	{"hexdecimal number", "a backslash has a meaning in double quotes; use single quotes"},
	{"alphabetic or numeric character", `a value that begins with "*" or "&" needs quotes`},
}

func explainSyntax(file, text string, err error) *Problem {
	reported, message := 1, err.Error()
	if parts := syntaxError.FindStringSubmatch(message); parts != nil {
		line, _ := strconv.Atoi(parts[1])
		reported, message = max(line, 1), parts[2]
	}
	lines := strings.SplitAfter(text, "\n")
	number := failingLine(text, lines, min(reported, len(lines)), err)
	line := lines[number-1]
	indent := line[:len(line)-len(strings.TrimLeft(line, " \t"))]
	if strings.HasPrefix(line[len(indent):], "```") {
		return &Problem{Position{file, number, len(indent) + 1}, "this line is a Markdown code fence; remove it"}
	}
	if tab := strings.IndexByte(indent, '\t'); tab >= 0 {
		return &Problem{Position{file, number, tab + 1}, "this line is indented with a tab; YAML allows only spaces"}
	}
	for _, known := range syntaxAdvice {
		if strings.Contains(message, known.phrase) {
			message = known.advice
			break
		}
	}
	return &Problem{Position{file, number, len(indent) + 1}, "not valid YAML: " + message}
}

// failingLine finds the line at which the text starts to fail with err. The parser
// itself often reports where the enclosing map begins.
func failingLine(text string, lines []string, reported int, err error) int {
	const worthParsingAgain = 1 << 20
	if len(text) > worthParsingAgain {
		return reported
	}
	return min(len(lines), reported+sort.Search(len(lines)-reported+1, func(i int) bool {
		_, again := parseDocuments(strings.Join(lines[:reported+i], ""))
		return again != nil && again.Error() == err.Error()
	}))
}
