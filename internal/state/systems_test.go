package state

import (
	"bytes"
	"maps"
	"os"
	"testing"
)

func TestTheSystemsNamesKeepTheirFormat(t *testing.T) {
	t.Parallel()
	s := open(t, Options{Dir: t.TempDir()})
	kinds := map[string]string{"legacy": "rabbitmq", "log": "kafka"}
	must(t, s.SetPositionedSystems(t.Context(), kinds))
	golden, err := os.ReadFile("testdata/systems-1.json")
	must(t, err)
	stored, err := s.main.Read(t.Context(), "systems")
	if err != nil || !bytes.Equal(stored, bytes.TrimSpace(golden)) {
		t.Errorf("they are stored as %s, %v", stored, err)
	}
	if got, err := s.PositionedSystems(t.Context()); err != nil || !maps.Equal(got, kinds) {
		t.Errorf("they are read as %v, %v", got, err)
	}
}
