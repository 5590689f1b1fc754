// The table of queues on the first page.

import { queueLink } from "./address.js";
import { listed } from "./concerns.js";
import { html } from "./dom.js";
import * as format from "./format.js";
import { collectionOf, Listing } from "./listing.js";
import { live, states } from "./live.js";
import { badge, card, pauseButton, plot } from "./parts.js";

const ownTitles = { replies: "Replies", inlet: "Addressed by the sender" };

function route({ pipes }) {
  const systems = (end) => [...new Set(pipes.map((pipe) => pipe[end] || "any"))].join(", ");
  return pipes.length === 0 ? "" : `${systems("from")} → ${systems("to")}`;
}

const figure = (text, { quiet, warns }) => html("span", { class: warns ? "warn" : quiet && "faint" }, text);

const counted = (title, field, warns = () => false) => ({
  title, class: "number", order: (queue) => -queue[field].n,
  cell: (queue) => figure(format.atLeast(queue[field]), { quiet: !queue[field].n, warns: warns(queue) }),
});

const columns = [
  { title: "Queue", order: () => 0, cell: ({ name, own, pipes }) => html("a", { href: queueLink(name), title: name }, own ? ownTitles[pipes[0].role] : name) },
  { title: "Route", class: "faint route", plain: true, cell: route },
  { title: "State", class: "state", plain: true, order: (queue) => states.indexOf(queue.state), cell: (queue) => badge(queue.state) },
  {
    title: "Rate", class: "number", order: (queue) => -queue.rate,
    cell: (queue) => html("span", { class: "rate" }, plot(queue.rates, "spark"), figure(format.rate(queue.rate), { quiet: !queue.rate })),
  },
  counted("Backlog", "backlog"),
  { title: "Oldest", class: "number", order: (queue) => -queue.oldest, cell: (queue) => figure(format.age(queue), { quiet: queue.oldest < 1 }) },
  counted("At home", "atHome", (queue) => queue.unread.length > 0),
  counted("Consumers", "consumers", (queue) => queue.unread.length > 0),
  counted("Dead", "deadLetters", (queue) => queue.deadLetters.n > 0),
  { class: "number action", cell: pauseButton },
];

const listing = new Listing("queues", columns, [
  { name: "collection", any: "All collections", values: ({ name, own }) => (own ? [] : [collectionOf(name)]) },
  { name: "system", any: "All systems", values: ({ pipes }) => pipes.flatMap((pipe) => [pipe.from, pipe.to]) },
  { name: "state", any: "All states", values: ({ state }) => [state], order: states },
]);

export function table() {
  const queues = live.queues.filter(listed);
  return card("Queues", listing.controls(queues), listing.table(queues, "The catalog has no queues."));
}
