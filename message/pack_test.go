package message_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/qbridge/qbridge/internal/testing/messagetest"
	"github.com/qbridge/qbridge/internal/text/clip"
	"github.com/qbridge/qbridge/message"
)

// narrow is a system with text headers that cannot repeat, short labels and no app.
var narrow = message.Shape{
	Properties: func(ps message.Properties) message.Properties {
		ps.Label, ps.App = clip.Text(ps.Label, 4), ""
		ps.Priority, ps.HasPriority = min(ps.Priority, 9), true
		return ps
	},
	Header: func(f message.Field) (message.Field, bool) {
		return text(strings.NewReplacer(" ", "_", ":", "_").Replace(f.Name), f.Value.Text()), f.Value.Kind() != message.KindBytes
	},
	Native: func(f message.Field) bool { return strings.HasPrefix(f.Name, "narrow.") },
}

type failer interface {
	Helper()
	Fatal(args ...any)
}

// send returns what a reader finds on the system, and the extension beside it.
func send(t failer, m *message.Message, shape message.Shape) (*message.Message, string) {
	t.Helper()
	packed, err := message.Pack(m, &shape)
	if err != nil {
		t.Fatal(err)
	}
	return &message.Message{Properties: packed.Properties, Headers: slices.Clone(packed.Headers), Native: packed.Native, Body: m.Body}, packed.Extension
}

func wantSame(t failer, got, want *message.Message) {
	t.Helper()
	sorted := func(m message.Message) message.Message {
		m.Headers, m.Native = m.Headers.Sorted(), m.Native.Sorted()
		return m
	}
	if diff := cmp.Diff(sorted(*want), sorted(*got), cmpopts.EquateEmpty(), cmpopts.IgnoreUnexported(message.Message{})); diff != "" {
		t.Fatal("(-want +got):\n" + diff)
	}
}

func withHeaders(headers ...message.Field) *message.Message {
	return &message.Message{Properties: message.Properties{HasPriority: true}, Headers: headers, Body: []byte("body")}
}

func TestAnyMessageSurvivesAnyShape(t *testing.T) {
	repeating, colliding, stamping := narrow, narrow, narrow
	repeating.Repeats = true
	colliding.Header = func(f message.Field) (message.Field, bool) { return field(clip.Text(f.Name, 1), f.Value), true }
	stamping.Stamped = message.PropertyID | message.PropertySentAt
	nothing := message.Shape{
		Properties: func(message.Properties) message.Properties { return message.Properties{} },
		Header:     func(f message.Field) (message.Field, bool) { return f, false },
	}
	messages, values := messagetest.Message(), messagetest.Value(1)
	rapid.Check(t, func(t *rapid.T) {
		m := messages.Draw(t, "message")
		m.HasPriority = true
		m.Native = message.Fields{field("narrow.a", values.Draw(t, "own")), field("other.b", values.Draw(t, "foreign"))}
		before := m.Clone()
		for _, shape := range []message.Shape{{}, narrow, repeating, colliding, stamping, nothing} {
			read, extension := send(t, m, shape)
			if shape.Stamped != 0 {
				read.ID, read.SentAt = "stamp", time.Unix(1, 0)
			}
			message.Unpack(read, extension)
			wantSame(t, read, m)
			wantSame(t, m, &before)
		}
	})
}

func TestOrdinaryMessageNeedsNoExtension(t *testing.T) {
	m := &message.Message{Properties: message.Properties{ID: "1", Label: "abcd", Persistent: true}, Headers: message.Fields{text("a", "b")}}
	if read, extension := send(t, m, narrow); extension != "" || read.Headers.Text("a") != "b" {
		t.Errorf("extension %q, headers %v", extension, read.Headers)
	}
}

func TestNativeReadersSeePlainValues(t *testing.T) {
	m := withHeaders(field("n", message.Int32(7)), text("n", "8"), text("my key", "1"), text("a b", "2"), text("a_b", "3"), field("raw", message.Bytes(nil)))
	m.Label, m.Native = "東京", message.Fields{text("other.x", "y")}
	read, extension := send(t, m, narrow)
	want := withHeaders(text("n", "7"), text("my_key", "1"), text("a_b", "3"))
	want.Label = "東"
	wantSame(t, read, want)
	if diff := cmp.Diff([]string{"label", "headers.n", "headers.my key", "headers.a b", "headers.raw", "other.x"}, message.Carried(extension)); diff != "" {
		t.Error(diff)
	}
}

func TestAnApplicationsChangeWins(t *testing.T) {
	count, key, raw := field("count", message.Int32(7)), text("my key", "1"), field("raw", message.Bytes([]byte{1}))
	for _, c := range []struct {
		name string
		edit func(*message.Fields)
		want []message.Field
	}{
		{"edit", func(fs *message.Fields) { fs.Set("count", message.String("8")) }, []message.Field{text("count", "8"), key, raw}},
		{"removal", func(fs *message.Fields) { fs.Delete("count") }, []message.Field{key, raw}},
		{"second value", func(fs *message.Fields) { fs.Add("count", message.String("8")) }, []message.Field{text("count", "7"), text("count", "8"), key, raw}},
		{"edit under an inert name", func(fs *message.Fields) { fs.Set("my_key", message.String("2")) }, []message.Field{count, text("my_key", "2"), raw}},
		{"removal under an inert name", func(fs *message.Fields) { fs.Delete("my_key") }, []message.Field{count, raw}},
		{"name of a hidden header", func(fs *message.Fields) { fs.Add("raw", message.String("new")) }, []message.Field{count, key, text("raw", "new")}},
		{"new header", func(fs *message.Fields) { fs.Add("z", message.String("")) }, []message.Field{count, key, raw, text("z", "")}},
	} {
		t.Run(c.name, func(t *testing.T) {
			read, extension := send(t, withHeaders(count, key, raw), narrow)
			c.edit(&read.Headers)
			message.Unpack(read, extension)
			wantSame(t, read, withHeaders(c.want...))
		})
	}
	for _, label := range []string{"edit", ""} {
		read, extension := send(t, &message.Message{Properties: message.Properties{Label: "too long", App: "app"}}, narrow)
		read.Label = label
		if message.Unpack(read, extension); read.Label != label || read.App != "app" {
			t.Errorf("label %q, app %q; want %q and app", read.Label, read.App, label)
		}
	}
}

func TestForeignOrDamagedExtensionIsIgnored(t *testing.T) {
	m := withHeaders(field("count", message.Int32(7)), field("raw", message.Bytes(nil)))
	_, extension := send(t, m, narrow)
	for name, c := range map[string]struct{ body, extension string }{
		"another body":    {"bodY", extension},
		"no body":         {"", extension},
		"a later version": {"body", "2" + extension[1:]},
		"no version":      {"body", extension[2:]},
		"cut short":       {"body", extension[:len(extension)-2]},
		"not base64":      {"body", extension + "!"},
	} {
		t.Run(name, func(t *testing.T) {
			read, want := withHeaders(text("count", "7")), withHeaders(text("count", "7"))
			read.Body, want.Body = []byte(c.body), []byte(c.body)
			message.Unpack(read, c.extension)
			wantSame(t, read, want)
		})
	}
}

func TestStaleExtensionIsNeverSentOn(t *testing.T) {
	read, extension := send(t, withHeaders(text(message.HeaderExtension, "1.stale"), text("a", "b")), message.Shape{})
	if wantSame(t, read, withHeaders(text("a", "b"))); extension != "" {
		t.Errorf("extension %q", extension)
	}
}

func TestReplyAddressAndExpiryAreNeverCarried(t *testing.T) {
	m := &message.Message{Properties: message.Properties{ReplyTo: "answers", ExpiresAt: time.Unix(5, 0), User: "alice"}}
	read, extension := send(t, m, message.Shape{Properties: func(message.Properties) message.Properties { return message.Properties{} }})
	message.Unpack(read, extension)
	wantSame(t, read, &message.Message{Properties: message.Properties{User: "alice"}})
	if !read.UserIsCarried() || m.UserIsCarried() {
		t.Errorf("the restored user is carried: %t; the original: %t", read.UserIsCarried(), m.UserIsCarried())
	}
}

func TestNestingLimit(t *testing.T) {
	var v message.Value
	for range message.MaxDepth {
		v = message.Array(v)
	}
	m := withHeaders(field("deep", v))
	read, extension := send(t, m, narrow)
	message.Unpack(read, extension)
	wantSame(t, read, m)
	if _, err := message.Pack(withHeaders(field("deep", message.Array(v))), &narrow); err == nil || !strings.Contains(err.Error(), `"deep" nests more than 32`) {
		t.Errorf("got %v", err)
	}
}

func BenchmarkPackAndUnpack(b *testing.B) {
	shape := message.Shape{Repeats: true, Header: func(f message.Field) (message.Field, bool) { return text(f.Name, f.Value.Text()), true }}
	for name, last := range map[string]message.Value{"text": message.String("5"), "typed": message.Int32(5)} {
		b.Run(name, func(b *testing.B) {
			m := withHeaders(text("a", "1"), text("b", "2"), text("c", "3"), text("d", "4"), field("e", last))
			m.Body = make([]byte, 1024)
			b.ReportAllocs()
			for b.Loop() {
				packed, err := message.Pack(m, &shape)
				if err != nil {
					b.Fatal(err)
				}
				message.Unpack(&message.Message{Headers: packed.Headers, Body: m.Body}, packed.Extension)
			}
		})
	}
}
