package header

import (
	"fmt"
	"strings"

	"github.com/qbridge/qbridge/internal/text/charset"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
)

const rfh2FixedSize = 36

// RFH2 is an MQRFH2, or a chain of them taken as one.
type RFH2 struct {
	mqmd.Content
	Folders []string // in UTF-8, without padding; see ParseFolder
}

// ParseRFH2 reads an MQRFH2 and all that follow it directly.
func ParseRFH2(data []byte, ccsid int32) (h RFH2, rest []byte, err error) {
	h.Content = mqmd.Content{CCSID: ccsid, Format: mqmd.FormatRFH2}
	for err == nil && h.Format == mqmd.FormatRFH2 {
		data, err = h.parseOne(data)
	}
	return h, data, err
}

func (h *RFH2) parseOne(data []byte) (rest []byte, err error) {
	r, err := begin(data, "MQRFH2", "RFH ", 2, rfh2FixedSize, h.CCSID)
	if err != nil {
		return nil, err
	}
	length := int(r.Int())
	if length < rfh2FixedSize || length > len(data) {
		return nil, fmt.Errorf("the MQRFH2 claims %d bytes, of %d", length, len(data))
	}
	h.Content = nextContent(&r, h.CCSID)
	r.Int() // Flags: none is defined
	set, err := folderCharset(r.Int(), r.BigEndian)
	if err != nil {
		return nil, err
	}
	r.Rest = data[rfh2FixedSize:length]
	for len(r.Rest) > 0 {
		size := -1
		if len(r.Rest) >= 4 {
			size = int(r.Int())
		}
		if size < 0 || size > len(r.Rest) {
			return nil, fmt.Errorf("folder %d of the MQRFH2 runs past its end", len(h.Folders)+1)
		}
		text := r.Bytes(size)
		if set != nil {
			if text, err = set.Decode(text); err != nil {
				return nil, fmt.Errorf("folder %d of the MQRFH2: %w", len(h.Folders)+1, err)
			}
		}
		folder, _, _ := strings.Cut(string(text), "\x00")
		folder = strings.TrimPrefix(folder, "\uFEFF") // no codec has removed it from UTF-8
		folder = strings.TrimRight(folder, " \uFEFF") // IBM's Java class writes a second mark, before the padding
		if folder != "" {
			h.Folders = append(h.Folders, folder)
		}
	}
	return data[length:], nil
}

// folderCharset returns nil for UTF-8, which is taken as it is. UTF-16 is in the header's byte order unless
// it has a mark, which IBM's Java class writes.
func folderCharset(ccsid int32, bigEndian bool) (*charset.Charset, error) {
	set, known := charset.ByCCSID(int(ccsid))
	switch {
	case !known:
		return nil, fmt.Errorf("the MQRFH2 has the unknown NameValueCCSID %d", ccsid)
	case set == charset.UTF8:
		set = nil
	case set == charset.UTF16BE && bigEndian:
		set = charset.UTF16
	case set == charset.UTF16BE, set == charset.UTF16LE:
		set = charset.UTF16DefaultLE
	}
	return set, nil
}

// Size returns the number of bytes that Append appends.
func (h *RFH2) Size() int {
	size := rfh2FixedSize
	for _, folder := range h.Folders {
		size += 4 + padded(len(folder))
	}
	return size
}

func padded(n int) int { return (n + 3) &^ 3 }

// Append appends h as one header, with its folders in UTF-8.
func (h *RFH2) Append(data []byte, layout mqmd.Layout) []byte {
	w := mqmd.Writer{Layout: layout, Data: data}
	w.Text("RFH", 4)
	w.Int(2, int32(h.Size()))
	h.Write(&w)
	w.Int(0, mqmd.CCSIDUTF8)
	for _, folder := range h.Folders {
		size := padded(len(folder))
		w.Int(int32(size))
		w.Data = append(append(w.Data, folder...), "   "[:size-len(folder)]...)
	}
	return w.Data
}
