package cli

import (
	"strings"
	"testing"
)

func TestAWatchedTableKeepsItsHeadingAndReasonsOnScreen(t *testing.T) {
	long := "QUEUE\n" + strings.Repeat("row\n", 200)
	for name, c := range map[string]struct {
		screen     screen
		text, want string
	}{
		"it fits":         {screen{20, 5}, "QUEUE\nrow\n\nwhy\n", "QUEUE\nrow\n\nwhy\n"},
		"an unknown size": {screen{}, long, long},
		"a long table":    {screen{20, 6}, long + "\nwhy\n", "QUEUE\nrow\n... 199 more lines\n\nwhy\n"},
		"a line that wraps": {
			screen{20, 7}, long + "\nwhy: it goes on for two rows\n",
			"QUEUE\nrow\n... 199 more lines\n\nwhy: it goes on for two rows\n",
		},
		"many reasons": {
			screen{20, 7}, long + strings.Repeat("\nwhy\n", 9), "QUEUE\nrow\n... 199 more lines\n\nwhy\n... 16 more lines\n",
		},
	} {
		if got := c.screen.fit(c.text); got != c.want {
			t.Errorf("%s: got\n%swant\n%s", name, got, c.want)
		}
	}
}
