package kinds

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	natsio "github.com/nats-io/nats.go"
	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/nats"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/message"
)

func TestOddNATSHeadersReturnAsTheyLeft(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, server := t.Context(), testbroker.StartNATS(t)
	_, js := server.Connect()
	settings := nats.Kind().NewSettings()
	check(yaml.Unmarshal([]byte("url: ["+server.URL+"]"), settings))
	connectors.Validate(settings)
	system := settings.Open(connectors.Env{Bridge: "qbridge"})
	defer func() { check(system.Close(ctx)) }()
	queue := func(name string) connectors.Address {
		address, err := connectors.ParseAddress(settings, connectors.UseStandIn, name)
		check(err)
		_, err = connectors.Provision(ctx, system, address, connectors.ProvisionOptions{})
		check(err)
		return address
	}
	out, back := queue("out"), queue("back")
	source, err := system.OpenSource(ctx, out, connectors.SourceOptions{})
	check(err)
	sink, err := system.OpenSink(ctx, connectors.SinkOptions{Pipe: "00000000", Window: 1})
	check(err)
	returned, err := js.Stream(ctx, "back")
	check(err)

	for _, header := range []natsio.Header{
		{"Label": {"first", "second"}, "twice": {"1", "2"}},
		{"city": {"Z\xfcrich"}, "town": {"Köln"}},
		{"Label": {"caf\xe9", "\xff"}, "Message-Id": {"\x80\x81"}},
		{"Priority": {"high"}, "Sent-At": {"yesterday"}},
	} {
		_, err := js.PublishMsg(ctx, &natsio.Msg{Subject: "out", Header: header, Data: []byte("body")})
		check(err)
		read, err := source.Receive(ctx, connectors.Demand{Messages: 1, Window: 100, WindowBytes: 1 << 20})
		check(err)
		for _, through := range codecs(t) {
			check(connectors.SendOne(ctx, sink, connectors.Outgoing{To: back, Message: through.cross(t, read[0].Message)}))
			stored, err := returned.GetLastMsgForSubject(ctx, "back")
			check(err)
			for name, want := range header {
				if diff := cmp.Diff(want, stored.Header[name]); diff != "" {
					t.Errorf("%s through %s (it carried %q):\n%s", name, through, message.Carried(stored.Header.Get(message.HeaderExtension)), diff)
				}
			}
		}
	}
}
