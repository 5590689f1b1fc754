package main

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// mover starts to move a lane's messages. One that runs inside a broker has no process.
type mover func(lane) (p *process, stop func())

// fiveRules leave the usual headers as they are, so that arrivals can be checked.
const fiveRules = `mappings:
  five:
    - {copy: headers.tenant, to: label}
    - {set: headers.zone, value: eu}
    - {drop: "headers.debug-*"}
    - {set: priority, value: 9, when: 'headers.tier == "gold"'}
    - {set: headers.key, expr: 'lower(label) + "-" + id'}
`

// catalog is a configuration whose queues have no settings but the given ones, such as "window: 1".
func catalog(httpAddr, settings string, lanes ...lane) string {
	var systems, queues strings.Builder
	names := map[broker]string{}
	system := func(b broker) string {
		if names[b] == "" {
			names[b] = fmt.Sprint("system", len(names))
			fmt.Fprintf(&systems, "  %s: {kind: %s, url: %q}\n", names[b], b.kind(), b.url())
		}
		return names[b]
	}
	for _, l := range lanes {
		fmt.Fprintf(&queues, "  %s: {home: %s, foreign_in: [%s], addresses: {%[3]s: %s}, %s}\n",
			l.destination, system(l.to), system(l.from), l.source, settings)
	}
	return fmt.Sprintf("version: 1\nhttp: %s\nsystems:\n%squeues:\n%s%s", httpAddr, &systems, &queues, fiveRules)
}

// bridgeProcess is "qbridge run".
type bridgeProcess struct {
	*process
	httpAddr, file string
}

func (r *rig) startBridge(settings string, lanes ...lane) *bridgeProcess {
	b := &bridgeProcess{httpAddr: testbroker.FreeAddr(r)}
	b.file = r.writeFile(catalog(b.httpAddr, settings, lanes...))
	b.process = r.start([]string{"QBRIDGE_STATE_DIR="}, r.qbridge, "run", "-c", b.file)
	return b
}

func (b *bridgeProcess) awaitPipes() {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	testbroker.Eventually(b.rig, func() error {
		b.mustBeAlive()
		response, err := client.Get("http://" + b.httpAddr + "/readyz?pipes")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("/readyz?pipes says %s", response.Status)
		}
		return nil
	})
}

func (b *bridgeProcess) reload(lanes ...lane) {
	b.rig.must(os.WriteFile(b.file, []byte(catalog(b.httpAddr, "", lanes...)), 0o600))
	b.rig.must(b.cmd.Process.Signal(syscall.SIGHUP))
}

func (r *rig) bridge(settings string) mover {
	return func(l lane) (*process, func()) {
		b := r.startBridge(settings, l)
		return b.process, b.stop
	}
}

func (r *rig) bareRelay(l lane) (*process, func()) {
	p := r.start(nil, r.relay, l.from.url(), l.source, l.to.url(), l.destination)
	return p, p.stop
}

func (r *rig) shovel(l lane) (*process, func()) {
	path := "parameters/shovel/{vhost}/" + l.source
	r.rabbit.vhost.API(http.MethodPut, path, fmt.Sprintf(`{"value": {
		"src-protocol": "amqp091", "src-uri": %q, "src-queue": %q, "src-prefetch-count": 1024,
		"dest-protocol": "amqp091", "dest-uri": %q, "dest-queue": %q, "ack-mode": "on-confirm"}}`,
		l.from.url(), l.source, l.to.url(), l.destination), nil)
	return nil, func() { r.rabbit.vhost.API(http.MethodDelete, path, "", nil) }
}

// These are the best settings found for Bento. They carry the id and the usual headers, and nothing else.
const (
	bentoQuiet = `
http: {enabled: false}
metrics: {none: {}}
logger: {level: WARN}
shutdown_timeout: 1s`

	bentoToJetStream = `
input:
  amqp_0_9: {urls: [%q], queue: %s, prefetch_count: 1024}
output:
  nats_jetstream:
    urls: [%q]
    subject: %s
    max_in_flight: 64
    headers: {Message-Id: '${! @amqp_message_id }'}
    metadata: {include_prefixes: [tenant, region, tier, schema, trace]}`

	bentoToRabbitMQ = `
input:
  nats_jetstream: {urls: [%q], subject: %s, durable: bento, max_ack_pending: 1024}
output:
  amqp_0_9:
    urls: [%q]
    exchange: ""
    key: %s
    max_in_flight: 256
    persistent: true
    message_id: '${! metadata("Message-Id") }'
    metadata: {exclude_prefixes: [nats_, Message-Id]}`
)

func (r *rig) tunedBento(l lane) (*process, func()) {
	form := bentoToJetStream
	if l.from == r.nats {
		form = bentoToRabbitMQ
	}
	config := r.writeFile(fmt.Sprintf(form+bentoQuiet, l.from.url(), l.source, l.to.url(), l.destination))
	p := r.start([]string{"GOGC=400"}, r.bento, "-c", config)
	return p, p.stop
}
