// Package mqmd is IBM MQ's message descriptor: its bytes, and its meaning as the
// properties and "ibmmq." fields of a message. It is shared because MSMQ messages
// can carry a descriptor too.
package mqmd

import "fmt"

// Sizes of the structures, in bytes.
const (
	Size1         = 324 // MQMD version 1
	Size2         = 364 // MQMD version 2
	ExtensionSize = 72  // MQMDE
)

// Widths of text fields, in bytes.
const (
	NameWidth     = 48
	FormatWidth   = 8
	UserWidth     = 12
	IdentityWidth = 32
	ApplNameWidth = 28
	StampWidth    = 8 // a date, or a time
	originWidth   = 4
)

// Values of Format, without their padding.
const (
	FormatString       = "MQSTR"
	FormatRFH2         = "MQHRF2"
	FormatDead         = "MQDEAD"
	FormatTransmission = "MQXMIT"
	FormatExtension    = "MQHMDE"
)

// Values of MsgType.
const (
	TypeRequest  = 1
	TypeReply    = 2
	TypeReport   = 4
	TypeDatagram = 8
)

// Values of other fields.
const (
	EncodingBigEndian    = 273
	EncodingLittleEndian = 546
	CCSIDUTF8            = 1208
	CCSIDUTF16           = 1200
	Unlimited            = -1 // Expiry
	QueuePriority        = -1 // Priority: the queue's default
	MaxPriority          = 9
	MaxNumber            = 999_999_999 // the largest Expiry, Feedback or MsgType
)

// Content describes the data that follows a descriptor or header.
type Content struct {
	Encoding int32
	CCSID    int32
	Format   string
}

// ReadContent reads the three fields, which every structure has in this order.
func ReadContent(r *Reader) Content { return Content{r.Int(), r.Int(), r.Text(FormatWidth)} }

// Write is the reverse of ReadContent.
func (c Content) Write(w *Writer) {
	w.Int(c.Encoding, c.CCSID)
	w.Text(c.Format, FormatWidth)
}

// Group holds the fields that version 2 added, and that an MQMDE carries.
type Group struct {
	GroupID        ID
	MsgSeqNumber   int32
	Offset         int32
	MsgFlags       int32
	OriginalLength int32
}

// NoGroup is the Group of a message that is neither in a group nor a segment.
var NoGroup = Group{MsgSeqNumber: 1, OriginalLength: -1}

// IsSegment reports whether the message is a piece of a longer one.
func (g *Group) IsSegment() bool {
	const segment, lastSegment = 2, 4
	return g.MsgFlags&(segment|lastSegment) != 0
}

func readGroup(r *Reader) Group {
	return Group{ID(r.Bytes(len(ID{}))), r.Int(), r.Int(), r.Int(), r.Int()}
}

func (g *Group) write(w *Writer) {
	w.Bytes(g.GroupID[:])
	w.Int(g.MsgSeqNumber, g.Offset, g.MsgFlags, g.OriginalLength)
}

// Descriptor is an MQMD. Its text has no padding.
type Descriptor struct {
	Report   int32
	MsgType  int32
	Expiry   int32 // tenths of a second
	Feedback int32
	Content
	Priority         int32
	Persistence      int32
	MsgID            ID
	CorrelID         ID
	BackoutCount     int32
	ReplyToQ         string
	ReplyToQMgr      string
	UserIdentifier   string
	AccountingToken  [32]byte
	ApplIdentityData string
	PutApplType      int32
	PutApplName      string
	PutDate          string
	PutTime          string
	ApplOriginData   string
	Group
}

// New returns the descriptor of a non-persistent datagram of bytes.
func New() Descriptor {
	return Descriptor{
		MsgType: TypeDatagram, Expiry: Unlimited, Priority: QueuePriority, Group: NoGroup,
		Content: Content{Encoding: EncodingLittleEndian, CCSID: CCSIDUTF8},
	}
}

// Parse reads an MQMD of either version in any layout, and ignores what follows it.
// ccsid is that of its text, or 0 if that is not known.
func Parse(data []byte, ccsid int32) (Descriptor, error) {
	layout, err := Detect(data, "MQMD", "MD  ", Size1, ccsid)
	if err != nil {
		return Descriptor{}, err
	}
	r := Reader{layout, data[4:]}
	version := r.Int()
	switch {
	case version != 1 && version != 2:
		return Descriptor{}, fmt.Errorf("the MQMD has the unknown version %d", version)
	case version == 2 && len(data) < Size2:
		return Descriptor{}, fmt.Errorf("the MQMD is cut short: %d of %d bytes", len(data), Size2)
	}
	d := Descriptor{
		Report: r.Int(), MsgType: r.Int(), Expiry: r.Int(), Feedback: r.Int(), Content: ReadContent(&r),
		Priority: r.Int(), Persistence: r.Int(),
		MsgID: ID(r.Bytes(len(ID{}))), CorrelID: ID(r.Bytes(len(ID{}))), BackoutCount: r.Int(),
		ReplyToQ: r.Text(NameWidth), ReplyToQMgr: r.Text(NameWidth),
		UserIdentifier: r.Text(UserWidth), AccountingToken: [32]byte(r.Bytes(32)), ApplIdentityData: r.Text(IdentityWidth),
		PutApplType: r.Int(), PutApplName: r.Text(ApplNameWidth),
		PutDate: r.Text(StampWidth), PutTime: r.Text(StampWidth), ApplOriginData: r.Text(originWidth),
		Group: NoGroup,
	}
	if version == 2 {
		d.Group = readGroup(&r)
	}
	return d, nil
}

// Append appends d as an MQMD of version 1, which leaves out d.Group, or 2.
func (d *Descriptor) Append(data []byte, layout Layout, version int32) []byte {
	w := Writer{layout, data}
	w.Text("MD", 4)
	w.Int(version, d.Report, d.MsgType, d.Expiry, d.Feedback)
	d.Write(&w)
	w.Int(d.Priority, d.Persistence)
	w.Bytes(d.MsgID[:])
	w.Bytes(d.CorrelID[:])
	w.Int(d.BackoutCount)
	w.Text(d.ReplyToQ, NameWidth)
	w.Text(d.ReplyToQMgr, NameWidth)
	w.Text(d.UserIdentifier, UserWidth)
	w.Bytes(d.AccountingToken[:])
	w.Text(d.ApplIdentityData, IdentityWidth)
	w.Int(d.PutApplType)
	w.Text(d.PutApplName, ApplNameWidth)
	w.Text(d.PutDate, StampWidth)
	w.Text(d.PutTime, StampWidth)
	w.Text(d.ApplOriginData, originWidth)
	if version == 2 {
		d.write(&w)
	}
	return w.Data
}

// Extension is an MQMDE: the rest of a version 1 descriptor.
type Extension struct {
	Content
	Group
}

// ParseExtension reads an MQMDE in any layout, and ignores what follows it.
func ParseExtension(data []byte) (Extension, error) {
	layout, err := Detect(data, "MQMDE", "MDE ", ExtensionSize, 0)
	if err != nil {
		return Extension{}, err
	}
	r := Reader{layout, data[4:]}
	if version, length := r.Int(), r.Int(); version != 2 || length != ExtensionSize {
		return Extension{}, fmt.Errorf("the MQMDE has version %d and length %d, not 2 and %d", version, length, ExtensionSize)
	}
	content := ReadContent(&r)
	r.Int() // Flags: none is defined
	return Extension{content, readGroup(&r)}, nil
}

// Append appends e as an MQMDE.
func (e *Extension) Append(data []byte, layout Layout) []byte {
	w := Writer{layout, data}
	w.Text("MDE", 4)
	w.Int(2, ExtensionSize)
	e.Write(&w)
	w.Int(0)
	e.write(&w)
	return w.Data
}

// Extend takes in an MQMDE. The Content that it describes replaces d's only if d
// describes the MQMDE itself.
func (d *Descriptor) Extend(e Extension) {
	d.Group = e.Group
	if d.Format == FormatExtension {
		d.Content = e.Content
	}
}
