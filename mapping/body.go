package mapping

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/qbridge/qbridge/internal/text"
	"github.com/qbridge/qbridge/internal/text/charset"
	"github.com/qbridge/qbridge/message"
)

// The fields that hold the body.
const (
	bodyText = "body"
	bodyJSON = "json"
)

const (
	maxBodyBytes = 1 << 20

	// readBudget bounds the bytes of the body that one evaluation goes through. Without it, a
	// loop over one part of the body that searches another would take quadratic time.
	readBudget = 32 << 20
)

// body is a message's body as rules read it, decoded or parsed on first use. A body that is not text,
// or not JSON, is an error and never an absent value, since a condition could then discard the message.
type body struct {
	message   *message.Message
	arrivedAs string // its content type before the rules

	text    string
	decoded bool
	json    any
	parsed  bool

	unread int // of the current evaluation's readBudget
}

func (p *execution) openBody() *body {
	if p.body == nil {
		p.body = &body{message: p.message, arrivedAs: p.arrivedAs}
	}
	p.body.unread = readBudget
	return p.body
}

// read returns the operand for a field of the body: nil where its path leads nowhere.
func (b *body) read(f *field) (any, error) {
	if err := b.decode(); err != nil {
		return nil, err
	}
	var found any = b.text
	if f.path != nil {
		if err := b.parse(); err != nil {
			return nil, err
		}
		found = f.path.follow(b.json)
	}
	b.unread -= sizeOf(found)
	if b.unread < 0 {
		return nil, fmt.Errorf("it reads more than %d MiB of the body, counting each turn of its loops", readBudget>>20)
	}
	return found, nil
}

// value returns false for an empty body, for a path that is absent or null, and with an error.
func (b *body) value(f *field) (message.Value, bool, error) {
	found, err := b.read(f)
	if err != nil || f.path == nil && b.text == "" {
		return message.Value{}, false, err
	}
	return resultValue(found)
}

func (b *body) decode() error {
	if b.decoded {
		return nil
	}
	data := b.message.Body
	if len(data) > maxBodyBytes {
		return fmt.Errorf("the body has %d bytes, and rules read at most %d", len(data), maxBodyBytes)
	}
	labelled, err := bodyCharset(b.message, b.arrivedAs)
	if err == nil {
		data, err = cmp.Or(labelled, charset.UTF8).Decode(data)
	}
	if err != nil {
		return fmt.Errorf("the body is not text: %w", err)
	}
	b.text, b.decoded = text.Decode(data), true
	return nil
}

func (b *body) parse() error {
	if b.parsed {
		return nil
	}
	decoder := json.NewDecoder(strings.NewReader(b.text))
	decoder.UseNumber()
	switch err := decoder.Decode(&b.json); {
	case errors.Is(err, io.EOF):
		return errors.New("the body is not JSON: it is empty")
	case err != nil:
		return fmt.Errorf("the body is not JSON: %w", err)
	case strings.TrimLeft(b.text[decoder.InputOffset():], " \t\r\n") != "":
		return fmt.Errorf("the body is not JSON: it goes on after byte %d", decoder.InputOffset())
	}
	b.json, b.parsed = withNumbers(b.json), true
	return nil
}

// withNumbers makes operands of the numbers in parsed JSON, in place.
func withNumbers(parsed any) any {
	switch parsed := parsed.(type) {
	case json.Number:
		return numberOperand(parsed.String())
	case []any:
		for i, item := range parsed {
			parsed[i] = withNumbers(item)
		}
	case map[string]any:
		for name, member := range parsed {
			parsed[name] = withNumbers(member)
		}
	}
	return parsed
}

// numberOperand leaves a number that is out of range as text, so that a long id keeps its digits.
func numberOperand(digits string) any {
	if strings.ContainsAny(digits, ".eE") {
		if f, err := strconv.ParseFloat(digits, 64); err == nil {
			return f
		}
	} else if n, err := strconv.Atoi(digits); err == nil {
		return n
	}
	return digits
}

// sizeOf is roughly the length of a value in JSON.
func sizeOf(parsed any) int {
	size := 2
	switch parsed := parsed.(type) {
	case string:
		size += len(parsed)
	case []any:
		for _, item := range parsed {
			size += sizeOf(item)
		}
	case map[string]any:
		for name, member := range parsed {
			size += len(name) + 2 + sizeOf(member)
		}
	}
	return size
}
