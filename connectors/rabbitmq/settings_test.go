package rabbitmq

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

func TestMistakesInSettings(t *testing.T) {
	t.Parallel()
	good := urls("amqp://host")
	for want, s := range map[string]*settings{
		"url is required":   {},
		"must begin amqp":   {URL: urls("me:s3cret@host")},
		"percent-encode":    {URL: urls("amqp://me:s3cret/x@host")},
		`any "@"`:           {URL: urls("amqp://me:12#s3cret@host")},
		"not a number":      {URL: urls("amqp://me:s3cret@host?heartbeat=x")},
		"auth_mechanism":    {URL: urls("amqp://me:s3cret@host?auth_mechanism=x")},
		"same virtual host": {URL: urls("amqp://a/x", "amqp://b/y")},
		"management_url":    {URL: good, ManagementURL: "me:s3cret@host:15672"},
		"reserves":          {URL: good, DeadLetter: "amq.dead"},
	} {
		if got := fmt.Sprint(s.Validate()); !strings.Contains(got, want) || strings.Contains(got, "s3cret") {
			t.Errorf("got %s, want %q and no password", got, want)
		}
	}
}

func TestMistakesInAddresses(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("x", 256)
	for want, a := range map[string]connectors.Address{
		"255 bytes at most on": &address{Queue: long},
		"on one line":          &address{Queue: "a\nb"},
		"needs an exchange":    &address{RoutingKey: "k"},
		"quorum or stream":     &address{QueueType: "lazy"},
		"can be transient":     &address{QueueType: quorum, Transient: true},
		"contradicts":          &address{QueueType: classic, Arguments: message.Fields{{Name: argumentType, Value: message.String(quorum)}}},
		"a routing key must":   &topic{Keys: []string{long}},
	} {
		if got := fmt.Sprint(a.Resolve("name")); !strings.Contains(got, want) {
			t.Errorf("got %s, want %q", got, want)
		}
	}
}

func TestRoutes(t *testing.T) {
	t.Parallel()
	const refused = "refused"
	for _, c := range []struct{ routingKey, route, want string }{
		{"new", "", "new"}, {"new", "new", "new"}, {"new", "old", refused},
		{"", "", "orders"}, {"", "any.key", "any.key"}, {"", strings.Repeat("x", 256), refused},
		{"a.*", "", refused}, {"a.*", "a.b", "a.b"}, {"a.*", "a", refused}, {"a.*", "a.b.c", refused},
		{"a.#", "a", "a"}, {"a.#", "ab", refused}, {"#.b.c", "b.b.c", "b.b.c"}, {"a.#.c", "a.c.d", refused},
	} {
		r, err := resolved(t, &address{Queue: "orders", Exchange: "x", RoutingKey: c.routingKey}).route(c.route)
		if errors.Is(err, connectors.ErrRejected) {
			r.key = refused
		}
		if r.key != c.want {
			t.Errorf("%+v: got %q", c, r.key)
		}
	}
}

func TestLegalNamesAreLegalAndDistinct(t *testing.T) {
	t.Parallel()
	long, seen := strings.Repeat("é", 200), map[string]bool{}
	for _, name := range []string{"orders", "", "amq.x", "a\nb", "\xffx", long + "1", long + "2"} {
		legal := (&settings{}).LegalName(name)
		if checkQueueName(legal) != nil || seen[legal] || checkQueueName(name) == nil && legal != name {
			t.Errorf("%q became %q", name, legal)
		}
		seen[legal] = true
	}
}
