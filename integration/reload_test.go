package integration

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
)

const (
	refundsToFar = "  refunds: {home: far, foreign_in: [near]}\n"
	reloaded     = "configuration reloaded"
	notReloaded  = "configuration not reloaded"
)

func (p *process) awaitQueue(queue string, present bool) {
	p.site.t.Helper()
	p.await(func() error {
		if slices.ContainsFunc(p.site.pipes(), func(pipe pipeStatus) bool { return pipe.Queue == queue }) != present {
			return fmt.Errorf("the bridge has %s: %t", queue, !present)
		}
		return nil
	})
}

func TestReloadUnderLoadLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, ordersToFar)
	bridge := s.provisionAndStart()
	const rounds, each = 4, 500
	for round := range rounds {
		sendNATSNumbers(t, s.near, "orders", round*each+1, (round+1)*each)
		before := strings.Count(bridge.log(), reloaded)
		s.reconfigure(fmt.Sprintf("queues:\n  orders: {home: far, foreign_in: [near], window: %d}\n", round+2))
		bridge.signal(syscall.SIGHUP)
		bridge.awaitLog(reloaded, before+1)
	}
	wantNumbers(t, storedNumbers(t, s.far, "orders", rounds*each), 1, rounds*each)
	bridge.stop()
}

func TestSIGHUPReloadsAnUnchangedFile(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, ordersToFar)
	bridge := s.provisionAndStart()
	bridge.signal(syscall.SIGHUP)
	bridge.awaitLog(reloaded, 1)
	bridge.stop()
}

func TestBadFileIsReportedAndTheOldOneKept(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, ordersToFar)
	bridge := s.provisionAndStart()

	s.reconfigure("queues:\n  orders: {home: farr, foreign_in: [near]}\n")
	bridge.awaitLog(notReloaded, 1)
	bridge.awaitLog("qbridge.yaml:2:", 1)
	sendNATSNumbers(t, s.near, "orders", 1, 3)
	wantNumbers(t, storedNumbers(t, s.far, "orders", 3), 1, 3)
	s.run("status").want(0, "running", "The last reload failed", "farr")

	noError(t, os.Remove(s.path("qbridge.yaml")))
	bridge.awaitLog(notReloaded, 2)
	s.awaitRunning()

	s.reconfigure(ordersToFar + refundsToFar)
	bridge.awaitQueue("refunds", true)
	bridge.stop()
}

// Kubernetes writes a new directory, and then swaps the link "..data" through which the file's own link leads.
func TestConfigMapSwapReloads(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, ordersToFar)
	first := s.readFile("qbridge.yaml")
	publish := func(dir, text string) {
		s.writeFile(dir+"/qbridge.yaml", text)
		noError(t, os.Symlink(dir, s.path("..data_tmp")))
		noError(t, os.Rename(s.path("..data_tmp"), s.path("..data")))
	}
	publish("..1", first)
	noError(t, os.Remove(s.path("qbridge.yaml")))
	noError(t, os.Symlink("..data/qbridge.yaml", s.path("qbridge.yaml")))
	bridge := s.provisionAndStart()

	publish("..2", strings.Replace(first, "orders", "offers", 1))
	bridge.awaitQueue("offers", true)
	bridge.awaitQueue("orders", false)
}

func TestIncludedFilesReload(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, ordersToFar)
	bridge := s.provisionAndStart()
	sendNATSNumbers(t, s.near, "orders", 1, 3)
	s.awaitSettled("orders", 3, 0)

	// The bridge has never read this file with success, and must still notice when it is mended.
	s.writeFile("teams/a.yaml", "queues:\n  refunds: {home: nowhere}\n")
	s.reconfigure("include: [teams/*.yaml]\n" + ordersToFar)
	bridge.awaitLog(notReloaded, 1)
	s.writeFile("teams/a.yaml", "queues:\n"+refundsToFar)
	bridge.awaitQueue("refunds", true)

	s.writeFile("teams/b.yaml", "queues:\n  offers: {home: far, foreign_in: [near]}\n")
	bridge.awaitQueue("offers", true)
	noError(t, os.Remove(s.path("teams/a.yaml")))
	bridge.awaitQueue("refunds", false)

	if orders := s.awaitState("orders", "running", ""); orders.Delivered != 3 {
		t.Errorf("the unchanged pipe has lost its count: %+v", orders)
	}
}

func TestReloadSaysWhatNeedsARestart(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, ordersToFar)
	bridge := s.provisionAndStart()
	s.reconfigure("instance: other\n" + ordersToFar + refundsToFar)
	bridge.awaitQueue("refunds", true)
	bridge.awaitLog("settings=[instance]", 1)
}
