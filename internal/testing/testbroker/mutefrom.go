package testbroker

import (
	"bytes"
	"fmt"

	"github.com/Shopify/toxiproxy/v2/toxics"
)

func init() { toxics.Register("mute_from", new(muteFrom)) }

// MuteFrom is Mute for each connection from the moment that the server sends a text on it. Until
// then the server is heard, so a client's periodic checks cannot be what is left unanswered.
func (p *Proxy) MuteFrom(text string) {
	p.t.Helper()
	p.add("mute_from", "downstream", fmt.Sprintf(`{"text": %q}`, text))
}

type muteFrom struct {
	Text string `json:"text"`
}

func (m *muteFrom) Pipe(stub *toxics.ToxicStub) {
	for muted := false; ; {
		select {
		case <-stub.Interrupt:
			return
		case chunk := <-stub.Input:
			if chunk == nil {
				stub.Close()
				return
			}
			muted = muted || bytes.Contains(chunk.Data, []byte(m.Text))
			if !muted {
				stub.Output <- chunk
			}
		}
	}
}
