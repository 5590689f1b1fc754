package srmp

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

const (
	maxParts      = 16
	maxPartHeader = 4096
)

var crlf = []byte("\r\n")

type part struct {
	id   string
	data []byte
}

// boundaryOf finds the boundary in a content type, or "" if it is not multipart.
// The mime package refuses the unquoted "type=text/xml" that Windows writes.
func boundaryOf(contentType string) (string, error) {
	mediaType, parameters, _ := strings.Cut(contentType, ";")
	if !strings.EqualFold(strings.TrimSpace(mediaType), "multipart/related") {
		return "", nil
	}
	for parameters != "" {
		name, value, _ := strings.Cut(parameters, "=")
		if quoted, ok := strings.CutPrefix(strings.TrimSpace(value), `"`); ok {
			value, parameters, _ = strings.Cut(quoted, `"`)
		} else {
			value, parameters, _ = strings.Cut(value, ";")
			value = strings.TrimSpace(value)
		}
		if strings.EqualFold(strings.Trim(name, "; \t"), "boundary") && value != "" {
			return value, nil
		}
	}
	return "", errors.New("the content type names no boundary")
}

// splitParts cuts a multipart entity by each part's own length, because
// Windows puts no line break before a boundary and mime/multipart needs one.
func splitParts(entity []byte, boundary string) ([]part, error) {
	delimiter := []byte("--" + boundary)
	_, rest, found := bytes.Cut(entity, delimiter)
	if !found {
		return nil, errors.New("the boundary does not occur")
	}
	var parts []part
	for !bytes.HasPrefix(rest, []byte("--")) {
		if len(parts) == maxParts {
			return nil, fmt.Errorf("more than %d parts", maxParts)
		}
		p, after, err := cutPart(rest, delimiter)
		if err != nil {
			return nil, fmt.Errorf("part %d: %w", len(parts)+1, err)
		}
		parts, rest = append(parts, p), after
	}
	if len(parts) == 0 {
		return nil, errors.New("no parts")
	}
	return parts, nil
}

// cutPart reads from just after one delimiter to just after the next.
func cutPart(b, delimiter []byte) (p part, rest []byte, err error) {
	end := bytes.Index(b[:min(len(b), maxPartHeader)], []byte("\r\n\r\n"))
	if end < 0 {
		return p, nil, errors.New("its headers do not end")
	}
	headers, content := string(b[:end]), b[end+4:]
	length := -1
	for line := range strings.Lines(headers) {
		name, value, _ := strings.Cut(line, ":")
		value = strings.TrimSpace(value)
		switch {
		case strings.EqualFold(name, "Content-Id"):
			p.id = strings.ToLower(strings.Trim(value, "<>"))
		case strings.EqualFold(name, "Content-Length"):
			length, err = strconv.Atoi(value)
			if err != nil || length < 0 || length > len(content) {
				return p, nil, fmt.Errorf("its Content-Length is %.20q, with %d bytes left", value, len(content))
			}
		}
	}
	var found bool
	if length < 0 {
		p.data, rest, found = bytes.Cut(content, delimiter)
		p.data = bytes.TrimSuffix(p.data, crlf)
	} else {
		p.data = content[:length:length]
		rest, found = bytes.CutPrefix(bytes.TrimPrefix(content[length:], crlf), delimiter)
	}
	if !found {
		return p, nil, errors.New("no boundary follows it")
	}
	return p, rest, nil
}
