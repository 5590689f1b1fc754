package kafka

import (
	"strings"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text/sentence"
	"github.com/qbridge/qbridge/message"
)

// behaviour is a topic as its applications know it.
type behaviour struct {
	topic, group string
	partitions   int
	compacted    bool
	others       []application // that read it too
}

// PortableLimits has none: retention bounds a history, not a backlog.
func (*behaviour) PortableLimits() connectors.Limits { return connectors.Limits{} }

func (b *behaviour) Compare(next connectors.QueueInfo) ([]string, []string) {
	var changes, notes sentence.List
	others := strings.Join(groupsOf(b.others), ", ")
	switch {
	case b.group == "" && others != "":
		changes.Add("its address names no group, so what %s consumed will move too: name the one whose work is moving", others)
	case b.group == "":
		notes.Add("its address names no group, so all that the bridge has not carried before will move, consumed or not; start: new passes over it only if the bridge has no offset there yet")
	case others != "":
		changes.Add("it is also read by %s, which will not get what is sent to the new home: list it under topics to serve them all", others)
	}
	other, onKafka := next.Behaviour.(*behaviour)
	if b.compacted && (!onKafka || !other.compacted) {
		changes.Add("it will not be compacted, so a consumer that starts afresh will not get the latest record of each key")
	}
	if onKafka {
		notes.AddIf(other.partitions != b.partitions, "its number of partitions will be %d, not %d", other.partitions, b.partitions)
		return changes, notes
	}
	if next.Limits == nil || !next.Limits.KeepsHistory {
		notes.Add("it will keep no history: a message that is consumed cannot be read again")
	}
	notes.AddIf(b.partitions > 1, "it will have no partitions, so consumers that share it will not each keep to their own keys")
	return changes, notes
}

// Adopt lets a topic keep its name, group and number of partitions on another cluster.
func (*settings) Adopt(_ connectors.Address, old connectors.Behaviour) connectors.Adoption {
	b, onKafka := old.(*behaviour)
	if !onKafka {
		return connectors.Adoption{}
	}
	adoption := connectors.Adoption{NameKey: "topic", Name: b.topic}
	if b.group != "" {
		adoption.Keys.Add("group", message.String(b.group))
	}
	if b.partitions > 1 {
		adoption.Keys.Add("partitions", message.Int64(int64(b.partitions)))
	}
	if b.compacted {
		adoption.Notes = append(adoption.Notes, "create its topic yourself, with cleanup.policy=compact")
	}
	return adoption
}
