// The migration away from one system: how far it has come, for each collection and queue.

import { change, link, parameter, queueLink } from "./address.js";
import { unlocked } from "./api.js";
import { verdict } from "./concerns.js";
import { submit } from "./dialogs.js";
import { html } from "./dom.js";
import * as format from "./format.js";
import { byName, cells, collectionOf, Listing, select } from "./listing.js";
import { live } from "./live.js";
import { badge, card, empty, meter, moodOf, pending } from "./parts.js";
import { Resource } from "./resource.js";
import { canGo, quietFor, retirement } from "./retirement.js";

/** From the most in need of attention to the least. */
const stages = ["unknown", "draining", "in use", "not moved", "drained"];

/** As a queue passes through them, the last first. */
const barOrder = ["drained", "in use", "draining", "unknown", "not moved"];

const isProved = ({ verdict }) => verdict?.verdict === "ok" && !verdict.outdated;
const hasMoved = (queue) => queue.state !== "not moved";
const two = (first, second) => [html("div", {}, first), second && html("small", { title: typeof second === "string" && second }, second)];
const faint = (text) => html("span", { class: "faint" }, text);

/** Adds up some queues. Their time left is known only if that of each draining one is. */
function sum(queues) {
  const byStage = Map.groupBy(queues, (queue) => queue.state), draining = (byStage.get("draining") ?? []).map((queue) => queue.stand_in);
  return {
    all: queues.length,
    moved: queues.filter(hasMoved).length,
    proved: queues.filter((queue) => hasMoved(queue) && isProved(queue)).length,
    failed: queues.filter((queue) => queue.verdict?.verdict === "failed").length,
    count: (stage) => byStage.get(stage)?.length ?? 0,
    backlog: draining.reduce((n, old) => n + old.backlog, 0),
    secondsLeft: draining.every((old) => old.seconds_left) && Math.max(0, ...draining.map((old) => old.seconds_left)),
  };
}

const bar = (total) => meter(barOrder.map((stage) => [moodOf(stage), total.count(stage)]), total.all);
const timeLeft = (seconds) => `about ${format.duration(Math.max(seconds, 1))} left`;
const toDrain = ({ backlog, secondsLeft }) => backlog > 0 && `${format.plural(backlog, "message")} to drain${secondsLeft ? `, ${timeLeft(secondsLeft)}` : ""}`;

export function migrationPage() {
  const resource = new Resource({ follow: true });
  let report, rows, wasUnlocked = unlocked();
  const ago = (time) => `${format.between(time, report.time)} ago`;

  function state({ state, stand_in: old }) {
    if (state !== "draining") return badge(state);
    const pace = old.pipe !== "running" ? `its pipe is ${old.pipe}` : old.seconds_left ? timeLeft(old.seconds_left) : "time left not known";
    return [html("div", { class: "drain" }, badge(state), meter([["paused", old.drained]], 1), format.share(old.drained)), html("small", { title: old.reason }, pace)];
  }

  function oldSide({ state, consumers, stand_in: old }) {
    const readers = (n) => (n == null ? "consumers not known" : n === 0 ? "no consumer" : format.plural(n, "consumer"));
    if (state === "not moved") return two("its home", readers(consumers));
    if (!old) return faint("no stand-in");
    const producers =
      old.backlog == null ? faint("cannot be counted")
      : state === "draining" ? `${format.count(old.backlog)} waiting`
      : old.only_backlog ? "nothing since the move"
      : old.last_message && (state === "in use" || !old.quiet_since) ? `last message ${ago(old.last_message)}`
      : old.quiet_since ? `quiet for ${format.between(old.quiet_since, report.time)}`
      : faint("producers not known");
    return two(producers, html("span", { class: old.consumers > 0 && "warn" }, readers(old.consumers)));
  }

  function home(queue) {
    const idle = hasMoved(queue) && queue.at_home > 0 && queue.consumers === 0;
    return two(queue.home, idle ? html("span", { class: "warn" }, `${format.count(queue.at_home)} unread, no consumer`) : queue.moved_at && `moved ${ago(queue.moved_at)}`);
  }

  function proof({ verdict }) {
    if (!verdict) return faint("not verified");
    const mood = { ok: verdict.outdated ? "standby" : "running", failed: "failed" }[verdict.verdict] ?? "waiting"; // time disproves no failure
    return two([html("span", { class: `badge ${mood}` }, verdict.outdated ? `was ${verdict.verdict}` : verdict.verdict), faint(ago(verdict.at))],
      format.line([verdict.outdated, ...(verdict.reasons ?? [])].filter(Boolean).join("; ")));
  }

  function waitsFor({ name, state, dead_letters: dead, stand_in: old }) {
    const quiet = old?.last_message && state !== "draining" && report.quiet_for_seconds - (Date.parse(report.time) - Date.parse(old.last_message)) / 1000;
    const needs = [
      state === "not moved" && "its move", state === "draining" && "its backlog", state === "unknown" && old && "a count",
      old?.consumers > 0 && "its consumers", quiet > 0 && `${format.duration(quiet)} of quiet`, dead > 0 && format.plural(dead, "dead letter"),
    ].filter(Boolean);
    const { check } = report.retirement, found = !check?.outdated && check?.needs?.find((need) => need.queue === name);
    if (needs.length > 0) return needs.join(", ");
    return found ? html("small", { title: found.problem }, format.line(found.problem)) : faint(report.retirement.can_go === "yes" ? "nothing" : "nothing known");
  }

  const listing = new Listing("moves", [
    { title: "Queue", order: () => 0, cell: ({ name }) => html("a", { href: queueLink(name) }, name) },
    { title: "Home", cell: home },
    { title: "State", class: "state", plain: true, order: (queue) => stages.indexOf(queue.state), cell: state },
    { title: "On the old side", cell: oldSide },
    { title: "Verify", order: (queue) => (isProved(queue) ? 2 : queue.verdict ? 0 : 1), cell: proof },
    { title: "Retire waits for", cell: waitsFor },
  ], [
    { name: "collection", any: "All collections", values: ({ name }) => [collectionOf(name)] },
    { name: "system", any: "All homes", values: ({ home }) => [home] },
    { name: "state", any: "All states", values: ({ state }) => [state], order: barOrder.toReversed() },
  ]);

  function collections() {
    const all = [...Map.groupBy(rows, ({ name }) => collectionOf(name))].sort(([a], [b]) => !a - !b || byName(a, b));
    const number = (title, count, mood) => ({ title, class: "number", cell: (c) => html("span", { class: count(c) > 0 ? mood : "faint" }, format.count(count(c))) });
    const columns = [
      { title: "Collection", cell: ({ name }) => (name ? html("button", { class: "text", onclick: () => change({ collection: name }) }, name) : faint("in none")) },
      { title: "Moved", class: "progress", plain: true, cell: (c) => html("div", { class: "drain" }, bar(c), `${format.count(c.moved)} of ${format.count(c.all)}`) },
      { title: "To drain", class: "number", cell: (c) => (c.backlog > 0 ? two(format.count(c.backlog), c.secondsLeft && timeLeft(c.secondsLeft)) : faint(c.count("unknown") > 0 ? "not known" : "0")) },
      number("Still in use", (c) => c.count("in use"), "warn"), number("Verified", (c) => c.proved), number("Failed", (c) => c.failed, "bad"),
    ];
    return all.some(([name]) => name) && card("Collections", false, html("div", { class: "scrolls tall" }, html("table", { id: "collections" },
      html("thead", {}, html("tr", {}, columns.map((column) => html("th", { class: column.class }, column.title)))),
      html("tbody", {}, all.map(([name, queues]) => html("tr", { "data-key": name }, cells(columns, { name, ...sum(queues) })))))));
  }

  function verifyButton() {
    const queues = listing.filter(rows).filter(hasMoved).map(({ name }) => name), { running, done, queues: all } = report.verify ?? {};
    const onclick = async () => !running && queues.length > 0 && (await submit("migration/verify", { queues })) && resource.load();
    return html("button", { id: "verify", onclick, "aria-disabled": (running || queues.length === 0) && "true", title: "Runs verify on the moved queues that match the filters" },
      running ? `Verifying: ${format.count(done)} of ${format.count(all)}` : `Verify ${format.plural(queues.length, "queue")}`);
  }

  function answers(total) {
    const answer = (id, question, mood, sentence, ...detail) =>
      html("div", { id, class: "answer" }, html("span", { class: "faint" }, question), html("strong", { class: `verdict ${mood}` }, sentence), detail);
    const legend = barOrder.filter(total.count).map((stage) => html("span", { class: `badge ${moodOf(stage)}` }, `${format.count(total.count(stage))} ${stage}`));
    const [mood, sentence, remark] = canGo(report, live.error ?? resource.error);
    return html("section", { class: "card answers", "data-key": "answers" },
      answer("flowing", "Is everything flowing?", ...verdict(), html("small", {}, html("a", { href: "#/" }, "See the queues"))),
      answer("how-far", "How far has it come?", total.count("drained") === total.all ? "running" : total.moved > 0 ? "paused" : "standby",
        total.all > 0 ? `${format.count(total.moved)} of ${format.plural(total.all, "queue")} moved` : "No queue is there",
        bar(total), html("small", { class: "badges" }, legend), html("small", {}, toDrain(total))),
      answer("can-go", `Can ${report.from} go?`, mood, sentence, html("small", {}, remark)));
  }

  return () => {
    if (wasUnlocked !== (wasUnlocked = unlocked())) resource.load(); // the token brings reasons
    const { value } = resource.at(link("migration", { from: parameter("from") || report?.from, quiet_for: quietFor() }));
    if (!value) return html("section", { class: "card" }, pending(resource), resource.error?.status < 500 && empty(html("a", { href: "#/migration" }, "Start over")));
    if (value !== report) [report, rows] = [value, value.queues.map((queue) => ({ name: queue.queue, ...queue }))];
    if (!report.from) return empty("The configuration has no systems.");
    const trouble = report.error ?? report.verify?.error;
    return [
      html("div", { class: "title" }, html("h1", {}, "Leaving"), select("from", "The system to leave", report.systems, report.from, { system: "" })),
      trouble && html("p", { class: "alarm" }, format.line(trouble)),
      answers(sum(rows)),
      retirement(report, resource),
      collections(),
      card("Queues", [verifyButton(), listing.controls(rows)], listing.table(rows, `No queue is on ${report.from}, or has left it.`)),
    ];
  };
}
