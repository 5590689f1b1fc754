package headerlist

import (
	"testing"

	"github.com/qbridge/qbridge/message"
)

func TestXMLMayBeginWithAByteOrderMark(t *testing.T) {
	property := append([]byte("\uFEFF"), XML(message.Fields{{Name: "tenant", Value: message.String("acme")}})...)
	if headers, ok := ParseXML(property); !ok || headers.Text("tenant") != "acme" {
		t.Errorf("got %v, %t", headers, ok)
	}
}
