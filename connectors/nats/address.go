package nats

import (
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/routing"
)

// role is what an address is for, where that changes how it is treated.
type role uint8

const (
	roleQueue        role = iota
	roleTopic             // in a stream if one takes it in, else plain
	roleSubscription      // the bridge's own view of a topic
	roleCaller            // where an application waits for a reply; stored or plain, like a topic
	roleDead
	roleReplies // takes in <subject>.<token>
	roleConnector
	roleReceipts
	rolePurges
)

const (
	startNew = "new"
	startAll = "all"

	maxReplicas = 5
	noToken     = "_"
)

type address struct {
	Subject  string              `yaml:"subject" doc:"The subject, which may have wildcards. The default is the queue's name."`
	Stream   string              `yaml:"stream" doc:"The stream. The default is whichever takes in the subject."`
	Consumer string              `yaml:"consumer" doc:"The durable pull consumer to read through."`
	Start    string              `yaml:"start" enum:"new,all" doc:"Where to begin reading a stream that keeps its history."`
	Replicas int                 `yaml:"replicas" doc:"How many servers hold a stream that the bridge creates. The default is 3 in a cluster."`
	MaxBytes connectors.ByteSize `yaml:"max_bytes" doc:"What a stream that the bridge creates may hold before it refuses messages."`
	Core     bool                `yaml:"core" doc:"A plain subject, which stores nothing."`
	Shared   bool                `yaml:"shared" doc:"Read it even while others do."`

	MaxMessages int64         `yaml:"max_messages" doc:"How many messages a stream that the bridge creates may hold before it refuses more."`
	MaxAge      time.Duration `yaml:"max_age" doc:"After how long a stream that the bridge creates deletes a message, while it is the home."`

	settings   *settings
	use        connectors.Use
	role       role
	queue      string   // its default subject, which stays when the address is edited
	former     *address // one of the bridge's own queues, without the domain in its subject
	subscriber string   // names a subscription's consumer or queue group
}

func addressOf(a connectors.Address) *address {
	ours, ok := a.(*address)
	if !ok {
		panic("nats: the address belongs to another kind of system")
	}
	return ours
}

func (a *address) Resolve(name string) []connectors.Problem {
	var found connectors.Problems
	key := "subject"
	a.queue = name
	if a.Subject == "" {
		a.Subject, key = name, ""
	}
	found.Check(key, checkSubject(a.Subject))
	found.Check("stream", checkName(a.Stream))
	found.Check("consumer", checkName(a.Consumer))
	if a.Start != "" && a.Start != startNew && a.Start != startAll {
		found.Add("start", "start must be new or all, not %q", a.Start)
	}
	if a.Replicas < 0 || a.Replicas > maxReplicas {
		found.Add("replicas", "replicas must be from 1 to %d", maxReplicas)
	} else if a.Replicas > 1 && a.settings.Embedded != nil {
		found.Add("replicas", "an embedded server has one replica")
	}
	a.checkLimits(&found)
	if a.Core && (a.Stream != "" || a.Consumer != "" || a.Start != "" || a.Replicas != 0 || a.MaxBytes != 0 || a.MaxMessages != 0 || a.MaxAge != 0) {
		found.Add("core", "a core subject has no stream, consumer, start, replicas or limits")
	}
	if a.role == roleTopic && a.Consumer != "" {
		found.Add("consumer", "a topic is read through a consumer of the bridge's own")
	}
	return found
}

func (a *address) checkLimits(found *connectors.Problems) {
	if a.MaxBytes < 0 {
		found.Add("max_bytes", "max_bytes cannot be negative")
	}
	if a.MaxMessages < 0 {
		found.Add("max_messages", "max_messages cannot be negative")
	}
	if a.MaxAge != 0 && a.MaxAge < shortestMaxAge {
		found.Add("max_age", "max_age must be %v at least", shortestMaxAge)
	}
}

func (a *address) String() string { return a.Subject }

func (a *address) Key() string {
	if a.role == roleSubscription {
		return a.Subject + " " + a.subscriber
	}
	return a.Subject
}

func (a *address) Traits() connectors.Traits {
	local := a.settings.Embedded != nil
	t := connectors.Traits{
		Volatile:         a.isPlain(),
		Temporary:        a.role == roleCaller && a.isPlain(),
		Local:            local,
		RoutesPerMessage: routing.HasWildcard(a.Subject),
		Patterns:         []string{a.Subject},
	}
	if t.Temporary && strings.Count(a.Subject, ".") > 1 { // Request adds a word to its connection's inbox
		t.Caller = a.Subject[:strings.LastIndexByte(a.Subject, '.')]
	}
	if !t.Volatile {
		t.Spooled, t.Identifies, t.Deduplication = local, true, connectors.DeduplicatesByDefault
		if a.mayBePlain() {
			t.Deduplication = connectors.DeduplicatesOnRequest
		}
	}
	return t
}

// mayBePlain reports whether it is normal for no stream to take in the subject.
func (a *address) mayBePlain() bool {
	return a.role == roleTopic || a.role == roleSubscription || a.role == roleCaller
}

// isPlain reports whether the subject is known to be in no stream.
func (a *address) isPlain() bool {
	return a.Core || a.role == roleCaller &&
		(strings.HasPrefix(a.Subject, "_INBOX") || strings.HasPrefix(a.Subject, "_R_.") ||
			strings.HasPrefix(a.Subject, a.settings.InboxPrefix+"."))
}

// filter returns the pattern of the subjects that the address's messages have.
func (a *address) filter() string {
	if a.role == roleReplies {
		return a.Subject + ".*"
	}
	return a.Subject
}

// subjectFor returns the subject to publish a message with.
func (a *address) subjectFor(route string) (string, error) {
	switch {
	case route == "" && a.role == roleReplies:
		return a.Subject + "." + noToken, nil
	case route == "" && routing.HasWildcard(a.Subject):
		return "", connectors.Mark(connectors.ErrRejected,
			"the address %s has a wildcard, so a rule must set %s", a.Subject, fieldSubject)
	case route == "":
		return a.Subject, nil
	}
	if err := checkLiteral(route); err != nil {
		return "", connectors.Mark(connectors.ErrRejected, "%w", err)
	}
	if !routing.Includes(a.filter(), route) {
		return "", connectors.Mark(connectors.ErrRejected, "subject %q is outside the address %s", route, a.Subject)
	}
	return route, nil
}
