// Package text turns the bytes of a file into text. Its folders hold the other text helpers.
package text

import (
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns a file's text as UTF-8, without its byte order mark. The mark says
// whether the file is UTF-16. Bytes that are not UTF-8 are left for the caller's parser to report.
func Decode(data []byte) string {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // these decoders never fail
	return string(decoded)
}

// NewReader is Decode for a stream.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}
