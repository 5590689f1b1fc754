package kinds

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config/sample"
	"github.com/qbridge/qbridge/internal/testing/messagetest"
	"github.com/qbridge/qbridge/message"
)

// TestMain makes each run the same. -rapid.seed=0 -rapid.checks=10000 looks further.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// codec is one kind's way from a message to its native form and back.
type codec struct {
	connectors.Kind
	settings connectors.Settings
	address  connectors.Address

	// fills names the fields that the system gives a message which has none.
	fills []string
}

// exactAddress has the keys that a kind needs if it is to carry everything.
// TestDefaultAddressesLoseOnlyWhatIsDocumented covers the same kinds without them.
var exactAddress = map[string]string{"ibmmq": "rfh2: true"}

func newCodec(t *testing.T, kind connectors.Kind, addressKeys string) codec {
	t.Helper()
	c := codec{Kind: kind, settings: kind.NewSettings()}
	connectors.Validate(c.settings) // it lacks a server, which Preview does not need
	c.address = c.settings.NewAddress(connectors.UseHome)
	if err := yaml.Unmarshal([]byte(addressKeys), c.address); err != nil {
		t.Fatal(err)
	}
	c.address.Resolve("orders")
	bare := c.preview(t, &message.Message{Properties: message.Properties{Persistent: true}})
	for _, f := range sample.Flatten(&bare.Back) {
		c.fills = append(c.fills, f.Name)
	}
	return c
}

func codecs(t *testing.T) (all []codec) {
	t.Helper()
	for _, kind := range All() {
		all = append(all, newCodec(t, kind, exactAddress[kind.Name]))
	}
	if len(all) < 2 {
		t.Fatalf("only %d kinds", len(all))
	}
	return all
}

func (c codec) String() string { return c.Name }

func (c codec) preview(t rapid.TB, m *message.Message) connectors.Preview {
	t.Helper()
	preview, err := connectors.PreviewOf(c.settings, connectors.Outgoing{To: c.address, Message: m})
	if err != nil {
		t.Fatalf("%s: %v", c.Name, err)
	}
	return preview
}

// cross returns m as the bridge would send it on, having read it from the system.
func (c codec) cross(t rapid.TB, m *message.Message) *message.Message {
	t.Helper()
	back := c.preview(t, m).Back
	back.Arrival, back.Route = nil, ""
	return &back
}

// wantSame allows only that absent fields are filled in by the systems on the way,
// and that the first of them, being new to the message, adds fields of its own kind.
func wantSame(t rapid.TB, got, want *message.Message, way ...codec) {
	t.Helper()
	// Time passes, and some systems count it coarsely.
	if got.ExpiresAt.IsZero() != want.ExpiresAt.IsZero() || got.ExpiresAt.Sub(want.ExpiresAt).Abs() > 5*time.Minute {
		t.Fatalf("expires_at is %v, want about %v", got.ExpiresAt, want.ExpiresAt)
	}
	if !bytes.Equal(got.Body, want.Body) {
		t.Fatalf("the body is %q, want %q", got.Body, want.Body)
	}
	gotFields, wantFields := sample.Flatten(got), sample.Flatten(want)
	for _, f := range slices.Concat(gotFields, wantFields) {
		g, w := named(gotFields, f.Name), named(wantFields, f.Name)
		filled := len(w) == 0 && (strings.HasPrefix(f.Name, way[0].Name+".") ||
			slices.ContainsFunc(way, func(c codec) bool { return slices.Contains(c.fills, f.Name) }))
		if !filled && f.Name != message.PropertyExpiresAt.String() && !slices.EqualFunc(g, w, message.Value.Equal) {
			t.Fatalf("through %v, %q is %v, want %v", way, f.Name, g, w)
		}
	}
}

func named(fields message.Fields, name string) (values []message.Value) {
	for _, f := range fields {
		if f.Name == name {
			values = append(values, f.Value)
		}
	}
	return values
}

func TestOutAndBackThroughEveryPair(t *testing.T) {
	messages, values := messagetest.Message(), messagetest.Value(1)
	all := codecs(t)
	for _, home := range all {
		for _, away := range all {
			t.Run(home.Name+" to "+away.Name, rapid.MakeCheck(func(t *rapid.T) {
				sent := messages.Draw(t, "message")
				if rapid.Bool().Draw(t, "expires") {
					sent.ExpiresAt = time.Now().Add(time.Duration(rapid.IntRange(1, 1000).Draw(t, "hours")) * time.Hour)
				}
				if rapid.Bool().Draw(t, "has a field of a third system") {
					sent.Native.Add("elsewhere.field", values.Draw(t, "field"))
				}
				start := home.cross(t, sent)
				wantSame(t, start, sent, home)
				abroad := away.cross(t, start)
				wantSame(t, abroad, start, away)
				wantSame(t, home.cross(t, abroad), start, away, home)
			}))
		}
	}
}

// An old IBM MQ application would take an MQRFH2 for a part of the body, so none is
// written for the sender's context alone, or for the spelling of a plain content type or a hexadecimal id.
func TestDefaultAddressesLoseOnlyWhatIsDocumented(t *testing.T) {
	messages := messagetest.Message()
	for _, kind := range All() {
		if exactAddress[kind.Name] == "" {
			continue
		}
		c := newCodec(t, kind, "")
		t.Run(kind.Name, rapid.MakeCheck(func(t *rapid.T) {
			sent := messages.Draw(t, "message")
			preview := c.preview(t, sent)
			back := &preview.Back
			if len(preview.Carried) == 0 {
				back.User, back.App, back.SentAt = sent.User, sent.App, sent.SentAt
				if strings.HasPrefix(sent.ContentType, "text/plain") || sent.ContentType == "application/octet-stream" {
					back.ContentType = sent.ContentType
				}
				sent.ID, sent.CorrelationID = inLowerCaseIfHex(sent.ID), inLowerCaseIfHex(sent.CorrelationID)
			}
			wantSame(t, back, sent, c)
		}))
	}
}

var hexID = regexp.MustCompile(`^[[:xdigit:]]{48}$`)

func inLowerCaseIfHex(id string) string {
	if hexID.MatchString(id) {
		return strings.ToLower(id)
	}
	return id
}

func TestOwnFieldsComeBackFromEverySystem(t *testing.T) {
	all := codecs(t)
	for _, home := range all {
		own := slices.DeleteFunc(slices.Clone(home.Fields), func(spec message.FieldSpec) bool { return spec.Role != message.RoleNative })
		if len(own) == 0 {
			continue
		}
		t.Run(home.Name, rapid.MakeCheck(func(t *rapid.T) {
			sent := &message.Message{Body: []byte("body")}
			for _, spec := range rapid.SliceOfNDistinct(rapid.SampledFrom(own), 1, 3, rapid.ID).Draw(t, "fields") {
				sent.Native.Add(spec.Name, messagetest.ValueOf(spec.Kind).Draw(t, spec.Name))
			}
			if ccsid, ok := sent.Native.Get("ibmmq.CodedCharSetId"); ok && ccsid.Int() <= 0 {
				t.Skip("that tells a queue manager to choose the character set, so no message is read with it")
			}
			// What a system reads back of its own fields is what its applications can send.
			preview, err := connectors.PreviewOf(home.settings, connectors.Outgoing{To: home.address, Message: sent})
			if err != nil {
				t.Skip(err)
			}
			start := &preview.Back
			for _, away := range all {
				wantSame(t, home.cross(t, away.cross(t, start)), start, away, home)
			}
		}))
	}
}

func TestOrdinaryMessagesCrossWithNoExtension(t *testing.T) {
	m := &message.Message{
		Properties: message.Properties{
			ID: "order-7", CorrelationID: "cart-3", Label: "order", ContentType: "application/json", ContentEncoding: "gzip",
			User: "alice", App: "shop", SentAt: time.Unix(1700000000, 0), ExpiresAt: time.Now().Add(time.Hour),
			Priority: 7, HasPriority: true, Persistent: true,
		},
		Body: []byte("{}"),
	}
	for i, value := range []string{"acme", "two words", "007"} {
		m.Headers.Add(fmt.Sprint("x-header-", i), message.String(value))
	}
	// These have a native place for every property.
	complete := []string{"rabbitmq", "nats", "kafka"}
	for _, c := range codecs(t) {
		if carried := c.preview(t, m).Carried; slices.Contains(complete, c.Name) && len(carried) > 0 {
			t.Errorf("%s carries %v in the extension", c.Name, carried)
		}
	}
}
