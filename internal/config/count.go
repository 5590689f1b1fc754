package config

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/internal/config/yamlnode"
)

// catalogSections are those whose entries count toward MaxQueues.
var catalogSections = []string{"queues", "topics", "exchanges"}

var tooManyQueues = fmt.Sprintf("a catalog may hold at most %d queues and topics, exchanges included, and this is one more", MaxQueues)

// excessEntry counts the entries of a file's catalog, and returns the key of the first beyond room, or nil.
func excessEntry(root *yaml.Node, room int) (excess *yaml.Node, entries int) {
	for name, section := range yamlnode.Entries(root) {
		if !slices.Contains(catalogSections, name.Value) {
			continue
		}
		for key := range yamlnode.Entries(section) {
			if key.Tag == "!!merge" {
				continue
			}
			entries++
			if entries > room {
				return key, entries
			}
		}
	}
	return nil, entries
}

// overfullStart returns the start of a text, if by its indentation that seems to have more than room entries already.
// The parser takes up to 25 times a file's size, so it is given that first.
func overfullStart(text string, room int) (start string, found bool) {
	inCatalog, entryIndent, entries, offset := false, 0, 0, 0
	for line := range strings.Lines(text) {
		switch indent, content := splitIndent(line); {
		case content == "":
		case indent == 0:
			name, _, _ := strings.Cut(content, ":")
			inCatalog, entryIndent = slices.Contains(catalogSections, name), 0
		case inCatalog && (entryIndent == 0 || indent == entryIndent):
			if entries > room {
				return text[:offset], true
			}
			entryIndent, entries = indent, entries+1
		}
		offset += len(line)
	}
	return "", false
}
