package admin

import (
	"path/filepath"
	"sync"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config"
)

func TestOwnNames(t *testing.T) {
	for host, want := range map[string]bool{
		"127.0.0.1:8484": true, "[::1]:8484": true, "[::1]": true, "192.0.2.7": true, "LOCALHOST:1": true, "bridge.example:80": true,
		"other.example:8484": false, "localhost.other.example": false, "127.0.0.1.other.example": false,
	} {
		if isOwnName(host, "bridge.example:8484") != want {
			t.Errorf("%q is the server's own name: %t", host, !want)
		}
	}
}

func TestInstancesThatStartTogetherShareOneToken(t *testing.T) {
	file := &config.File{State: config.State{Dir: filepath.Join(t.TempDir(), "state")}}
	tokens := make([]connectors.Secret, 8)
	var all sync.WaitGroup
	for i := range tokens {
		all.Go(func() {
			var err error
			if tokens[i], err = EnsureToken(file); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	for _, token := range tokens {
		if len(token) < 26 || token != tokens[0] {
			t.Fatalf("the tokens differ or are short: %q and %q", string(token), string(tokens[0]))
		}
	}
}

func TestClientFindsAServerOnEveryInterfaceAtLoopback(t *testing.T) {
	for listen, want := range map[string]string{":1": "127.0.0.1:1", "0.0.0.0:1": "127.0.0.1:1", "[::]:1": "127.0.0.1:1", "[::1]:1": "[::1]:1"} {
		if got := NewClient(&config.File{HTTP: config.HTTP{Listen: listen}}).address(); got != want {
			t.Errorf("%s is reached at %s, want %s", listen, got, want)
		}
	}
}
