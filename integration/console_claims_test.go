package integration

import (
	"fmt"
	"testing"
)

// alter passes each answer of a route of the API through some JavaScript, for states that take a bridge minutes to reach.
func (b *browser) alter(route, change string) {
	b.t.Helper()
	b.awaitTrue(fmt.Sprintf(`(window.realFetch ??= fetch, window.fetch = async (url, options) => {
		const response = await realFetch(url, options);
		if (!url.startsWith("api/v1/" + %q)) return response;
		const answer = await response.json(), pipe = answer.pipes?.find(pipe => pipe.queue === "refunds");
		%s;
		return Response.json(answer);
	})`, route, change))
}

func TestTheConsoleClaimsNoMoreThanItKnows(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, ordersToFar+"  refunds: {home: far, foreign_in: [near]}\n")
	s.provisionAndStart()
	tab := s.console("#/")
	run := func(name string, test func(*browser)) {
		t.Run(name, func(t *testing.T) { test(&browser{t, tab.ctx}) })
	}
	run("a hidden tab", func(b *browser) {
		const hide = `(Object.defineProperty(document, "hidden", {value: %t, configurable: true}), document.dispatchEvent(new Event("visibilitychange")))`
		b.awaitTrue(`document.title.includes("all quiet")`)
		b.awaitTrue(fmt.Sprintf(hide, true))
		defer b.awaitTrue(fmt.Sprintf(hide, false))
		b.awaitTrue(`document.title === "qbridge"`)
	})
	run("a stalled pipe", func(b *browser) {
		b.alter("flows", `Object.assign(pipe, {stalled: true, backlog: 3, oldest_age_seconds: 200})`)
		b.awaitText("h1.waiting", "1 queue is stalled")
		b.awaitText(".obstacles", "refunds", "none has moved")
	})
	run("a stalled partition", func(b *browser) {
		b.alter("flows", `Object.assign(pipe, {stalled: true, stalled_partitions: [0], backlog: 3, oldest_age_seconds: 200})`)
		b.awaitText(".obstacles", "refunds", "messages wait in partition 0, and")
	})
	run("a queue on another instance", func(b *browser) {
		b.alter("flows", `pipe.state = "standby"`)
		b.awaitText("h1:not(.running)", "1 queue is on another instance")
	})
	run("dropped messages", func(b *browser) {
		b.alter("flows", `Object.assign(pipe, {taken: 9, dropped: 9})`)
		b.follow("#/queue?name=refunds")
		b.awaitText(`#pipes [data-title="Dropped"]`, "9")
	})
	run("an answer that is no longer renewed", func(b *browser) {
		b.alter("migration", `answer.queues = [], answer.retirement = {can_go: "yes", needs: [], check: {at: answer.time, count: 0}}`)
		b.follow("#/migration")
		b.awaitText("#can-go", "Yes")
		b.alter("migration", `throw new Error()`)
		b.awaitText("#can-go", "Not known")
	})
}

func TestALinkToADeadLetterOpensNoOther(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, rejectingQueues)
	s.provisionAndStart()
	sendNATSNumbers(t, s.near, "orders", 1, 51)
	s.awaitSettled("orders", 0, 51)
	oldest := s.deadLetters()[0].ID
	b := s.console("#/dead?id=" + oldest)
	b.awaitText(".letters", "is not on this page")
	b.awaitTrue(`!document.querySelector("#letter-actions")`)
	b.activate("#find")
	b.awaitText(".facts", oldest)
}
