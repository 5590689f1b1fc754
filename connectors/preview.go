package connectors

import "github.com/qbridge/qbridge/message"

// Previewer is Settings that can show a message's native form with no broker.
type Previewer interface {
	// Preview uses the same code as a Sink and a Source. It fails with ErrRejected where
	// a Sink always would.
	Preview(out Outgoing) (Preview, error)
}

// PreviewOf fails with errors.ErrUnsupported, unless the settings are a Previewer.
func PreviewOf(settings Settings, out Outgoing) (Preview, error) {
	if p, ok := settings.(Previewer); ok {
		return p.Preview(out)
	}
	return Preview{}, cannot("show a message's native form")
}

// Preview is a message as one system would hold it.
type Preview struct {
	Native  []NativeField   // what a native reader sees
	Carried []string        // what rides in the extension; see message.Carried
	Back    message.Message // what a Source reads from that native form
}

// NativeField is one field in a system's own terms.
type NativeField struct {
	From  string // the name that rules use ("label", "headers.tenant"); "" if none
	Name  string // the native name: "ApplIdentityData"
	Value string
}
