// Pieces that several pages share.

import { deadLink } from "./address.js";
import { notify, requireToken, submit } from "./dialogs.js";
import { html, redraw, svg } from "./dom.js";
import * as format from "./format.js";
import { live, poll } from "./live.js";

const moods = { stalled: "waiting", parking: "waiting", "not moved": "standby", draining: "paused", "in use": "waiting", unknown: "failed", drained: "running" };

/** The class that gives a state its colour. */
export const moodOf = (state) => moods[state] ?? state;

export const badge = (state) => html("span", { class: `badge ${moodOf(state)}` }, state);

export const card = (title, tools, ...content) =>
  html("section", { class: "card", "data-key": title }, html("header", {}, html("h2", {}, title), tools), content);

export const empty = (...content) => html("p", { class: "empty" }, content);

export const locked = (what) =>
  empty(`${what} need the bridge's token. `, html("button", { onclick: () => requireToken() }, "Unlock"));

/** Draws a Resource that has not arrived. */
export const pending = ({ error }) => empty(error ? html("span", { class: "bad" }, format.line(error.message)) : "Loading…");

/** Takes pairs of a name and a value, and leaves out those with no value. */
export const facts = (pairs) =>
  html("dl", { class: "facts" }, pairs.filter(([, value]) => value).map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));

/** A bar of parts, each a mood and an amount. */
export function meter(parts, whole) {
  let x = 0;
  return svg("svg", { class: "meter", viewBox: "0 0 100 1", preserveAspectRatio: "none", "aria-hidden": "true" },
    parts.filter(([, amount]) => amount > 0).map(([mood, amount]) => {
      const width = (100 * amount) / whole;
      x += width;
      return svg("rect", { class: mood, x: x - width, width, height: 1 });
    }));
}

export function figures(flow, queue) {
  const figure = (id, name, value, remark, warns) =>
    html("div", { id, class: warns ? "figure waiting" : "figure" }, html("span", {}, name), html("strong", {}, value), html("small", {}, remark));
  const doubt = ({ n, unknown }) => (n == null || (n === 0 && unknown > 0) ? "not known" : unknown > 0 && `At least: ${format.are(unknown, "queue")} not counted`);
  const { backlog, atHome, consumers, unread, deadLetters } = flow;
  const readers = queue ? consumers.n != null && format.plural(consumers.n, "consumer") : unread.length > 0 && `${format.have(unread.length, "home")} no consumer`;
  return html("div", { class: "figures" },
    figure("rate", "Delivering", format.rate(flow.rate), `${format.count(flow.delivered)} since the start`),
    figure("backlog", "Backlog", format.atLeast(backlog), doubt(backlog) || "at the sources"),
    figure("oldest", "Oldest message", format.age(flow), flow.oldest >= 1 ? "is still waiting" : doubt(backlog) ? "not known" : "none is held up"),
    figure("unread", queue ? "Unread at the home" : "Unread at the homes", format.atLeast(atHome), readers || doubt(atHome) || "for their consumers", unread.length > 0),
    figure("dead", "Dead letters", format.atLeast(deadLetters), html("a", { href: deadLink(queue) }, deadLetters.unknown > 0 ? "not all are counted" : "parked now"), deadLetters.n > 0));
}

/** The seconds that a plot covers. It fills from the right, and then shows ever more. */
export const plotSpan = () => Math.max(30, live.times.at(-1) - (live.times[1] ?? live.times[0]));

/** Plots rates from zero to their peak. */
export function plot(rates, className) {
  const times = live.times.slice(-rates.length);
  const span = plotSpan();
  const peak = Math.max(...rates, 1e-9);
  const points = rates.map((rate, i) => [100 - (100 * (times.at(-1) - times[i])) / span, 100 - (100 * rate) / peak].map((n) => n.toFixed(1)));
  const still = !rates.some((rate) => rate > 0);
  return svg("svg", { class: `plot ${className}`, viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("polyline", { class: "zero", points: "0,100 100,100" }),
    !still && rates.length > 1 && [svg("polygon", { points: `${points[0][0]},100 ${points.join(" ")} 100,100` }), svg("polyline", { points: points.join(" ") })]);
}

const changing = new Set();

export function pauseButton({ name, own, pipes }) {
  if (own || pipes.length === 0) return false;
  const [verb, done] = pipes.some((pipe) => pipe.state === "paused") ? ["Resume", "Resumed"] : ["Pause", "Paused"];
  async function onclick() {
    if (changing.has(name)) return;
    changing.add(name);
    redraw();
    if (await submit(verb.toLowerCase(), { queues: [name] })) notify(`${done} ${name}.`);
    await poll();
    changing.delete(name);
    redraw();
  }
  return html("button", { onclick, "aria-label": `${verb} ${name}`, "aria-disabled": changing.has(name) && "true" }, verb);
}

const kindNames = { rabbitmq: "RabbitMQ", nats: "NATS", ibmmq: "IBM MQ", amqp1: "AMQP 1.0", msmq: "MSMQ", kafka: "Kafka" };

export const kindOf = (system) => kindNames[live.bridge.systems[system]] ?? live.bridge.systems[system];
