// The systems in a row, with flows to the right arching above it and flows to the left below.

import { html, svg } from "./dom.js";
import * as format from "./format.js";
import { live } from "./live.js";
import { kindOf, meter } from "./parts.js";

const box = { width: 156, height: 56 };
const leastWidth = 1080;
const margin = 24;

/** How far an arch rises. The lanes count from 1. */
const rise = (lane) => (lane === 0 ? 0 : 16 + 30 * lane);

export function picture() {
  const names = arrange(Object.keys(live.bridge.systems));
  const width = Math.max(leastWidth, names.length * (box.width + 40));
  const step = Math.min(width / names.length, 420);
  const centre = (name) => width / 2 + (names.indexOf(name) - (names.length - 1) / 2) * step;
  const reach = (link) => names.indexOf(link.to) - names.indexOf(link.from);
  const links = live.links.filter((link) => reach(link) !== 0);
  const lanes = assignLanes(links, names);
  const room = (sign) => box.height / 2 + margin + rise(Math.max(0, ...links.map((link) => (sign * reach(link) > 0 ? lanes.get(link) : 0))));

  // A longer arch starts nearer the middle of its box, so arches that share a system never cross.
  const port = (link) => Math.sign(reach(link)) * (box.width / 2 - 22) * (1 - (Math.abs(reach(link)) - 1) / names.length);
  const arches = links.map((link) => arch(link, centre(link.from) + port(link), centre(link.to) - port(link), lanes.get(link)));

  return [html("div", { class: "picture" },
    svg("svg", { viewBox: `0 ${-room(1)} ${width} ${room(1) + room(-1)}`, role: "img", "aria-label": describe(links) },
      arches.map(({ curve }) => curve), arches.map(({ label }) => label), names.map((name) => system(name, centre(name))))),
  list(names, links), spools(names)];
}

const isDown = (name) => Boolean(live.bridge.health[name]?.unreachable);
const isStuck = (link) => link.state === "stalled" || link.state === "parking";
const moodOf = (link) => (link.state === "waiting" ? "waiting" : link.rate > 0 ? "flowing" : isStuck(link) ? "waiting" : "idle");

/** Stands in for the picture on a narrow screen. */
function list(names, links) {
  return html("ul", { class: "systems" }, names.map((name) =>
    html("li", {},
      html("div", {}, html("b", {}, name), html("small", { class: isDown(name) && "bad" }, isDown(name) ? "does not answer" : kindOf(name))),
      html("div", {}, links.filter((link) => link.from === name).map((link) => html("div", { class: `link ${moodOf(link)}` }, `→ ${link.to}: ${summary(link)}`))))));
}

function spools(names) {
  const all = names.map((name) => ({ name, ...live.bridge.health[name]?.spool })).filter(({ limit }) => limit > 0);
  return all.length > 0 && html("ul", { class: "spools" }, all.map(({ name, bytes, limit, full }) =>
    html("li", {},
      html("small", {}, `Spool of ${name}: ${format.bytes(bytes)} of ${format.bytes(limit)}`, full && html("b", { class: "bad" }, ", full")),
      meter([[full ? "failed" : bytes > 0.8 * limit ? "waiting" : "running", bytes]], limit))));
}

/** Puts the best connected systems in the middle, which keeps the arches short. */
function arrange(names) {
  const degree = (name) => live.links.filter((link) => link.from === name || link.to === name).length;
  const sends = (name) => live.links.filter((link) => link.from === name).length;
  const row = [];
  names.sort((a, b) => degree(b) - degree(a) || sends(a) - sends(b)).forEach((name, i) => (i % 2 ? row.unshift(name) : row.push(name)));
  return row;
}

/** Gives each link the lowest lane that clears the shorter ones beneath it. */
function assignLanes(links, names) {
  const spans = links.map((link) => {
    const from = names.indexOf(link.from), to = names.indexOf(link.to);
    return { link, above: from < to, left: Math.min(from, to), right: Math.max(from, to), lane: 0 };
  });
  for (const span of spans.sort((a, b) => a.right - a.left - (b.right - b.left))) {
    const beneath = spans.filter((other) => other.above === span.above && other.left < span.right && span.left < other.right);
    span.lane = 1 + Math.max(...beneath.map((other) => other.lane));
  }
  return new Map(spans.map(({ link, lane }) => [link, lane]));
}

function summary(link) {
  const waiting = link.pipes.filter((pipe) => pipe.state === "waiting").length;
  if (waiting > 0) return waiting === link.pipes.length ? "waiting" : `${format.plural(waiting, "pipe")} waiting`;
  if (link.rate > 0) return format.rate(link.rate);
  if (isStuck(link)) return link.state;
  return link.pipes.some((pipe) => pipe.state === "running") ? "idle" : link.state;
}

const describe = (links) => links.map((link) => `${link.from} to ${link.to}: ${summary(link)}`).join("; ") || "No flows";

function arch(link, x1, x2, lane) {
  const side = Math.sign(x1 - x2);
  const edge = side * (box.height / 2);
  const tip = edge + side * 10;
  const apex = edge + side * rise(lane);
  const corner = -side * 30;
  const d = `M${x1},${edge} V${apex - side * 30} Q${x1},${apex} ${x1 + corner},${apex} H${x2 - corner} Q${x2},${apex} ${x2},${apex - side * 30} V${tip}`;
  const mood = moodOf(link);
  const text = summary(link), labelWidth = 24 + 7.4 * text.length;
  return {
    curve: svg("g", { class: `link ${mood}` },
      svg("path", { class: "track", d }),
      link.rate > 0 && svg("path", { class: "traffic", d }),
      svg("path", { class: "head", d: `M${x2 - 6},${tip + side} h12 L${x2},${edge + side} Z` })),
    label: svg("g", { class: `link ${mood}`, transform: `translate(${(x1 + x2) / 2} ${apex})` },
      svg("title", {}, `${link.from} → ${link.to}: ${format.plural(link.pipes.length, "pipe")}`),
      svg("rect", { x: -labelWidth / 2, y: -12, width: labelWidth, height: 24, rx: 12 }),
      svg("text", { y: 4.5 }, text)),
  };
}

function system(name, x) {
  return svg("g", { class: isDown(name) ? "system down" : "system", transform: `translate(${x} 0)` },
    svg("title", {}, name),
    svg("rect", { x: -box.width / 2, y: -box.height / 2, ...box, rx: 10 }),
    svg("text", { class: "name", y: -3 }, name.length > 16 ? `${name.slice(0, 15)}…` : name),
    svg("text", { class: "kind", y: 15 }, isDown(name) ? "does not answer" : kindOf(name)));
}
