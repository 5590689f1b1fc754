package client

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/internal/text"
)

func linesOf(saved string) (lines []string, err error) {
	err = readLines(strings.NewReader(saved), func(line []byte) bool {
		lines = append(lines, string(line))
		return true
	})
	return lines, err
}

func TestLinesAsPeopleSaveThem(t *testing.T) {
	for saved, want := range map[string][]string{
		"":                     nil,
		"a\nb":                 {"a", "b"},
		"\uFEFFa\r\nb\r\n\r\n": {"a", "b"},
		"a\n\n b \n\n\n":       {"a", "", " b "},
		"MSH\rPID\nMSH\rPID":   {"MSH\rPID", "MSH\rPID"},
		"caf\xE9\n":            {"caf\xE9"},
	} {
		if got, err := linesOf(saved); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q gave %q, %v", saved, got, err)
		}
	}
	if got, err := linesOf("a\rb\r"); len(got) > 0 || !errors.Is(err, errCarriageReturns) {
		t.Errorf("carriage returns alone gave %q, %v", got, err)
	}
}

func FuzzLines(f *testing.F) {
	f.Add("a\r\n\nb\rc\n\n")
	f.Add("\xFF\xFEa\x00\n\x00")
	f.Fuzz(func(t *testing.T, saved string) {
		lines, err := linesOf(saved)
		withoutBreaks := strings.NewReplacer("\r", "", "\n", "").Replace
		if err == nil && withoutBreaks(strings.Join(lines, "")) != withoutBreaks(text.Decode([]byte(saved))) {
			t.Errorf("%q gave %q", saved, lines)
		}
	})
}
