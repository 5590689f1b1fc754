package headerlist

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/qbridge/qbridge/message"
)

// NServiceBus looks for the end tag, so even an empty list has one.
const (
	xmlStart = `<?xml version="1.0" encoding="utf-8"?><ArrayOfHeaderInfo>`
	xmlEnd   = "</ArrayOfHeaderInfo>"
)

type headerInfos struct {
	XMLName xml.Name `xml:"ArrayOfHeaderInfo"`
	Headers []struct {
		Key, Value *string
	} `xml:"HeaderInfo"`
}

// ParseXML reads what .NET's XmlSerializer makes of a list of HeaderInfo. It ignores what follows the end tag,
// where old releases of NServiceBus left zero bytes.
func ParseXML(property []byte) (headers message.Fields, ok bool) {
	end := bytes.LastIndex(property, []byte(xmlEnd))
	if end < 0 || bytes.Contains(property, []byte("<!")) {
		return nil, false
	}
	// NServiceBus writes references to characters that XML forbids, so they are kept from the decoder.
	document := bytes.ReplaceAll(property[:end+len(xmlEnd)], []byte("&"), []byte("&amp;"))
	var list headerInfos
	if xml.Unmarshal(document, &list) != nil {
		return nil, false
	}
	for _, h := range list.Headers {
		if h.Key == nil || !resolve(h.Key) || h.Value != nil && !resolve(h.Value) {
			return nil, false
		}
		headers.Add(*h.Key, valueOf(h.Value))
	}
	return headers, true
}

var entities = map[string]rune{"amp": '&', "lt": '<', "gt": '>', "quot": '"', "apos": '\''}

// resolve replaces the references in a text, and reports whether all were to characters.
func resolve(text *string) bool {
	pieces := strings.Split(*text, "&")
	for i, piece := range pieces[1:] {
		name, rest, closed := strings.Cut(piece, ";")
		r, known := entities[name]
		if digits, numeric := strings.CutPrefix(name, "#"); numeric {
			base := 10
			if hex, isHex := strings.CutPrefix(digits, "x"); isHex {
				digits, base = hex, 16
			}
			n, err := strconv.ParseUint(digits, base, 31)
			r, known = rune(n), err == nil && utf8.ValidRune(rune(n))
		}
		if !closed || !known {
			return false
		}
		pieces[i+1] = string(r) + rest
	}
	*text = strings.Join(pieces, "")
	return true
}

// XML writes what ParseXML reads.
func XML(headers message.Fields) []byte {
	b := []byte(xmlStart)
	for _, h := range headers {
		b = appendElement(append(b, "<HeaderInfo>"...), "Key", h.Name)
		if h.Value.Kind() != message.KindNull {
			b = appendElement(b, "Value", h.Value.Text())
		}
		b = append(b, "</HeaderInfo>"...)
	}
	return append(b, xmlEnd...)
}

func appendElement(b []byte, name, text string) []byte {
	b = append(append(append(b, '<'), name...), '>')
	for _, r := range text {
		if r < ' ' || r == '&' || r == '<' || r == '>' || r == 0xFFFE || r == 0xFFFF {
			b = fmt.Appendf(b, "&#x%X;", r)
		} else {
			b = utf8.AppendRune(b, r)
		}
	}
	return append(append(append(b, "</"...), name...), '>')
}
