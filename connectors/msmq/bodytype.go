package msmq

import (
	"mime"
	"slices"
	"strings"
	"unicode"

	"github.com/qbridge/qbridge/internal/text/charset"
	"github.com/qbridge/qbridge/message"
)

// Body types, which are COM's variant types.
const (
	bodyUnset      = 0
	bodyBSTR       = 8
	bodyANSIString = 30
	bodyWideString = 31
	bodyByteVector = 0x1011
	bodyByteArray  = 0x2011
)

const (
	contentText  = "text/plain"
	contentBytes = "application/octet-stream"
)

// bodyTypes names the readers that body types are chosen for. By default that is .NET's ActiveXMessageFormatter,
// which throws on COM's byte array and on no type at all, and reads an ANSI string as ASCII.
type bodyTypes string

const bodyTypesCOM bodyTypes = "com"

func contentTypeOf(bodyType uint32) string {
	switch bodyType {
	case bodyBSTR, bodyWideString:
		return contentText + "; charset=utf-16le"
	case bodyANSIString:
		return contentText
	case bodyByteVector, bodyByteArray:
		return contentBytes
	default:
		return ""
	}
}

func (readers bodyTypes) of(contentType string, body []byte) uint32 {
	media, set := contentType, (*charset.Charset)(nil)
	if strings.Contains(contentType, ";") {
		var parameters map[string]string
		media, parameters, _ = mime.ParseMediaType(contentType) // what cannot be read names no character set
		set, _ = charset.ByName(parameters["charset"])
	}
	switch {
	case set == charset.UTF16LE:
		return bodyBSTR
	case readers == bodyTypesCOM && contentType == contentText:
		return bodyANSIString
	case readers == bodyTypesCOM && contentType == contentBytes:
		return bodyByteArray
	case readers == bodyTypesCOM, media != contentText && media != contentBytes:
		return bodyUnset
	case media == contentText && (set == nil || !set.EBCDIC()) && isASCII(body):
		return bodyANSIString
	default:
		return bodyByteVector
	}
}

// isASCII takes a zero byte for a sign of UTF-16.
func isASCII(body []byte) bool {
	return !slices.ContainsFunc(body, func(b byte) bool { return b == 0 || b > unicode.MaxASCII })
}

// choose prefers msmq.body_type, unless the body has since been given another type.
func (readers bodyTypes) choose(m *message.Message) uint32 {
	if v, ok := m.Native.Get(fieldBodyType); ok && v.Kind() == message.KindUint32 {
		if implied := contentTypeOf(uint32(v.Uint())); implied == "" || m.ContentType == "" || implied == m.ContentType {
			return uint32(v.Uint())
		}
	}
	return readers.of(m.ContentType, m.Body)
}
