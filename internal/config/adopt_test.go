package config

import (
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

func TestAdoptingAddsOnlyTheKeysThatAnAddressLacks(t *testing.T) {
	const before, after = "home: legacy, foreign_in: [cloud]", "home: cloud, foreign_in: [legacy]"
	adoption := connectors.Adoption{NameKey: "queue", Name: "old", Keys: message.Fields{{Name: "queue_type", Value: message.String("quorum")}}}
	for _, c := range []struct{ name, before, after string }{
		{"no addresses", "queues: {q: {" + before + "}}", "queues: {q: {" + after + ", addresses: {cloud: {queue: old, queue_type: quorum}}}}"},
		{
			"block", "queues:\n  q:\n    home: legacy\n    addresses:\n      legacy: a # ours\n",
			"queues:\n  q:\n    home: cloud\n    addresses:\n      legacy: a # ours\n      cloud: {queue: old, queue_type: quorum}\n    foreign_in: [legacy]\n",
		},
		{
			"a name with a variable", "queues: {q: {" + before + ", addresses: {cloud: \"${NOT_SET:-a}.b\"}}}",
			"queues: {q: {" + after + ", addresses: {cloud: {queue: \"${NOT_SET:-a}.b\", queue_type: quorum}}}}",
		},
		{
			"a map", "queues: {q: {" + before + ", addresses: {cloud: {queue_type: classic}}}}",
			"queues: {q: {" + after + ", addresses: {cloud: {queue_type: classic, queue: old}}}}",
		},
		{
			"an alias", "x-a: &a {legacy: a, cloud: b}\nqueues: {q: {" + before + ", addresses: *a}}",
			"x-a: &a {legacy: a, cloud: b}\nqueues: {q: {" + after + ", addresses: {legacy: a, cloud: {queue: b, queue_type: quorum}}}}",
		},
		{
			"a merge", "x-a: &a {addresses: {legacy: a}}\nqueues: {q: {<<: *a, " + before + "}}",
			"x-a: &a {addresses: {legacy: a}}\nqueues: {q: {<<: *a, " + after + ", addresses: {legacy: a, cloud: {queue: old, queue_type: quorum}}}}",
		},
		{
			"a collection's", "collections: {c: {" + before + ", addresses: {cloud: {queue_type: classic}}}}\nqueues: {c/q: }",
			"collections: {c: {" + before + ", addresses: {cloud: {queue_type: classic}}}}\nqueues: {c/q: {" + after + ", addresses: {cloud: {queue_type: classic, queue: old}}} }",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			path := writeFiles(t, systems+c.before)
			file, err := Load(path, fakeKinds)
			noError(t, err)
			name := file.Catalog.Queues()[0].Name
			moved, err := Move(path, fakeKinds, []string{name}, "cloud")
			noError(t, err)
			wantText(t, apply(t, path)(moved.Adopting("cloud", map[string]connectors.Adoption{name: adoption})), systems+c.after)
		})
	}
}
