package mapping

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// path leads into parsed JSON. Each step is the name of a member, or the index of an item.
type path []string

// pathStep matches .name, [0], ["name"] and ['name'].
var pathStep = regexp.MustCompile(`^(?:\.([^.\[\]]+)|\[([0-9]+)\]|\[("(?:[^"\\]|\\.)*")\]|\['([^']*)'\])`)

func isPath(name string) bool {
	return name == bodyJSON || strings.HasPrefix(name, bodyJSON+".") || strings.HasPrefix(name, bodyJSON+"[")
}

func parsePath(name string) (*path, error) {
	var steps path
	for rest := strings.TrimPrefix(name, bodyJSON); rest != ""; {
		match := pathStep.FindStringSubmatch(rest)
		var unquoted string
		var err error
		if match != nil && match[3] != "" {
			unquoted, err = strconv.Unquote(match[3])
		}
		if match == nil || err != nil {
			return nil, fmt.Errorf(`%s goes wrong at %q: a path is written json.items[0].sku, or json["a.b"]`, name, rest)
		}
		steps, rest = append(steps, match[1]+match[2]+unquoted+match[4]), rest[len(match[0]):]
	}
	return &steps, nil
}

func (p *path) follow(parsed any) any {
	for _, step := range *p {
		switch here := parsed.(type) {
		case map[string]any:
			parsed = here[step]
		case []any:
			i, err := strconv.Atoi(step)
			if err != nil || i < 0 || i >= len(here) {
				return nil
			}
			parsed = here[i]
		default:
			return nil
		}
	}
	return parsed
}
