package sample

import (
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func FuzzMessage(f *testing.F) {
	f.Add("{id: 1.10, priority: 3, expires_at: 30s, body: !hex 00ff, headers: {a: !repeated [1, !decimal 1.50], b: {c: [!int8 1, ~]}}}")
	f.Add("headers: &a {b: *a}")
	f.Fuzz(func(t *testing.T, written string) {
		var document yaml.Node
		if strings.Count(written, "*") > 1 || yaml.Unmarshal([]byte(written), &document) != nil || len(document.Content) == 0 {
			return // the configuration's loader bounds aliases
		}
		if _, err := (Reader{}).Message(document.Content[0]); err != nil && len(Mistakes(err)) == 0 {
			t.Errorf("the error has no position: %v", err)
		}
	})
}
