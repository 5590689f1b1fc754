// Pieces that several pages share.

import { post } from "./api.js";
import { notify, requireToken } from "./dialogs.js";
import { html, redraw, svg } from "./dom.js";
import * as format from "./format.js";
import { live, poll } from "./live.js";

export const queueLink = (name) => `#/queue?${new URLSearchParams({ name })}`;
export const deadLink = (parameters) => `#/dead?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value))}`;

export const badge = (state) => html("span", { class: `badge ${state}` }, state);

export const card = (title, tools, ...content) =>
  html("section", { class: "card", "data-key": title }, html("header", {}, html("h2", {}, title), tools), content);

export const empty = (...content) => html("p", { class: "empty" }, content);

export const locked = (what) =>
  empty(`${what} need the bridge's token. `, html("button", { onclick: requireToken }, "Unlock"));

/** Draws a Resource that has not arrived. */
export const pending = ({ error }) => empty(error ? html("span", { class: "bad" }, format.line(error.message)) : "Loading…");

/** Takes pairs of a name and a value, and leaves out those with no value. */
export const facts = (pairs) =>
  html("dl", { class: "facts" }, pairs.filter(([, value]) => value).map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));

export function figures(flow, queue) {
  const figure = (name, value, remark) =>
    html("div", { class: "figure" }, html("span", {}, name), html("strong", {}, value), html("small", {}, remark));
  return html("div", { class: "figures" },
    figure("Delivering", format.rate(flow.rate), `${format.count(flow.delivered)} since the start`),
    figure("Backlog", format.count(flow.backlog), flow.backlog == null ? "not known" : "at the sources"),
    figure("Oldest message", format.age(flow), flow.oldest >= 1 ? "is still waiting" : flow.backlog == null ? "not known" : "none is held up"),
    figure("Parked", format.count(flow.parked), [
      flow.expired > 0 && `${format.count(flow.expired)} expired · `,
      html("a", { href: deadLink({ queue }) }, "see dead letters"),
    ]));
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

/** Lists why pipes wait, with the pipes that share a remedy as one entry. */
export function obstacles(pipes) {
  const mostShown = 4;
  const groups = [...Map.groupBy(pipes.filter((pipe) => pipe.state === "waiting"), (pipe) => pipe.advice ?? pipe.reason).values()];
  return groups.length > 0 && html("ul", { class: "obstacles", "data-key": "obstacles" },
    groups.slice(0, mostShown).map(([pipe, ...others]) =>
      html("li", {},
        html("div", {},
          html("a", { href: queueLink(pipe.queue) }, pipe.queue),
          others.length > 0 && ` and ${format.plural(others.length, "more pipe")}`,
          html("span", { class: "faint" }, ` · for ${format.duration(live.times.at(-1) - Date.parse(pipe.since) / 1000)}`)),
        html("code", {}, format.line(pipe.reason ?? "")),
        pipe.advice && html("div", {}, html("b", {}, "To fix it: "), pipe.advice))),
    groups.length > mostShown && html("li", {}, `And ${format.plural(groups.length - mostShown, "other cause")}.`));
}

const changing = new Set();

export function pauseButton({ name, own, pipes }) {
  if (own || pipes.length === 0) return false;
  const [verb, done] = pipes.some((pipe) => pipe.state === "paused") ? ["Resume", "Resumed"] : ["Pause", "Paused"];
  async function onclick() {
    if (changing.has(name) || !(await requireToken())) return;
    changing.add(name);
    redraw();
    await post(verb.toLowerCase(), { queues: [name] }).then(() => notify(`${done} ${name}.`), (error) => notify(error.message, true));
    await poll();
    changing.delete(name);
    redraw();
  }
  return html("button", { onclick, "aria-label": `${verb} ${name}`, "aria-disabled": changing.has(name) && "true" }, verb);
}

const kindNames = { rabbitmq: "RabbitMQ", nats: "NATS", ibmmq: "IBM MQ", amqp1: "AMQP 1.0", msmq: "MSMQ" };

export const kindOf = (system) => kindNames[live.bridge.systems[system]] ?? live.bridge.systems[system];
