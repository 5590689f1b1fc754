// Package headerlist reads and writes the headers that .NET's frameworks keep in MSMQ's extension property:
// NServiceBus's XML, and Rebus's JSON. Names and values are UTF-8 text, and a value may be null.
//
// The parsers report false for anything that they could not write again without loss.
package headerlist

import (
	"bytes"
	"encoding/json"
	"unicode/utf8"

	"github.com/qbridge/qbridge/message"
)

// ParseJSON reads an object of strings.
func ParseJSON(property []byte) (headers message.Fields, ok bool) {
	if !utf8.Valid(property) || !json.Valid(property) {
		return nil, false
	}
	decoder := json.NewDecoder(bytes.NewReader(property))
	if first, _ := decoder.Token(); first != json.Delim('{') {
		return nil, false
	}
	for decoder.More() {
		var value *string
		token, _ := decoder.Token() // the text is valid
		name, _ := token.(string)
		if decoder.Decode(&value) != nil {
			return nil, false
		}
		headers.Add(name, valueOf(value))
	}
	return headers, true
}

// JSON writes what ParseJSON reads.
func JSON(headers message.Fields) []byte {
	b := []byte{'{'}
	for i, h := range headers {
		if i > 0 {
			b = append(b, ',')
		}
		b = append(appendString(b, h.Name), ':')
		if h.Value.Kind() == message.KindNull {
			b = append(b, "null"...)
		} else {
			b = appendString(b, h.Value.Text())
		}
	}
	return append(b, '}')
}

func appendString(b []byte, text string) []byte {
	quoted, _ := json.Marshal(text) // any string can be
	return append(b, quoted...)
}

func valueOf(text *string) message.Value {
	if text == nil {
		return message.Value{}
	}
	return message.String(*text)
}
