// Package header reads and writes the headers at the start of an IBM MQ message's
// data, in either byte order and in ASCII or EBCDIC.
//
// A header's Content describes what follows it. Each Parse function takes the CCSID
// that was stated for the header itself, and returns the rest of the data.
package header

import (
	"fmt"

	"github.com/qbridge/qbridge/internal/wire/mqmd"
)

const (
	transmissionSize = 428
	deadLetterSize   = 172
)

// Transmission is an MQXQH: a destination, and the sender's own descriptor.
type Transmission struct {
	RemoteQName, RemoteQMgrName string
	Descriptor                  mqmd.Descriptor
}

// ParseTransmission reads an MQXQH, with the MQMDE that may complete it.
func ParseTransmission(data []byte, ccsid int32) (h Transmission, rest []byte, err error) {
	r, err := begin(data, "MQXQH", "XQH ", 1, transmissionSize, ccsid)
	if err != nil {
		return h, nil, err
	}
	h.RemoteQName, h.RemoteQMgrName = r.Text(mqmd.NameWidth), r.Text(mqmd.NameWidth)
	if h.Descriptor, err = mqmd.Parse(r.Bytes(mqmd.Size1), ccsid); err != nil {
		return h, nil, fmt.Errorf("in the MQXQH, %w", err)
	}
	if h.Descriptor.Format != mqmd.FormatExtension {
		return h, r.Rest, nil
	}
	extension, err := mqmd.ParseExtension(r.Rest)
	if err != nil {
		return h, nil, fmt.Errorf("after the MQXQH, %w", err)
	}
	h.Descriptor.Extend(extension)
	return h, r.Rest[mqmd.ExtensionSize:], nil
}

// Append appends h, and an MQMDE if the descriptor needs one.
func (h *Transmission) Append(data []byte, layout mqmd.Layout) []byte {
	w := mqmd.Writer{Layout: layout, Data: data}
	w.Text("XQH", 4)
	w.Int(1)
	w.Text(h.RemoteQName, mqmd.NameWidth)
	w.Text(h.RemoteQMgrName, mqmd.NameWidth)
	d := h.Descriptor
	if d.Group == mqmd.NoGroup {
		return d.Append(w.Data, layout, 1)
	}
	extension := mqmd.Extension{Content: d.Content, Group: d.Group}
	d.Content = Describing(mqmd.FormatExtension, layout)
	return extension.Append(d.Append(w.Data, layout, 1), layout)
}

// DeadLetter is an MQDLH.
type DeadLetter struct {
	Reason                  int32
	DestQName, DestQMgrName string
	mqmd.Content
	PutApplType                   int32
	PutApplName, PutDate, PutTime string
}

// ParseDeadLetter reads an MQDLH.
func ParseDeadLetter(data []byte, ccsid int32) (h DeadLetter, rest []byte, err error) {
	r, err := begin(data, "MQDLH", "DLH ", 1, deadLetterSize, ccsid)
	if err != nil {
		return h, nil, err
	}
	h = DeadLetter{
		Reason: r.Int(), DestQName: r.Text(mqmd.NameWidth), DestQMgrName: r.Text(mqmd.NameWidth),
		Content: nextContent(&r, ccsid), PutApplType: r.Int(), PutApplName: r.Text(mqmd.ApplNameWidth),
		PutDate: r.Text(mqmd.StampWidth), PutTime: r.Text(mqmd.StampWidth),
	}
	return h, r.Rest, nil
}

// Append appends h.
func (h *DeadLetter) Append(data []byte, layout mqmd.Layout) []byte {
	w := mqmd.Writer{Layout: layout, Data: data}
	w.Text("DLH", 4)
	w.Int(1, h.Reason)
	w.Text(h.DestQName, mqmd.NameWidth)
	w.Text(h.DestQMgrName, mqmd.NameWidth)
	h.Write(&w)
	w.Int(h.PutApplType)
	w.Text(h.PutApplName, mqmd.ApplNameWidth)
	w.Text(h.PutDate, mqmd.StampWidth)
	w.Text(h.PutTime, mqmd.StampWidth)
	return w.Data
}

// Describing returns the Content that announces a header written in layout.
func Describing(format string, layout mqmd.Layout) mqmd.Content {
	c := mqmd.Content{Encoding: mqmd.EncodingLittleEndian, CCSID: mqmd.CCSIDUTF8, Format: format}
	if layout.BigEndian {
		c.Encoding = mqmd.EncodingBigEndian
	}
	if layout.Charset != nil {
		c.CCSID = int32(layout.Charset.CCSID())
	}
	return c
}

// begin checks a header's identifier, version and size, and reads past the first two.
func begin(data []byte, name, id string, version int32, size int, ccsid int32) (mqmd.Reader, error) {
	layout, err := mqmd.Detect(data, name, id, size, ccsid)
	if err != nil {
		return mqmd.Reader{}, err
	}
	r := mqmd.Reader{Layout: layout, Rest: data[len(id):]}
	if got := r.Int(); got != version {
		return r, fmt.Errorf("the %s has version %d, not %d", name, got, version)
	}
	return r, nil
}

// nextContent resolves a CCSID that means "the same as this header's".
func nextContent(r *mqmd.Reader, ccsid int32) mqmd.Content {
	const inherit = -2
	c := mqmd.ReadContent(r)
	if c.CCSID == inherit || c.CCSID == 0 {
		c.CCSID = ccsid
	}
	return c
}
