// One queue or topic: its traffic, its pipes, its addresses and its rules.

import { Resource, unlocked } from "./api.js";
import { html } from "./dom.js";
import * as format from "./format.js";
import { flowOf, live } from "./live.js";
import { badge, card, empty, facts, figures, kindOf, locked, obstacles, pauseButton, pending, plot, plotSpan } from "./parts.js";

export function queuePage(parameters) {
  const name = parameters.get("name");
  let detail;
  return () => {
    const queue = live.queues.find((queue) => queue.name === name);
    if (!queue) return empty(`The bridge has no queue named “${format.line(name ?? "")}”.`);
    detail = unlocked() && !queue.own && (detail || new Resource(`queues/${encodeURIComponent(name)}`));
    return [
      html("div", { class: "title" }, html("h1", {}, name), badge(queue.state), html("span", { class: "push" }, pauseButton(queue))),
      obstacles(queue.pipes),
      html("section", { class: "card", "aria-label": "Traffic" }, figures(queue, !queue.own && name), chart(queue.rates)),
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
  Taken: "taken", Delivered: "delivered", Parked: "parked", Expired: "expired", Duplicates: "duplicates", Discarded: "discarded",
  "In flight": "in_flight", Backlog: "backlog",
};

function pipes(all) {
  const counts = { ...allCounts };
  if (!all.some((pipe) => pipe.discarded > 0)) delete counts.Discarded;
  const number = (tag, text) => html(tag, { class: "number" }, text);
  return html("div", { class: "scrolls" }, html("table", { id: "pipes" },
    html("thead", {}, html("tr", {},
      ["Route", "State", "Guarantee"].map((title) => html("th", {}, title)), ["Rate", ...Object.keys(counts)].map((title) => number("th", title)))),
    html("tbody", {}, all.map((pipe) => html("tr", {},
      html("th", { scope: "row" }, `${pipe.from} → ${pipe.to || "any"}`),
      html("td", {}, badge(pipe.state), pipe.state === "standby" && pipe.reason && html("small", {}, ` ${format.line(pipe.reason)}`)),
      html("td", {}, pipe.guarantee),
      number("td", format.rate(flowOf([pipe]).rate)),
      Object.values(counts).map((field) => number("td", format.count(pipe[field]))))))));
}

function addresses({ home, foreign_in: foreignIn, addresses, delivery, type, label }) {
  const role = (system) => (!home ? "topic" : system === home ? "home" : "stand-in");
  return facts([
    ...(home ? [home, ...foreignIn] : Object.keys(addresses)).map((system) =>
      [system, [html("code", {}, addresses[system]), html("small", {}, `${role(system)} on ${kindOf(system)}`)]]),
    ["Delivery", [delivery, html("small", {}, "as asked; each pipe shows what holds")]],
    ["Type", type],
    ["Label", label],
  ]);
}

const rules = ({ rules }) =>
  rules.length === 0
    ? empty("It has no rules: messages cross as they are.")
    : html("ol", { class: "rules" }, rules.map((rule) => html("li", {}, html("code", {}, format.line(rule)))));
