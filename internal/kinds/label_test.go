//go:build !noibmmq

package kinds

import (
	"strings"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq"
	"github.com/qbridge/qbridge/connectors/msmq"
	"github.com/qbridge/qbridge/message"
)

func TestLabelAndApplIdentityDataFollowEachOther(t *testing.T) {
	windows, host := newCodec(t, msmq.Kind(), ""), newCodec(t, ibmmq.Kind(), "")
	shown := func(p connectors.Preview, name string) string {
		for _, f := range p.Native {
			if strings.HasSuffix(f.Name, name) {
				return f.Value
			}
		}
		return ""
	}
	for _, label := range []string{"Order 7", strings.Repeat("0123456789", 5)} {
		m := &message.Message{Properties: message.Properties{Label: label}, Body: []byte("body")}
		onHost := host.preview(t, windows.cross(t, m))
		onWindows := windows.preview(t, &onHost.Back)
		if got := shown(onHost, "ApplIdentityData"); got != label[:min(len(label), 32)] || shown(onWindows, "Label") != label {
			t.Errorf("%q is %q on IBM MQ, and then %q", label, got, shown(onWindows, "Label"))
		}
	}
}

func TestAHexadecimalIDKeepsItsSpellingOnlyWithAnMQRFH2(t *testing.T) {
	upper := strings.Repeat("00FF80", 8)
	for keys, want := range map[string]string{"": strings.ToLower(upper), "rfh2: true": upper} {
		m := &message.Message{Properties: message.Properties{ID: upper, CorrelationID: upper}}
		if back := newCodec(t, ibmmq.Kind(), keys).cross(t, m); back.ID != want || back.CorrelationID != want {
			t.Errorf("with %q, the ids came back as %q and %q", keys, back.ID, back.CorrelationID)
		}
	}
}
