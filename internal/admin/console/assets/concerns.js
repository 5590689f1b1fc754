// What stands in the way of messages, and the sentence that sums it up.

import { deadLink, exchangeLink, queueLink } from "./address.js";
import { html } from "./dom.js";
import * as format from "./format.js";
import { live } from "./live.js";

const mostShown = 5;

/** The bridge's own queues show only once they have something to tell. */
export const listed = (queue) =>
  !queue.own || queue.state === "waiting" || queue.backlog.n > 0 || queue.deadLetters.n > 0 || queue.pipes.some((pipe) => pipe.taken > 0);

const systemsWith = (has) => Object.keys(live.bridge.health).filter((name) => has(live.bridge.health[name]));
const fullSpools = () => systemsWith((system) => system.spool?.full);
const brokenExchanges = () => (live.bridge.exchanges ?? []).filter(({ routing, system }) => !routing && !live.bridge.health[system]?.unreachable);

/** Sums the bridge up, as a mood and a sentence. */
export function verdict() {
  if (live.error) return ["failed", "No word from the bridge"];
  if (!live.bridge.ready) return ["paused", "The bridge is starting or stopping"];
  const queues = live.queues.filter(listed), { rate, backlog, unread, deadLetters } = live.whole;
  const named = (state, doing = state) => {
    const all = queues.filter((queue) => queue.state === state);
    const n = all.filter((queue) => !queue.own).length;
    return n > 0 ? `${format.are(n, "queue")} ${doing}` : all.length > 0 && `The bridge's own queues are ${doing}`;
  };
  const [full] = fullSpools(), [down] = systemsWith((system) => system.unreachable), [exchange] = brokenExchanges();
  if (full) return ["failed", `The spool of ${full} is full`];
  const trouble = named("waiting") || (down && `${down} does not answer`) || named("stalled") || named("parking", "parking every message") ||
    (exchange && `Exchange ${exchange.exchange} may not route`);
  if (trouble) return ["waiting", trouble];
  if (named("paused")) return ["paused", named("paused")];
  if (!queues.some((queue) => queue.state === "running")) return ["standby", named("standby") ? "Standing by" : "Nothing to bridge"];
  const flow = rate > 0 ? "Messages are flowing" : "Running";
  if (unread.length > 0) return ["waiting", `${flow}, but ${format.have(unread.length, "queue")} no consumer`];
  if (deadLetters.n > 0) return ["waiting", `${flow}, with ${format.plural(deadLetters.n, "dead letter")}`];
  const elsewhere = queues.filter((queue) => !queue.own && queue.state === "standby").length;
  if (elsewhere > 0) return ["standby", `${flow} here, and ${format.are(elsewhere, "queue")} on another instance`];
  const quiet = rate === 0 && backlog.n === 0 && backlog.unknown === 0 && !live.bridge.pipes.some((pipe) => pipe.stirred);
  return ["running", quiet ? "Running, and all quiet" : flow];
}

const concern = (subject, fact, cause, remedy) =>
  html("li", {}, html("div", {}, subject, fact), cause && html("code", {}, format.line(cause)), remedy && html("div", {}, html("b", {}, "To fix it: "), remedy));

const anchor = (href, name) => html("a", { href }, name);
const andMore = (others, noun) => others.length > 0 && ` and ${format.plural(others.length, `more ${noun}`)}`;

/** Pipes that share a remedy are one entry. */
function waiting(pipes) {
  const groups = Map.groupBy(pipes.filter((pipe) => pipe.state === "waiting"), (pipe) => pipe.advice ?? pipe.reason);
  return [...groups.values()].map((group) => {
    const [pipe, ...others] = group.sort((a, b) => !a.to - !b.to || Date.parse(a.since) - Date.parse(b.since));
    const since = html("span", { class: "faint" }, ` · for ${format.between(pipe.since, live.bridge.time)}`);
    return concern(anchor(queueLink(pipe.queue), pipe.queue), [andMore(others, "pipe"), since], pipe.reason, pipe.advice);
  });
}

function stalled(queues) {
  const [queue, ...others] = queues.filter((queue) => queue.state === "stalled");
  const [partition, ...more] = queue?.pipes.flatMap((pipe) => pipe.stalled_partitions ?? []) ?? [];
  const where = partition === undefined ? "" : ` in partition ${partition}${more.length > 0 ? ` and ${more.length} more` : ""}`;
  return queue && concern(anchor(queueLink(queue.name), queue.name), [andMore(others, "queue"), `: messages wait${where}, and none has moved for a minute or more`], "",
    "look at the source for an open transaction, or a consumer that holds them");
}

function parking(queues) {
  const [queue, ...others] = queues.filter((queue) => queue.state === "parking");
  return queue && concern(anchor(queueLink(queue.name), queue.name), [andMore(others, "queue"), ": the latest messages were parked, and none was delivered"], "",
    ["see ", anchor(deadLink(others.length > 0 ? "" : queue.name), "the reasons"), ", mend the rule or the limit, and replay them"]);
}

function unread(queues) {
  const [pipe, ...others] = queues.flatMap((queue) => queue.unread).sort((a, b) => b.at_home - a.at_home);
  return pipe && concern(anchor(queueLink(pipe.queue), pipe.queue),
    [` has ${format.plural(pipe.at_home, "unread message")} on ${pipe.to}, and no consumer there`, others.length > 0 && `. The same goes for ${format.plural(others.length, "more queue")}`]);
}

/** Lists what concerns the queues, and with whole, also what concerns no one queue. */
export function concerns(queues, whole = false) {
  const pipes = queues.flatMap((queue) => queue.pipes);
  const all = [
    fullSpools().filter((name) => whole || pipes.some((pipe) => pipe.from === name)).map((name) =>
      concern(html("b", {}, `The spool of ${name}`), " is full, so publishers are refused", "", "let its pipes run, or give it more room")),
    waiting(pipes),
    stalled(queues),
    parking(queues),
    whole && brokenExchanges().map(({ exchange, system, reason }) =>
      concern(anchor(exchangeLink(exchange), exchange), ` may not route on ${system} as the configuration says`, reason)),
    unread(queues),
  ].flat().filter(Boolean);
  return all.length > 0 && html("ul", { class: "obstacles", "data-key": "obstacles" },
    all.slice(0, mostShown), all.length > mostShown && html("li", {}, `And ${format.plural(all.length - mostShown, "other cause")}.`));
}
