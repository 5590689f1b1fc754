package text

import "testing"

func TestDecode(t *testing.T) {
	for saved, want := range map[string]string{
		"":                      "",
		"é":                     "é",
		"\xEF\xBB\xBFé":         "é",
		"\xFF\xFEa\x00\xE9\x00": "aé",
		"\xFE\xFF\x00a\x00\xE9": "aé",
		"\xFF\xFEa\x00b":        "a\uFFFD",
		"caf\xE9":               "caf\xE9",
	} {
		if got := Decode([]byte(saved)); got != want {
			t.Errorf("Decode(%q) = %q, want %q", saved, got, want)
		}
	}
}
