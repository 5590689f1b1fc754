package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

const (
	kafkaPassword = "pa55,w=rd with spaces"
	deniedByKafka = "the login may not"
)

// kafkaRight is an ACL for the bridge of a name. Its queues have the topics in-NAME and out-NAME, and the group app-NAME.
type kafkaRight struct {
	name string
	acl  func(bridge string) *kadm.ACLBuilder
}

func ownPrefix() *kadm.ACLBuilder { return kadm.NewACLs().ResourcePatternType(kadm.ACLPatternPrefixed) }

// leastKafkaRights is the table in docs/kafka.md.
var leastKafkaRights = []kafkaRight{
	{"read-stand-in", func(b string) *kadm.ACLBuilder { return kadm.NewACLs().Topics("in-" + b).Operations(kadm.OpRead) }},
	{"read-group", func(b string) *kadm.ACLBuilder { return kadm.NewACLs().Groups("app-" + b).Operations(kadm.OpRead) }},
	{"write-home", func(b string) *kadm.ACLBuilder { return kadm.NewACLs().Topics("out-" + b).Operations(kadm.OpWrite) }},
	{"create-own", func(b string) *kadm.ACLBuilder { return ownPrefix().Topics(b + ".").Operations(kadm.OpCreate) }},
	{"read-own", func(b string) *kadm.ACLBuilder { return ownPrefix().Topics(b + ".").Operations(kadm.OpRead) }},
	{"write-own", func(b string) *kadm.ACLBuilder { return ownPrefix().Topics(b + ".").Operations(kadm.OpWrite) }},
	{"read-own-groups", func(b string) *kadm.ACLBuilder { return ownPrefix().Groups(b + ".").Operations(kadm.OpRead) }},
	{"transactions", func(b string) *kadm.ACLBuilder { return ownPrefix().TransactionalIDs(b + ".").Operations(kadm.OpWrite) }},
}

// guardedBridge has a queue in each direction between NATS and a Kafka that checks logins and rights.
type guardedBridge struct {
	*site
	name   string
	secure *testbroker.SecureKafka
	kafka  *testbroker.Kafka
	nats   *testbroker.NATS
}

func newGuardedBridge(t *testing.T, secure *testbroker.SecureKafka, broker, login string) *guardedBridge {
	g := &guardedBridge{secure: secure, kafka: secure.For(t), nats: testbroker.StartNATS(t)}
	g.name = g.kafka.Name("bridge")
	g.kafka.CreateTopic("in-"+g.name, 1)
	g.kafka.CreateTopic("out-"+g.name, 1)
	_, js := g.nats.Connect()
	createStream(t, js, "in", "in")
	g.site = newSite(t, `
name: %s
instance: one
systems:
  log: {kind: kafka, brokers: [%q], %s}
  cloud: {kind: nats, url: %q}
queues:
  in: {home: cloud, foreign_in: [log], mapping: picky, addresses: {log: {topic: in-%[1]s, group: app-%[1]s, start: all}}}
  out: {home: log, foreign_in: [cloud], delivery: exactly-once, addresses: {log: out-%[1]s}}
mappings:
  picky: [{reject: it is bad, when: 'body == "bad"'}]
`, g.name, broker, login, g.nats.URL)
	return g
}

// allow grants the least rights, but for the one named.
func (g *guardedBridge) allow(user, but string) {
	for _, right := range leastKafkaRights {
		if right.name != but {
			g.secure.Allow(user, right.acl(g.name))
		}
	}
}

// offer sends a message to park, one to leave Kafka, and a request to enter it. It returns the wait for all that follows.
func (g *guardedBridge) offer(t *testing.T) (await func()) {
	conn, js := g.nats.Connect()
	answers, err := conn.SubscribeSync("answers")
	noError(t, err)
	g.kafka.Produce(&kgo.Record{Topic: "in-" + g.name, Value: []byte("bad")}, &kgo.Record{Topic: "in-" + g.name, Value: []byte("1")})
	testbroker.Eventually(t, func() error { // once the bridge has made its stand-in
		_, err := js.PublishMsg(t.Context(), &nats.Msg{Subject: "out", Header: nats.Header{"Reply-To": {"answers"}}})
		return err
	})
	return func() {
		wantNumbers(t, storedNumbers(t, js, "in", 1), 1, 1)
		g.kafka.Produce(kafkaAnswer(g.kafka.Read("out-"+g.name, 1)[0], "answer"))
		answer, err := answers.NextMsg(testbroker.Patience)
		noError(t, err)
		if string(answer.Data) != "answer" {
			t.Errorf("the answer is %q", answer.Data)
		}
		g.awaitSettled("in", 1, 1)
	}
}

func TestKafkaLoginsAndRights(t *testing.T) {
	t.Parallel()
	secure := testbroker.StartSecureKafka(t, map[string]string{"bridge": kafkaPassword})
	certs := secure.Certs
	trusting := fmt.Sprintf("tls: {ca_file: %q}", certs.CA)
	asUser := func(mechanism, password string) string {
		return fmt.Sprintf("sasl: %s, user: bridge, password: %q", mechanism, password)
	}
	const byToken = "sasl: oauthbearer, token_file: token"

	for name, c := range map[string]struct{ broker, login, user string }{
		"TLS":                  {secure.TLSAddr, trusting, "ANONYMOUS"},
		"a client certificate": {secure.MutualAddr, fmt.Sprintf("tls: {ca_file: %q, cert_file: %q, key_file: %q}", certs.CA, certs.ClientCert, certs.ClientKey), "CN=guest"},
		"PLAIN over TLS":       {secure.SASLTLSAddr, asUser("plain", kafkaPassword) + ", " + trusting, "bridge"},
		"SCRAM-SHA-256":        {secure.SASLAddr, asUser("scram-sha-256", kafkaPassword), "bridge"},
		"SCRAM-SHA-512":        {secure.SASLTLSAddr, asUser("scram-sha-512", kafkaPassword) + ", " + trusting, "bridge"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newGuardedBridge(t, secure, c.broker, c.login)
			g.allow(c.user, "")
			bridge := g.start()
			g.offer(t)()
			if strings.Contains(bridge.log(), deniedByKafka) {
				t.Error("the least rights are not enough")
			}
			g.mustRun("check", "--connect")
			noError(t, g.haveDeadLetters(1))
			g.mustRun("dead", "drop", "--all")
			noError(t, g.haveDeadLetters(0))
		})
	}

	t.Run("OAUTHBEARER, with a token that is replaced", func(t *testing.T) {
		t.Parallel()
		g := newGuardedBridge(t, secure, secure.SASLTLSAddr, byToken+", "+trusting)
		g.allow(g.name, "")
		expired := secure.Token(g.name, time.Now().Add(-time.Hour))
		g.writeFile("token", expired)
		bridge := g.start()
		bridge.awaitLog("was refused", 1)
		g.writeFile("token", secure.Token(g.name, time.Now().Add(time.Hour))+"\n")
		g.offer(t)()
		if strings.Contains(bridge.log(), expired[len(expired)-40:]) {
			t.Error("the log shows the token")
		}
	})

	for _, right := range leastKafkaRights {
		t.Run("it waits for the right "+right.name, func(t *testing.T) {
			t.Parallel()
			g := newGuardedBridge(t, secure, secure.SASLAddr, byToken)
			g.writeFile("token", secure.Token(g.name, time.Now().Add(time.Hour)))
			g.allow(g.name, right.name)
			bridge := g.start()
			await := g.offer(t)
			bridge.awaitLog(deniedByKafka, 1)
			secure.Allow(g.name, right.acl(g.name))
			await()
		})
	}

	const wrong = "not-the-pa55word"
	for name, c := range map[string]struct{ broker, login, want string }{
		"a wrong password for PLAIN": {secure.SASLAddr, asUser("plain", wrong), "was refused"},
		"a wrong password for SCRAM": {secure.SASLAddr, asUser("scram-sha-512", wrong), "was refused"},
		"no login":                   {secure.SASLAddr, "", "sasl"},
		"a login that is not wanted": {secure.Addr, asUser("plain", wrong), "leave sasl out"},
		"no TLS":                     {secure.TLSAddr, "", "tls"},
		"TLS that is not wanted":     {secure.Addr, trusting, "TLS"},
		"an unknown authority":       {secure.TLSAddr, "tls: {}", "unknown authority"},
		"no client certificate":      {secure.MutualAddr, trusting, "cannot use system log"},
	} {
		t.Run("check explains "+name, func(t *testing.T) {
			t.Parallel()
			result := newGuardedBridge(t, secure, c.broker, c.login).run("check", "--connect").want(1, c.want)
			if strings.Contains(result.stdout+result.stderr, wrong) {
				t.Errorf("the output shows the password:\n%s%s", result.stdout, result.stderr)
			}
		})
	}
}

// kafkaAnswer answers a request as Spring's @SendTo does.
func kafkaAnswer(request *kgo.Record, body string) *kgo.Record {
	answer := &kgo.Record{Value: []byte(body)}
	for _, h := range request.Headers {
		switch h.Key {
		case "kafka_replyTopic":
			answer.Topic = string(h.Value)
		case "kafka_correlationId":
			answer.Headers = []kgo.RecordHeader{h}
		}
	}
	return answer
}
