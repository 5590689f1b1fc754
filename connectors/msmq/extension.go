package msmq

import (
	"encoding/binary"
	"slices"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/internal/wire/srmp"
	"github.com/qbridge/qbridge/message"
)

// MSMQ's extension property is opaque bytes. Microsoft's MSMQ-MQSeries Bridge made
// it a list of fields, each under a GUID, and documented two layouts for a field.
type layout string

const (
	guidFirst   layout = "guid-first"   // GUID, length of the data, data
	lengthFirst layout = "length-first" // length of the whole field, GUID, data

	fieldHeader = 20
)

var (
	guidMQMD   = windowsGUID("595b4981-8fbe-11d0-864d-00a024ede0af")
	guidMQMDE  = windowsGUID("18ae68f5-989b-11d3-8df9-0000f81aea1f")
	guidBridge = windowsGUID("9b0c6e52-4f1d-4b7a-a3d8-71627269646f")

	// guidIdentity has the MQMD's ApplIdentityData as the bridge wrote it, to tell whether that or the label has changed since.
	guidIdentity = windowsGUID("9b0c6e53-4f1d-4b7a-a3d8-71627269646f")
)

func windowsGUID(text string) [16]byte { return srmp.WindowsOrder(uuid.MustParse(text)) }

type extensionField struct {
	guid [16]byte
	data []byte
}

// split reports false unless the fields' lengths use up the property exactly.
func (l layout) split(property []byte) (fields []extensionField, ok bool) {
	const mostFields = 64
	for len(property) >= fieldHeader && len(fields) < mostFields {
		guid, size := property[:16], int64(binary.LittleEndian.Uint32(property[16:]))+fieldHeader
		if l == lengthFirst {
			guid, size = property[4:], int64(binary.LittleEndian.Uint32(property))
		}
		if size < fieldHeader || size > int64(len(property)) {
			return nil, false
		}
		fields, property = append(fields, extensionField{[16]byte(guid), property[fieldHeader:size]}), property[size:]
	}
	return fields, len(property) == 0
}

func (l layout) append(property []byte, guid [16]byte, data []byte) []byte {
	if l == lengthFirst {
		property = append(binary.LittleEndian.AppendUint32(property, uint32(fieldHeader+len(data))), guid[:]...)
	} else {
		property = binary.LittleEndian.AppendUint32(append(property, guid[:]...), uint32(len(data)))
	}
	return append(property, data...)
}

// appendDescriptor writes a version 1 MQMD, and an MQMDE for a message in a group.
// With the bridge's own fields after them, the GUIDs are in ascending order.
func (l layout) appendDescriptor(property []byte, d *mqmd.Descriptor) []byte {
	if d.Group != mqmd.NoGroup {
		rest := mqmd.Extension{Content: d.Content, Group: d.Group}
		property = l.append(property, guidMQMDE, rest.Append(nil, mqmd.Layout{}))
	}
	return l.append(property, guidMQMD, d.Append(nil, mqmd.Layout{}, 1))
}

// extensionParts is what an extension property holds.
type extensionParts struct {
	bridge string // the text for message.Unpack
	opaque []byte // the property without the bridge's fields, if it holds anything else besides

	descriptor      *mqmd.Descriptor // nil if there is none
	writtenIdentity string

	framework *framework // nil unless the property holds its headers
	headers   message.Fields
}

func readFields(property []byte) (parts extensionParts) {
	l := guidFirst
	fields, ok := l.split(property)
	if !ok {
		l = lengthFirst
		fields, ok = l.split(property)
	}
	if !ok {
		return extensionParts{opaque: property}
	}
	fields = slices.DeleteFunc(fields, func(f extensionField) bool {
		switch f.guid {
		case guidBridge:
			parts.bridge = string(f.data)
		case guidIdentity:
			parts.writtenIdentity = string(f.data)
		default:
			return false
		}
		return true
	})
	understood := 0
	if d, err := mqmd.Parse(dataOf(fields, guidMQMD), 0); err == nil {
		parts.descriptor, understood = &d, 1
		if rest, err := mqmd.ParseExtension(dataOf(fields, guidMQMDE)); err == nil {
			d.Extend(rest)
			understood++
		}
	}
	if len(fields) > understood {
		for _, f := range fields {
			parts.opaque = l.append(parts.opaque, f.guid, f.data)
		}
	}
	return parts
}

func dataOf(fields []extensionField, guid [16]byte) []byte {
	for _, f := range fields {
		if f.guid == guid {
			return f.data
		}
	}
	return nil
}
