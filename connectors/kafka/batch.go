package kafka

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// batchHeader is the part of a record batch before its records, in Kafka's format 2.
type batchHeader struct {
	FirstOffset         int64
	Length              int32 // of all that follows
	LeaderEpoch         int32
	Magic               int8
	Checksum            uint32 // of all that follows
	Attributes          uint16
	LastOffsetDelta     int32
	FirstTime, LastTime int64
	ProducerID          int64
	ProducerEpoch       int16
	FirstSequence       int32
	Records             int32
}

// appendBatch writes the items' records as a batch in the place of what buffer holds.
func appendBatch(buffer []byte, items []*item, from *producer, sequence int32, compressor kgo.Compressor) []byte {
	b := append(buffer[:0], make([]byte, batchRecords)...)
	for i, it := range items {
		b = it.appendTo(b, i)
	}
	now := time.Now().UnixMilli()
	h := batchHeader{
		LeaderEpoch: noEpoch, Magic: 2, LastOffsetDelta: int32(len(items) - 1), FirstTime: now, LastTime: now,
		ProducerID: from.id, ProducerEpoch: from.epoch, FirstSequence: sequence, Records: int32(len(items)),
	}
	if from.transaction != "" {
		h.Attributes = attributeTransactional
	}
	if compressor != nil {
		if small, codec := compressor.Compress(new(bytes.Buffer), b[batchRecords:]); codec > 0 && len(small) < len(b)-batchRecords {
			b, h.Attributes = append(b[:batchRecords], small...), h.Attributes|uint16(codec)
		}
	}
	h.Length = int32(len(b) - batchEpoch)
	_, _ = binary.Encode(b, binary.BigEndian, &h) // there is room for it
	binary.BigEndian.PutUint32(b[batchChecksum:], crc32.Checksum(b[batchAttributes:], castagnoli))
	return b
}

// contentSize is the size of the record's key, value and headers on the wire.
func (r *record) contentSize() int {
	return sizedSize(len(r.key.bytes)) + sizedSize(len(r.value)) + varintSize(r.headers.count) + len(r.headers.wire)
}

// sizedSize is the size of so many bytes with their length before them. Null takes as much as empty.
func sizedSize(n int) int { return varintSize(n) + n }

func varintSize(n int) int {
	size := 1
	for n <<= 1; n >= 0x80; n >>= 7 {
		size++
	}
	return size
}

// sizeAt is the size of the item's record at an index in its batch.
func (it *item) sizeAt(index int) int { return sizedSize(2 + varintSize(index) + it.size) }

func (it *item) appendTo(b []byte, index int) []byte {
	b = binary.AppendVarint(b, int64(2+varintSize(index)+it.size))
	b = binary.AppendVarint(append(b, 0, 0), int64(index)) // no attributes, and the batch's time
	b = it.key.appendTo(b)
	if it.tombstone {
		b = nullable{}.appendTo(b)
	} else {
		b = append(binary.AppendVarint(b, int64(len(it.value))), it.value...)
	}
	return append(binary.AppendVarint(b, int64(it.headers.count)), it.headers.wire...)
}

func (n nullable) appendTo(b []byte) []byte {
	if !n.present {
		return binary.AppendVarint(b, -1)
	}
	return append(binary.AppendVarint(b, int64(len(n.bytes))), n.bytes...)
}
