package config

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/internal/config/yamlnode"
)

// revisionSalt keeps a revision from confirming a guess at a password. So revisions
// can be compared only within one process.
var revisionSalt = rand.Text()

// revision digests settings, whatever their layout, comments and order of keys.
type revision struct{ hash hash.Hash }

func newRevision() revision { return revision{sha256.New()}.text(revisionSalt) }

func (r revision) text(parts ...string) revision {
	for _, part := range parts {
		fmt.Fprintf(r.hash, "%d:%s", len(part), part)
	}
	return r
}

func (r revision) tree(node *yaml.Node) revision {
	switch {
	case yamlnode.IsNull(node):
		return r.text("null")
	case node.Kind == yaml.ScalarNode:
		text, _ := expand(node.Value, false)
		return r.text(node.Tag, text)
	case node.Kind == yaml.SequenceNode:
		r.text("[")
		for _, item := range node.Content {
			r.tree(item)
		}
	default:
		r.text("{")
		for _, pair := range slices.SortedFunc(slices.Chunk(node.Content, 2), func(a, b []*yaml.Node) int {
			return strings.Compare(a[0].Value, b[0].Value)
		}) {
			r.text(pair[0].Value).tree(pair[1])
		}
	}
	return r.text("end")
}

func (r revision) String() string { return hex.EncodeToString(r.hash.Sum(nil)[:12]) }
