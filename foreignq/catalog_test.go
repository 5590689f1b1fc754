package foreignq_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// address is a queue's name on a system that ignores case.
type address string

func (address) Resolve(string) []connectors.Problem { return nil }
func (a address) String() string                    { return string(a) }
func (a address) Key() string                       { return strings.ToLower(string(a)) }
func (address) Traits() connectors.Traits           { return connectors.Traits{} }

const invoices = "7c9e6679-7425-40de-944b-e07fc1f90ae7"

func queue(name, home string, foreignIn ...string) *foreignq.Queue {
	q := &foreignq.Queue{Name: name, Home: home, ForeignIn: foreignIn, Addresses: map[string]connectors.Address{}}
	for _, system := range q.Systems() {
		q.Addresses[system] = address(foreignq.DefaultAddress(name))
	}
	return q
}

func typed(q *foreignq.Queue, guid, label string) *foreignq.Queue {
	q.Type, q.Label = guid, label
	return q
}

func catalog(t *testing.T) *foreignq.Catalog {
	t.Helper()
	var c foreignq.Catalog
	err := errors.Join(
		c.Add(queue("orders", "cloud", "legacy")),
		c.Add(typed(queue("emea/invoices", "cloud", "legacy"), invoices, "EMEA")),
		c.Add(typed(queue("apac/invoices", "host"), "{"+strings.ToUpper(invoices)+"}", "APAC")),
		c.AddTopic(&foreignq.Topic{Name: "events"}),
	)
	if err != nil {
		t.Fatal(err)
	}
	return &c
}

func names(queues []*foreignq.Queue) string {
	var list []string
	for _, q := range queues {
		list = append(list, q.Name)
	}
	return strings.Join(list, " ")
}

func TestLookUps(t *testing.T) {
	c := catalog(t)
	if q := c.Queue("emea/invoices"); q == nil || c.At("legacy", "emea.invoices") != q {
		t.Error("emea/invoices is not found by both name and address")
	}
	if c.Queue("invoices") != nil || c.Queue("events") != nil || c.At("host", "orders") != nil {
		t.Error("found a queue that is not there")
	}
	if c.Topic("events") == nil || len(c.Topics()) != 1 {
		t.Errorf("topics: %v", c.Topics())
	}
	c.Queues()[0] = nil
	if got := names(c.Queues()); got != "orders emea/invoices apac/invoices" {
		t.Errorf("queues: %s", got)
	}
	var empty foreignq.Catalog
	if empty.Queue("a") != nil || empty.Locate(foreignq.Query{Type: invoices}) != nil {
		t.Error("the zero catalog is not empty")
	}
}

func TestConflicts(t *testing.T) {
	homeless := queue("new", "cloud")
	homeless.Addresses = nil
	for _, c := range []struct {
		queue     *foreignq.Queue
		key, want string
	}{
		{queue("orders", "host"), "", "in the catalog already"},
		{queue("events", "host"), "", "in the catalog already"},
		{queue("new", "cloud", "cloud"), "foreign_in", "its own home"},
		{queue("new", "cloud", "host", "host"), "foreign_in", "twice"},
		{homeless, "addresses", `no address on "cloud"`},
		{queue("ORDERS", "host", "legacy"), "addresses.legacy", `"orders" and "ORDERS" have the same address`},
		{typed(queue("new", "cloud"), invoices, "APAC"), "type", "same type and label"},
	} {
		cat := catalog(t)
		conflict, ok := errors.AsType[*foreignq.ConflictError](cat.Add(c.queue))
		if !ok || conflict.Key != c.key || !strings.Contains(conflict.Message, c.want) {
			t.Errorf("got %+v, want %q at %q", conflict, c.want, c.key)
		}
		if len(cat.Queues()) != 3 {
			t.Errorf("%q: the refused queue was added", c.want)
		}
	}
}

func TestEveryConflictIsReported(t *testing.T) {
	err := catalog(t).Add(queue("orders", "cloud", "legacy"))
	if err == nil || strings.Count(err.Error(), "\n") != 2 {
		t.Errorf("want the name and both addresses, got: %v", err)
	}
}

func TestTopicConflicts(t *testing.T) {
	for want, topic := range map[string]*foreignq.Topic{
		"in the catalog already": {Name: "orders"},
		`no address on "cloud"`:  {Name: "new", From: []string{"cloud"}},
	} {
		if err := catalog(t).AddTopic(topic); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestLocate(t *testing.T) {
	c := catalog(t)
	for query, want := range map[foreignq.Query]string{
		{}:               "orders emea/invoices apac/invoices",
		{Type: invoices}: "emea/invoices apac/invoices",
		{Type: "{" + strings.ToUpper(invoices) + "}", Label: "EMEA"}: "emea/invoices",
		{Label: "APAC"}:                    "apac/invoices",
		{Collection: "emea"}:               "emea/invoices",
		{System: "legacy"}:                 "orders emea/invoices",
		{Type: invoices, System: "absent"}: "",
	} {
		if got := names(c.Locate(query)); got != want {
			t.Errorf("%+v finds %q, want %q", query, got, want)
		}
	}
}

func TestLocateOne(t *testing.T) {
	c := catalog(t)
	if q, err := c.LocateOne(foreignq.Query{Type: invoices, System: "host"}); err != nil || q.Name != "apac/invoices" {
		t.Errorf("got %v, %v", q, err)
	}
	for want, query := range map[string]foreignq.Query{
		"several queues match": {Type: invoices},
		"no queue matches":     {Type: invoices, Label: "AMER"},
	} {
		if _, err := c.LocateOne(query); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestGuarantee(t *testing.T) {
	var plain connectors.Traits
	volatile, stream := connectors.Traits{Volatile: true}, connectors.Traits{Identifies: true, Deduplication: connectors.DeduplicatesByDefault}
	onRequest := connectors.Traits{Deduplication: connectors.DeduplicatesOnRequest}
	for _, c := range []struct {
		asked    foreignq.Delivery
		from, to connectors.Traits
		want     foreignq.Delivery
	}{
		{"", plain, plain, foreignq.AtLeastOnce},
		{"", plain, stream, foreignq.AtLeastOnce},
		{"", stream, onRequest, foreignq.AtLeastOnce},
		{"", stream, stream, foreignq.ExactlyOnce},
		{foreignq.ExactlyOnce, plain, onRequest, foreignq.ExactlyOnce},
		{foreignq.ExactlyOnce, connectors.Traits{NoStableID: "so"}, stream, foreignq.AtLeastOnce},
		{foreignq.ExactlyOnce, stream, plain, foreignq.AtLeastOnce},
		{foreignq.ExactlyOnce, volatile, stream, foreignq.BestEffort},
		{foreignq.AtLeastOnce, plain, volatile, foreignq.BestEffort},
		{foreignq.AtMostOnce, volatile, plain, foreignq.AtMostOnce},
		{foreignq.AtMostOnce, stream, stream, foreignq.AtMostOnce},
	} {
		if got := foreignq.Guarantee(c.asked, c.from, c.to); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
