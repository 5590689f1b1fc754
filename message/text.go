package message

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Text returns v as a reader with no types would want it: text as it is, numbers
// in decimal, bytes in base64, times in RFC 3339, arrays and tables in JSON, and
// null as "". Stored extensions hold checksums of this form, so it never changes.
func (v Value) Text() string {
	if v.kind == KindString { // apart from the rest, so that it is inlined
		return v.str
	}
	return v.format()
}

func (v Value) format() string {
	switch v.kind {
	case KindString, KindSymbol:
		return v.str
	case KindBool:
		return strconv.FormatBool(v.Bool())
	case KindInt8, KindInt16, KindInt32, KindInt64:
		return strconv.FormatInt(v.Int(), 10)
	case KindUint8, KindUint16, KindUint32, KindUint64:
		return strconv.FormatUint(v.num, 10)
	case KindFloat32:
		return strconv.FormatFloat(v.Float(), 'g', -1, 32)
	case KindFloat64:
		return strconv.FormatFloat(v.Float(), 'g', -1, 64)
	case KindDecimal:
		return decimalText(v.Decimal())
	case KindTimestamp:
		return v.Time().Format(time.RFC3339Nano)
	case KindBytes:
		return base64.StdEncoding.EncodeToString(v.Bytes())
	case KindUUID:
		return fmt.Sprintf("%x-%x-%x-%x-%x", v.str[:4], v.str[4:6], v.str[6:8], v.str[8:10], v.str[10:])
	case KindArray, KindTable:
		return string(v.appendJSON(nil))
	default:
		return ""
	}
}

// String returns v with its type, for diagnostics.
func (v Value) String() string {
	switch v.kind {
	case KindNull:
		return "null"
	case KindString:
		return strconv.Quote(v.str)
	case KindSymbol:
		return "symbol(" + strconv.Quote(v.str) + ")"
	case KindArray, KindTable:
		parts := make([]string, len(v.Fields()))
		for i, f := range v.Fields() {
			parts[i] = f.Value.String()
			if v.kind == KindTable {
				parts[i] = strconv.Quote(f.Name) + ": " + parts[i]
			}
		}
		return v.kind.String() + "(" + strings.Join(parts, ", ") + ")"
	default:
		return v.kind.String() + "(" + v.Text() + ")"
	}
}

func decimalText(digits int32, scale uint8) string {
	text, negative := strings.CutPrefix(strconv.Itoa(int(digits)), "-")
	if scale > 0 {
		text = strings.Repeat("0", max(0, int(scale)+1-len(text))) + text
		point := len(text) - int(scale)
		text = text[:point] + "." + text[point:]
	}
	if negative {
		return "-" + text
	}
	return text
}

func (v Value) appendJSON(b []byte) []byte {
	switch v.kind {
	case KindNull:
		return append(b, "null"...)
	case KindArray:
		return append(v.appendMembers(append(b, '[')), ']')
	case KindTable:
		return append(v.appendMembers(append(b, '{')), '}')
	case KindString, KindSymbol, KindBytes, KindUUID, KindTimestamp:
		return appendQuoted(b, v.Text())
	case KindFloat32, KindFloat64:
		if f := v.Float(); math.IsNaN(f) || math.IsInf(f, 0) {
			return appendQuoted(b, v.Text())
		}
	}
	return append(b, v.Text()...)
}

func (v Value) appendMembers(b []byte) []byte {
	for i, f := range v.Fields() {
		if i > 0 {
			b = append(b, ',')
		}
		if v.kind == KindTable {
			b = append(appendQuoted(b, f.Name), ':')
		}
		b = f.Value.appendJSON(b)
	}
	return b
}

func appendQuoted(b []byte, s string) []byte {
	quoted, _ := json.Marshal(s) // a string always marshals
	return append(b, quoted...)
}
