// The table of queues. It draws one page of them, so its cost does not grow with the catalog.

import { html, redraw } from "./dom.js";
import * as format from "./format.js";
import { live, states } from "./live.js";
import { badge, card, empty, pauseButton, plot, queueLink } from "./parts.js";

const pageSize = 50;
const byName = new Intl.Collator(undefined, { numeric: true }).compare;

const columns = [
  { title: "Queue", order: () => 0 },
  { title: "Route" },
  { title: "State", order: (queue) => states.indexOf(queue.state) },
  { title: "Rate", order: (queue) => -queue.rate, numeric: true },
  { title: "Backlog", order: (queue) => -queue.backlog, numeric: true },
  { title: "Oldest", order: (queue) => -queue.oldest, numeric: true },
  { title: "Parked", order: (queue) => -queue.parked, numeric: true },
];

const ownTitles = { replies: "Replies", inlet: "Addressed by the sender" };

const view = { search: "", column: columns[2], page: 0 };

function change(changes) {
  Object.assign(view, { page: 0 }, changes);
  redraw();
}

/** The bridge's own queues show only once they have something to tell. */
export const listed = (queue) => !queue.own || queue.state === "waiting" || queue.pipes.some((pipe) => pipe.taken > 0);

function route({ pipes }) {
  const systems = (end) => [...new Set(pipes.map((pipe) => pipe[end] || "any"))].join(", ");
  return pipes.length === 0 ? "" : `${systems("from")} → ${systems("to")}`;
}

export function table() {
  const words = view.search.toLowerCase().split(/\s+/);
  const { order } = view.column;
  const found = live.queues
    .filter((queue) => {
      const text = `${queue.name} ${route(queue)} ${queue.state}`.toLowerCase();
      return listed(queue) && words.every((word) => text.includes(word));
    })
    .sort((a, b) => order(a) - order(b) || a.own - b.own || byName(a.name, b.name));
  view.page = Math.max(0, Math.min(view.page, Math.ceil(found.length / pageSize) - 1));
  const shown = found.slice(view.page * pageSize, (view.page + 1) * pageSize);

  const search = html("input", {
    id: "search", type: "search", value: view.search, "aria-label": "Search queues", "aria-keyshortcuts": "/",
    placeholder: "Search by name, system or state", oninput: (event) => change({ search: event.target.value }),
  });
  return card("Queues", [pager(found.length, shown.length), search],
    found.length === 0
      ? empty(view.search ? "No queue matches." : "The catalog has no queues.")
      : html("div", { class: "scrolls" }, html("table", { id: "queues" },
        html("thead", {}, html("tr", {}, columns.map(heading), html("td", {}))),
        html("tbody", {}, shown.map(row)))));
}

function heading(column) {
  const { title, order, numeric } = column;
  return html("th", { class: numeric && "number", "aria-sort": column === view.column && (numeric ? "descending" : "ascending") },
    order ? html("button", { onclick: () => change({ column }) }, title) : title);
}

function row(queue) {
  const number = (text, quiet) => html("td", { class: quiet ? "number faint" : "number" }, text);
  return html("tr", { "data-key": queue.name, class: queue.own && "own" },
    html("th", { scope: "row" }, html("a", { href: queueLink(queue.name), title: queue.name },
      queue.own ? ownTitles[queue.pipes[0].role] : queue.name)),
    html("td", { class: "faint" }, route(queue)),
    html("td", {}, badge(queue.state)),
    number(html("span", { class: "rate" }, plot(queue.rates, "spark"), html("span", {}, format.rate(queue.rate))), !queue.rate),
    number(format.count(queue.backlog), !queue.backlog),
    number(format.age(queue), queue.oldest < 1),
    number(format.count(queue.parked), !queue.parked),
    html("td", { class: "number" }, pauseButton(queue)));
}

function pager(total, shown) {
  const first = view.page * pageSize;
  const turn = (label, by, possible) =>
    html("button", { "aria-disabled": !possible && "true", onclick: () => possible && change({ page: view.page + by }) }, label);
  return html("div", { class: "pager" },
    total > pageSize
      ? [`${format.count(first + 1)}–${format.count(first + shown)} of ${format.count(total)}`,
        turn("Previous", -1, first > 0), turn("Next", 1, first + shown < total)]
      : format.count(total));
}
