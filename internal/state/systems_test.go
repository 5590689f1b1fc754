package state

import (
	"bytes"
	"os"
	"reflect"
	"testing"
)

func TestTheSystemsNamesKeepTheirFormat(t *testing.T) {
	t.Parallel()
	s := open(t, Options{Dir: t.TempDir()})
	for file, names := range map[string]Names{
		"systems-1.json":        {Systems: map[string]string{"legacy": "rabbitmq", "log": "kafka"}},
		"systems-1-topics.json": {Systems: map[string]string{"legacy": "rabbitmq"}, Topics: map[string][]string{"orders": {"legacy events"}}},
	} {
		must(t, s.SetNames(t.Context(), names))
		golden, err := os.ReadFile("testdata/" + file)
		must(t, err)
		stored, err := s.main.Read(t.Context(), "systems")
		if err != nil || !bytes.Equal(stored, bytes.TrimSpace(golden)) {
			t.Errorf("they are stored as %s, %v", stored, err)
		}
		if got, err := s.Names(t.Context()); err != nil || !reflect.DeepEqual(got, names) {
			t.Errorf("they are read as %v, %v", got, err)
		}
	}
}
