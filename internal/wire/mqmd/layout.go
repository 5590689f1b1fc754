package mqmd

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/qbridge/qbridge/internal/text/charset"
	"github.com/qbridge/qbridge/internal/text/clip"
)

// Layout says how a structure's integers and text are written. The zero Layout is
// little-endian, with text as it is.
type Layout struct {
	BigEndian bool
	Charset   *charset.Charset // nil leaves text unconverted
}

// Detect finds the layout of the structure that data begins with, from its
// identifier and version, and checks that data holds at least size bytes. The
// Encoding and CCSID that come before a header can be vague or wrong, so ccsid
// only chooses among the code pages of the family that the bytes show.
func Detect(data []byte, name, id string, size int, ccsid int32) (Layout, error) {
	if len(data) < size {
		return Layout{}, fmt.Errorf("the %s is cut short: %d of %d bytes", name, len(data), size)
	}
	layout := Layout{BigEndian: data[4] == 0}
	stated, known := charset.ByCCSID(int(ccsid))
	switch {
	case string(data[:4]) == id:
		if known && stated.SingleByte() && !stated.EBCDIC() {
			layout.Charset = stated
		}
		return layout, nil
	case known && stated.EBCDIC():
		layout.Charset = stated
	default:
		layout.Charset = charset.IBM500
	}
	if text, err := layout.Charset.Decode(data[:4]); err != nil || string(text) != id {
		return Layout{}, fmt.Errorf("the %s begins with the bytes %x, not with %q", name, data[:4], id)
	}
	return layout, nil
}

// Reader reads the fields of a structure in turn. The caller has checked its length.
type Reader struct {
	Layout
	Rest []byte
}

// Bytes reads n raw bytes, which share memory with the input.
func (r *Reader) Bytes(n int) []byte {
	field := r.Rest[:n]
	r.Rest = r.Rest[n:]
	return field
}

// Int reads an MQLONG.
func (r *Reader) Int() int32 {
	if r.BigEndian {
		return int32(binary.BigEndian.Uint32(r.Bytes(4)))
	}
	return int32(binary.LittleEndian.Uint32(r.Bytes(4)))
}

// Text reads n bytes of text, padded with blanks or ended by a zero byte.
func (r *Reader) Text(n int) string {
	field, _, _ := bytes.Cut(r.Bytes(n), []byte{0})
	if r.Charset != nil {
		if text, err := r.Charset.Decode(field); err == nil {
			field = text
		}
	}
	return string(bytes.TrimRight(field, " "))
}

// Writer appends the fields of a structure to Data.
type Writer struct {
	Layout
	Data []byte
}

// Bytes writes raw bytes.
func (w *Writer) Bytes(b []byte) { w.Data = append(w.Data, b...) }

// Int writes an MQLONG for each value.
func (w *Writer) Int(values ...int32) {
	for _, n := range values {
		if w.BigEndian {
			w.Data = binary.BigEndian.AppendUint32(w.Data, uint32(n))
		} else {
			w.Data = binary.LittleEndian.AppendUint32(w.Data, uint32(n))
		}
	}
}

// Text writes s in n bytes, padded with blanks. Text that the layout's character
// set cannot hold is left blank.
func (w *Writer) Text(s string, n int) {
	s, blank := Fit(s, n), byte(' ')
	if w.Charset != nil {
		encoded, _ := w.Charset.Encode([]byte(s))
		s = string(encoded)
		if w.Charset.EBCDIC() {
			blank = 0x40
		}
	}
	w.Data = append(w.Data, s...)
	for range n - len(s) {
		w.Data = append(w.Data, blank)
	}
}

// Fit returns s as it reads back from a text field of n bytes.
func Fit(s string, n int) string {
	s, _, _ = strings.Cut(s, "\x00")
	return strings.TrimRight(clip.Text(s, n), " ")
}
