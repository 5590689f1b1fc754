// One queue or topic: its traffic, its pipes, its addresses and its rules.

import { exchangeLink, parameter } from "./address.js";
import { unlocked } from "./api.js";
import { concerns } from "./concerns.js";
import { html } from "./dom.js";
import * as format from "./format.js";
import { flowOf, live } from "./live.js";
import { badge, card, empty, facts, figures, kindOf, locked, pauseButton, pending, plot, plotSpan } from "./parts.js";
import { Resource } from "./resource.js";

export function queuePage() {
  const name = parameter("name"), resource = new Resource({ follow: true });
  return () => {
    const queue = live.queues.find((queue) => queue.name === name);
    if (!queue) return empty(`The bridge has no queue named “${format.line(name)}”.`);
    const detail = unlocked() && !queue.own && resource.at(`queues/${encodeURIComponent(name)}`);
    return [
      html("div", { class: "title" }, html("h1", {}, name), badge(queue.state), html("span", { class: "push" }, pauseButton(queue))),
      concerns([queue]),
      html("section", { class: "card", "aria-label": "Traffic" }, figures(queue, name), chart(queue.rates)),
      card("Pipes", false, queue.pipes.length > 0 ? pipes(queue.pipes) : empty("It is foreign in no system, so it has no pipe of its own.")),
      !queue.own && html("div", { class: "pair" }, card("Addresses", false, guarded(detail, "Addresses", addresses)), card("Rules", false, guarded(detail, "Rules", rules))),
    ];
  };
}

const guarded = (detail, what, draw) => (!detail ? locked(what) : detail.value ? draw(detail.value) : pending(detail));

function chart(rates) {
  return html("div", { class: "chart" },
    html("small", {}, `Delivered, peaking at ${format.rate(Math.max(0, ...rates))}`),
    plot(rates, "large"),
    html("small", { class: "axis" }, html("span", {}, `${format.duration(plotSpan())} ago`), html("span", {}, "now")));
}

const allCounts = {
  Taken: "taken", Delivered: "delivered", Parked: "parked", Expired: "expired", Duplicates: "duplicates", Dropped: "dropped",
  Discarded: "discarded", Returned: "returned", "In flight": "in_flight", Backlog: "backlog",
};
const rareCounts = ["Dropped", "Discarded", "Returned"];

function pipes(all) {
  const counts = { ...allCounts };
  for (const title of rareCounts) if (!all.some((pipe) => pipe[counts[title]] > 0)) delete counts[title];
  const number = (tag, text, title) => html(tag, { class: "number", "data-title": title }, text);
  return html("div", { class: "scrolls" }, html("table", { id: "pipes" },
    html("thead", {}, html("tr", {},
      ["Route", "State", "Guarantee"].map((title) => html("th", {}, title)), ["Rate", ...Object.keys(counts)].map((title) => number("th", title)))),
    html("tbody", {}, all.map((pipe) => html("tr", {},
      html("th", { scope: "row" }, `${pipe.from} → ${pipe.to || "any"}`),
      html("td", {}, badge(pipe.state), pipe.state === "standby" && pipe.reason && html("small", {}, ` ${format.line(pipe.reason)}`)),
      html("td", { "data-title": "Guarantee" }, pipe.guarantee),
      number("td", format.rate(flowOf([pipe]).rate), "Rate"),
      Object.entries(counts).map(([title, field]) => number("td", format.count(pipe[field]), title)))))));
}

function addresses({ home, foreign_in: foreignIn, addresses, bindings = [], delivery, type, label }) {
  const role = (system) => (!home ? "topic" : system === home ? "home" : "stand-in");
  return facts([
    ...(home ? [home, ...foreignIn] : Object.keys(addresses)).map((system) =>
      [system, [html("code", {}, addresses[system]), html("small", {}, `${role(system)} on ${kindOf(system)}`)]]),
    ...bindings.map(({ exchange, keys }) =>
      ["Bound to", [html("a", { href: exchangeLink(exchange) }, exchange), html("small", {}, keys ? format.line(keys.join(", ")) : "every event")]]),
    ["Delivery", [delivery, html("small", {}, "as asked; each pipe shows what holds")]],
    ["Type", type],
    ["Label", label],
  ]);
}

const rules = ({ rules }) =>
  rules.length === 0
    ? empty("It has no rules: messages cross as they are.")
    : html("ol", { class: "rules" }, rules.map((rule) => html("li", {}, html("code", {}, format.line(rule)))));
