package mqmd

import (
	"strings"

	"github.com/qbridge/qbridge/message"
)

// Prefix begins the name of every field that only IBM MQ has.
const Prefix = "ibmmq."

// The descriptor's fields that no property stands for, or not always.
const (
	FieldReport          = Prefix + "Report"
	FieldMsgType         = Prefix + "MsgType"
	FieldFeedback        = Prefix + "Feedback"
	FieldEncoding        = Prefix + "Encoding"
	FieldCCSID           = Prefix + "CodedCharSetId"
	FieldFormat          = Prefix + "Format"
	FieldAccountingToken = Prefix + "AccountingToken"
	FieldPutApplType     = Prefix + "PutApplType"
	FieldPutDate         = Prefix + "PutDate"
	FieldPutTime         = Prefix + "PutTime"
	FieldApplOriginData  = Prefix + "ApplOriginData"
	FieldGroupID         = Prefix + "GroupId"
	FieldMsgSeqNumber    = Prefix + "MsgSeqNumber"
	FieldOffset          = Prefix + "Offset"
	FieldMsgFlags        = Prefix + "MsgFlags"
	FieldOriginalLength  = Prefix + "OriginalLength"
)

// A field ties a name to its place in a Descriptor.
type field struct {
	name string
	kind message.Kind
	get  func(*Descriptor) message.Value
	set  func(*Descriptor, message.Value)
}

func number(name string, at func(*Descriptor) *int32) field {
	return field{
		name, message.KindInt32,
		func(d *Descriptor) message.Value { return message.Int32(*at(d)) },
		func(d *Descriptor, v message.Value) { *at(d) = int32(v.Int()) },
	}
}

func text(name string, width int, at func(*Descriptor) *string) field {
	return field{
		name, message.KindString,
		func(d *Descriptor) message.Value { return message.String(*at(d)) },
		func(d *Descriptor, v message.Value) { *at(d) = Fit(v.Text(), width) },
	}
}

func raw(name string, at func(*Descriptor) []byte) field {
	return field{
		name, message.KindBytes,
		func(d *Descriptor) message.Value { return message.Bytes(at(d)) },
		func(d *Descriptor, v message.Value) { clear(at(d)); copy(at(d), v.Bytes()) },
	}
}

var fields = []field{
	number(FieldReport, func(d *Descriptor) *int32 { return &d.Report }),
	number(FieldMsgType, func(d *Descriptor) *int32 { return &d.MsgType }),
	number(FieldFeedback, func(d *Descriptor) *int32 { return &d.Feedback }),
	number(FieldEncoding, func(d *Descriptor) *int32 { return &d.Encoding }),
	number(FieldCCSID, func(d *Descriptor) *int32 { return &d.CCSID }),
	text(FieldFormat, FormatWidth, func(d *Descriptor) *string { return &d.Format }),
	raw(FieldAccountingToken, func(d *Descriptor) []byte { return d.AccountingToken[:] }),
	number(FieldPutApplType, func(d *Descriptor) *int32 { return &d.PutApplType }),
	text(FieldPutDate, StampWidth, func(d *Descriptor) *string { return &d.PutDate }),
	text(FieldPutTime, StampWidth, func(d *Descriptor) *string { return &d.PutTime }),
	text(FieldApplOriginData, originWidth, func(d *Descriptor) *string { return &d.ApplOriginData }),
	raw(FieldGroupID, func(d *Descriptor) []byte { return d.GroupID[:] }),
	number(FieldMsgSeqNumber, func(d *Descriptor) *int32 { return &d.MsgSeqNumber }),
	number(FieldOffset, func(d *Descriptor) *int32 { return &d.Offset }),
	number(FieldMsgFlags, func(d *Descriptor) *int32 { return &d.MsgFlags }),
	number(FieldOriginalLength, func(d *Descriptor) *int32 { return &d.OriginalLength }),
}

// Specs declares the fields to rules.
func Specs() []message.FieldSpec {
	specs := make([]message.FieldSpec, len(fields))
	for i, f := range fields {
		specs[i] = message.FieldSpec{Name: f.name, Kind: f.kind}
	}
	return specs
}

func find(name string) *field {
	if !strings.HasPrefix(name, Prefix) {
		return nil
	}
	for i := range fields {
		if fields[i].name == name {
			return &fields[i]
		}
	}
	return nil
}

// IsField reports whether a descriptor has a field of this name.
func IsField(name string) bool { return find(name) != nil }

// Holds reports whether d has exactly this value in the named field.
func (d *Descriptor) Holds(native message.Field) bool {
	f := find(native.Name)
	return f != nil && f.get(d).Equal(native.Value)
}
