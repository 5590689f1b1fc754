package config

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/kinds"
)

// routed has eleven lines.
const routed = `version: 1
systems:
  legacy: {kind: rabbitmq, url: "amqp://old"}
  cloud: {kind: nats, url: "nats://new"}
  bus: {kind: amqp1, url: "amqp://third"}
queues:
  billing: {home: legacy, foreign_in: [cloud]}
  shop/mail: {home: cloud, foreign_in: [legacy, bus]}
  local: {home: legacy}
  routed: {home: legacy, addresses: {legacy: {exchange: other, routing_key: k}}}
  plain: {home: cloud, delivery: at-most-once, addresses: {cloud: {core: true}}}
`

func TestExchangesAndTheirDefaults(t *testing.T) {
	file, err := Load(writeFiles(t, routed+"include: more.yaml", "more.yaml", `exchanges:
  shop/events:
    type: Topic
    addresses: {legacy: prod-events, cloud: }
    bindings: {billing: ["order.*", "payment.#"], shop/mail: 007}
  billing: {type: direct, bindings: {billing: ""}}
  news: {type: fanout, bindings: {shop/mail: }}
  old: {type: topic, bindings: {billing: "#.error", local: "#"}}
`), kinds.All())
	noError(t, err)
	var got []string
	for _, e := range file.Catalog.Exchanges() {
		for _, system := range e.Systems() {
			routing := file.Catalog.Routing(e, system)
			line := []string{routing.Name, string(routing.Type), system, routing.Address.String()}
			for _, b := range routing.Bindings {
				line = append(line, b.Address.String()+"="+strings.Join(b.Keys, ","))
			}
			got = append(got, strings.Join(line, " "))
		}
	}
	want := []string{
		"prod-events topic cloud shop.events.> billing=order.*,payment.# shop.mail=007",
		"prod-events topic legacy prod-events billing=order.*,payment.# shop.mail=007",
		"billing direct cloud billing.> billing=",
		"billing direct legacy billing billing=",
		"news fanout cloud news shop.mail=",
		"news fanout legacy news shop.mail=",
		"old topic legacy old billing=#.error local=#",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if at := file.ExchangePosition("billing"); at.Line != 6 || file.Position("billing").Line != 7 {
		t.Errorf("the exchange is at %s, and the queue of the same name at %s", at, file.Position("billing"))
	}

	cloud := file.Systems["cloud"]
	address, err := cloud.ExchangeAddress(connectors.ExchangeTopic, "logs", nil)
	noError(t, err)
	checkBinding := cloud.Settings.(connectors.ExchangeSettings).CheckBinding
	if checkBinding(address, nil, []string{"a.#", "*.b"}) != nil || checkBinding(address, nil, []string{"#.b"}) == nil {
		t.Error(`only "#.b" has no form on NATS`)
	}
}

func TestMistakesInExchanges(t *testing.T) {
	for text, want := range map[string]string{
		`e: {bindings: {billing: k}}`:                                  `13:3: exchange "e" needs a type`,
		`e: {type: topik}`:                                             `13:13: type: "topik" is not a choice; did you mean "topic"?`,
		`e: {type: headers}`:                                           `13:13: exchange "e": a headers exchange has no form outside RabbitMQ; have`,
		`e: {type: topic}`:                                             `13:3: exchange "e" is on no system`,
		`e: {type: topic, bindings: [billing]}`:                        `13:30: bindings must be a map`,
		`e: {type: topic, bindings: {biling: k}}`:                      `13:31: exchange "e": there is no queue "biling"; did you mean "billing"?`,
		`e: {type: topic, bindings: {billing: }}`:                      `13:31: exchange "e": queue "billing" needs a key`,
		`e: {type: topic, bindings: {billing: {k: v}}}`:                `13:40: the binding of "billing" must be a single value`,
		`e: {type: fanout, bindings: {billing: k}}`:                    `13:41: exchange "e" is a fanout exchange, which ignores keys`,
		`e: {type: topic, bindings: {billing: "a.#.b"}}`:               `13:31: exchange "e" cannot route to "billing" on "cloud": the key "a.#.b" has "#" before a word, and a subject has such a wildcard only at its end: list a key for each length in use, such as "a.*.b"`,
		`e: {type: direct, bindings: {billing: "a.*"}}`:                `has a plain word that is a wildcard in a subject`,
		`e: {type: direct, bindings: {billing: "a b"}}`:                `cannot be part of a subject`,
		`e: {type: topic, bindings: {routed: k}}`:                      `would be routed a second time`,
		`e: {type: topic, bindings: {plain: k}}`:                       `only a stream for one subject can be bound`,
		`e: {type: topic, addresses: {bus: e}}`:                        `13:37: exchange "e" cannot be on "bus": a system of kind amqp1 has no exchanges: publish`,
		`e: {type: topic, addresses: {clod: e}}`:                       `13:32: unknown system "clod"`,
		`e: {type: topic, addresses: {cloud: "a.*.>"}}`:                `must be fixed words and then ".>"`,
		`e: {type: topic, addresses: {cloud: }, bindings: {local: k}}`: `where queue "local" is neither at home nor foreign`,
		`shop: {type: topic, bindings: {billing: k}}`:                  `shop.> on "cloud" overlaps shop.mail, the address of queue "shop/mail"`,
		`billing: {type: fanout, bindings: {billing: }}`:               `billing on "cloud" overlaps billing, the address of queue "billing"`,

		"e: {type: topic, addresses: {legacy: x}}\n  f: {type: topic, addresses: {legacy: x}}":                        `14:40: exchange "f": x on "legacy" overlaps x, the address of exchange "e"`,
		"e: {type: topic, addresses: {cloud: }}\n  e/f: {type: topic, addresses: {cloud: }}":                          `e.f.> on "cloud" overlaps e.>`,
		"e: {type: topic, addresses: {legacy: }}\ntopics: {t: {addresses: {legacy: {exchange: e}, cloud: \"t.>\"}}}":  `the topic "t" copies the events of e on "legacy" too`,
		"e: {type: topic, addresses: {cloud: }}\ntopics: {t: {addresses: {legacy: {exchange: x}, cloud: \"e.a.>\"}}}": `the topic "t" copies the events of e.> on "cloud" too`,
	} {
		_, err := Load(writeFiles(t, routed+"exchanges:\n  "+text), kinds.All())
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s\n got %v\nwant %s", text, err, want)
		}
	}
}
