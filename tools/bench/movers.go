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
func (r *rig) catalog(httpAddr, settings string, lanes ...lane) string {
	var systems, queues strings.Builder
	names := map[broker]string{}
	system := func(b broker) string {
		if names[b] == "" {
			names[b] = fmt.Sprint("system", len(names))
			fmt.Fprintf(&systems, "  %s: %s\n", names[b], b.settings())
		}
		return names[b]
	}
	for _, l := range lanes {
		fmt.Fprintf(&queues, "  %s: {home: %s, foreign_in: [%s], addresses: {%[3]s: %s}, %s}\n",
			l.destination, system(l.to), system(l.from), l.from.address(l.source), settings)
	}
	return fmt.Sprintf("version: 1\nname: %sqbridge\nhttp: %s\nsystems:\n%squeues:\n%s%s", r.prefix, httpAddr, &systems, &queues, fiveRules)
}

// bridgeProcess is "qbridge run".
type bridgeProcess struct {
	*process
	httpAddr, file string
}

func (r *rig) startBridge(settings string, lanes ...lane) *bridgeProcess {
	b := &bridgeProcess{httpAddr: testbroker.FreeAddr(r)}
	b.file = r.writeFile(r.catalog(b.httpAddr, settings, lanes...))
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
	b.rig.must(os.WriteFile(b.file, []byte(b.rig.catalog(b.httpAddr, "", lanes...)), 0o600))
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
