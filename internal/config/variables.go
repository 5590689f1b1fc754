package config

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A variable's default may hold other variables, one level deep.
const variablePattern = `\$\{([A-Za-z_]\w*)(?::-((?:\$\{[^{}\r\n]*\}|[^{}\r\n])*))?\}`

var (
	variable = regexp.MustCompile(variablePattern)

	// reference also matches the escape "$${", and a "${" that begins no variable.
	reference = regexp.MustCompile(`\$\$\{|` + variablePattern + `|\$\{`)
)

// expand replaces each ${VAR} and ${VAR:-default} in text. In a URL, what stands
// in the login is escaped, so that a password may hold any character. No error
// repeats a value, or any of the text but a variable's name.
func expand(text string, inURL bool) (string, error) {
	if !strings.Contains(text, "${") {
		return text, nil
	}
	var (
		out      strings.Builder
		mistakes []string
		done     int
	)
	for _, match := range reference.FindAllStringSubmatchIndex(text, maxVariables) {
		out.WriteString(text[done:match[0]])
		done = match[1]
		value, err := resolve(text, match, inURL)
		if err != nil {
			mistakes = append(mistakes, err.Error())
		}
		if inURL {
			value = escapeInLogin(out.String(), value, text[done:])
		}
		out.WriteString(value)
	}
	if strings.Contains(text[done:], "${") {
		return "", fmt.Errorf("a value may hold at most %d variables", maxVariables)
	}
	if len(mistakes) > 0 {
		return "", errors.New(strings.Join(mistakes, "; "))
	}
	return out.String() + text[done:], nil
}

// resolve returns the value of one match of reference.
func resolve(text string, match []int, inURL bool) (string, error) {
	if text[match[0]:match[1]] == "$${" {
		return "${", nil
	}
	if match[2] < 0 {
		return "", errors.New(`a variable is written ${NAME} or ${NAME:-default}; for a plain "${", write "$${"`)
	}
	name := text[match[2]:match[3]]
	value, set := os.LookupEnv(name)
	value = strings.TrimRight(value, "\r\n") // as left by "echo", or by a file saved on Windows
	switch {
	case value == "" && match[4] >= 0:
		return expand(text[match[4]:match[5]], inURL)
	case !set:
		return "", fmt.Errorf("the environment variable %s is not set", name)
	default:
		return value, nil
	}
}

// escapeInLogin escapes a value if it stands between a URL's "://" and its "@".
func escapeInLogin(before, value, after string) string {
	after, _, _ = strings.Cut(variable.ReplaceAllString(after, ""), "://")
	rest, _, inLogin := strings.Cut(after, "@")
	if !inLogin || !strings.Contains(before, "://") {
		return value
	}
	escaped := strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
	if login := before[strings.LastIndex(before, "://")+len("://"):]; !strings.Contains(login+rest, ":") {
		return strings.Replace(escaped, "%3A", ":", 1) // one variable holds both user and password
	}
	return escaped
}

// To YAML, the braces of a variable would end a flow collection: {token: ${TOKEN}}.
// While a file is parsed, such punctuation is therefore replaced, one character for
// one, by characters that Unicode sets aside for internal use.
const masks = "\uFDD0\uFDD1\uFDD2\uFDD3\uFDD4\uFDD5"

var (
	masker   = strings.NewReplacer("{", "\uFDD0", "}", "\uFDD1", "[", "\uFDD2", "]", "\uFDD3", ",", "\uFDD4", "?", "\uFDD5")
	unmasker = strings.NewReplacer("\uFDD0", "{", "\uFDD1", "}", "\uFDD2", "[", "\uFDD3", "]", "\uFDD4", ",", "\uFDD5", "?")
)

func maskVariables(text string) string {
	if !strings.Contains(text, "${") || strings.ContainsAny(text, masks) {
		return text
	}
	return variable.ReplaceAllStringFunc(text, masker.Replace)
}

func unmaskVariables(node *yaml.Node) {
	if strings.Contains(node.Value, "$") {
		node.Value = unmasker.Replace(node.Value)
	}
	for _, child := range node.Content {
		unmaskVariables(child)
	}
}
