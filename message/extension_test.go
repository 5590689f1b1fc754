package message_test

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"flag"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/message"
)

var addGolden = flag.Bool("add-golden", false, "write the golden files that are missing; none is ever changed")

type goldenCase struct {
	message *message.Message
	shape   message.Shape
}

func goldenCases() map[string]goldenCase {
	kinds := withHeaders()
	for _, c := range everyKind {
		kinds.Headers.Add(c.value.Kind().String(), c.value)
	}
	properties := &message.Message{Properties: message.Properties{
		ID: "id", CorrelationID: "correlation", Label: "label", ContentType: "text/plain", ContentEncoding: "gzip",
		User: "alice", App: "app", SentAt: time.Unix(1700000000, 5).UTC(), Priority: 7, HasPriority: true, Persistent: true,
	}}
	example := &message.Message{Body: []byte("hello"), Headers: message.Fields{field("retries", message.Int32(-1))}}
	example.Label, example.HasPriority = "invoice", true
	native := withHeaders()
	native.Native = message.Fields{field("ibmmq.Feedback", message.Int32(65536)), text("narrow.kept", "x")}
	stamping := narrow
	stamping.Stamped = message.PropertyID | message.PropertySentAt
	return map[string]goldenCase{
		"example":    {example, narrow},
		"kinds":      {kinds, narrow},
		"names":      {withHeaders(text("my key", "1"), text("a:b", "2"), text("a_b", "3"), text("twice", "4"), text("twice", "5")), narrow},
		"native":     {native, narrow},
		"properties": {properties, message.Shape{Properties: func(message.Properties) message.Properties { return message.Properties{} }}},
		"stamped":    {&message.Message{Properties: message.Properties{ID: "id"}}, stamping},
	}
}

// Queues hold messages for a long time, so every later release must read these files.
func TestGoldenExtensions(t *testing.T) {
	for name, c := range goldenCases() {
		t.Run(name, func(t *testing.T) {
			read, extension := send(t, c.message, c.shape)
			path := filepath.Join("testdata", "extension", name+".v1")
			data, err := os.ReadFile(path)
			if errors.Is(err, fs.ErrNotExist) && *addGolden {
				data = []byte(extension + "\n")
				err = os.WriteFile(path, data, 0o600)
			}
			if err != nil {
				t.Fatal(err)
			}
			golden := strings.TrimSpace(string(data))
			if extension != golden {
				t.Errorf("wrote\n%s\nwant\n%s", extension, golden)
			}
			message.Unpack(read, golden)
			wantSame(t, read, c.message)
		})
	}
}

func TestTheSpecificationsExampleIsReal(t *testing.T) {
	page, err := os.ReadFile("../docs/extension.md")
	if err != nil {
		t.Fatal(err)
	}
	_, extension := send(t, goldenCases()["example"].message, narrow)
	_, listing, found := strings.Cut(string(page), "Qbridge-Extension: "+extension+"\n")
	if !found {
		t.Fatalf("the page lacks %s", extension)
	}
	listing, _, _ = strings.Cut(listing, "\n## ")
	var listed []byte
	for line := range strings.Lines(listing) {
		if digits, ok := strings.CutPrefix(line, "| `"); ok {
			digits, _, _ = strings.Cut(digits, "`")
			listed = append(listed, unhex(t, digits)...)
		}
	}
	if got := "1." + base64.RawStdEncoding.EncodeToString(listed); got != extension {
		t.Errorf("the page lists the bytes of %s, want %s", got, extension)
	}
}

// extensionOf wraps entries for the body of withHeaders.
func extensionOf(entries []byte) string {
	body := withHeaders().Body
	sum := binary.BigEndian.AppendUint32(nil, crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)))
	return "1." + base64.RawStdEncoding.EncodeToString(append(append(sum, byte(len(body))), entries...))
}

func TestEntriesThatNoReleaseWrites(t *testing.T) {
	const labelX = " 01 05 02 00 0e0178"
	for name, entries := range map[string]string{
		"a later entry":            "63 02 ffff" + labelX,
		"a later property":         "01 03 0f ffff" + labelX,
		"more in a property":       "01 07 02 00 0e0178 ffff",
		"a property twice":         labelX + " 01 05 02 00 0e0179",
		"a reply address":          "01 05 05 00 0e0178" + labelX,
		"an expiry":                "01 05 08 00 0d0200" + labelX,
		"the extension's own name": "02 14 11 516272696467652d457874656e73696f6e 00 00" + labelX,
	} {
		t.Run(name, func(t *testing.T) {
			read, want := withHeaders(), withHeaders()
			want.Label = "x"
			message.Unpack(read, extensionOf(unhex(t, entries)))
			wantSame(t, read, want)
		})
	}
}

// FuzzUnpack puts the right checksum before its input, or nearly all would stop there.
func FuzzUnpack(f *testing.F) {
	for _, c := range goldenCases() {
		_, extension := send(f, c.message, c.shape)
		raw, err := base64.RawStdEncoding.DecodeString(strings.TrimPrefix(extension, "1."))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(raw[5:])
	}
	f.Fuzz(func(t *testing.T, entries []byte) {
		message.Carried(string(entries))
		m := withHeaders(text("retries", "-1"), text("my_key", "1"))
		message.Unpack(m, extensionOf(entries))
		if _, nested := m.Headers.Get(message.HeaderExtension); nested || m.ReplyTo != "" || !m.ExpiresAt.IsZero() || m.User != "" && !m.UserIsCarried() {
			t.Fatalf("an extension made %+v", m)
		}
		again, extension := send(t, m, message.Shape{Header: narrow.Header})
		message.Unpack(again, extension)
		wantSame(t, again, m)
	})
}
