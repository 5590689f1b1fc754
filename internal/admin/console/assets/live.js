// Polls the bridge, and sums its pipes into flows: of a queue, between two systems, and of the whole.

import { getFlows } from "./api.js";
import { redraw } from "./dom.js";

const keptRates = 120;
const smoothingSeconds = 5;

/** The latest that is known. bridge is the last answer, and error says why there is no newer one. answers counts them. */
export const live = { bridge: null, error: null, answers: 0, times: [], queues: [], links: [], whole: null };

let histories = new Map(); // of each pipe: its last count, and its rates at the last of live.times
let timer;
let latest = 0;

/** Asks now, and goes on asking while the page can be seen, so that a forgotten tab costs the brokers nothing. */
export async function poll() {
  clearTimeout(timer);
  const turn = ++latest;
  const { bridge, error } = await getFlows().then((bridge) => ({ bridge }), (error) => ({ error }));
  if (turn !== latest) return;
  if (!document.hidden) timer = setTimeout(poll, Math.max(1000, 3 * (bridge?.pipes.length ?? 0)));
  live.error = error;
  if (bridge) absorb(bridge);
  redraw();
}

export const isOwn = (pipe) => pipe.role === "inlet" || pipe.role === "replies";

function absorb(bridge) {
  const now = Date.parse(bridge.time) / 1000;
  const elapsed = now - live.times.at(-1);
  live.times = [...live.times.slice(-keptRates), now];
  live.bridge = bridge;
  live.answers++;

  const earlier = histories;
  histories = new Map();
  for (const pipe of bridge.pipes) {
    const key = JSON.stringify([pipe.queue, pipe.from, pipe.to]);
    const before = earlier.get(key);
    const rate = before && elapsed > 0 ? Math.max(pipe.delivered - before.delivered, 0) / elapsed : 0; // a restart counts anew
    pipe.rates = before ? [...before.rates.slice(1 - keptRates), rate] : [];
    pipe.failures = failuresInARow(pipe, before);
    pipe.stirred = before && pipe.taken > before.taken;
    if (pipe.state === "running" && rate === 0) stallIfDown(pipe, bridge);
    histories.set(key, pipe);
  }

  const byQueue = new Map([...bridge.queues.map((name) => [name, []]), ...Map.groupBy(bridge.pipes, (pipe) => pipe.queue)]);
  live.queues = [...byQueue].map(([name, pipes]) => ({ name, own: pipes.length > 0 && pipes.every(isOwn), ...flowOf(pipes) }));
  const byLink = Map.groupBy(bridge.pipes.filter((pipe) => pipe.to), (pipe) => JSON.stringify([pipe.from, pipe.to]));
  live.links = [...byLink.values()].map((pipes) => ({ from: pipes[0].from, to: pipes[0].to, ...flowOf(pipes) }));
  live.whole = { ...flowOf(bridge.pipes), deadLetters: total(Object.values(bridge.health).map((system) => system.dead_letters)) };
}

const failed = (pipe) => pipe.parked + pipe.expired;

/** Counts what has been parked or has expired since the pipe last delivered a message. */
const failuresInARow = (pipe, before = { delivered: 0, parked: 0, expired: 0, failures: 0 }) =>
  pipe.delivered === before.delivered ? Math.max(before.failures + failed(pipe) - failed(before), 0) : 0;

/** An idle pipe takes some seconds to notice by itself. */
function stallIfDown(pipe, bridge) {
  const down = [pipe.to, !pipe.spool && pipe.from].find((system) => bridge.health[system]?.unreachable);
  if (down) Object.assign(pipe, { state: "waiting", since: bridge.time, reason: `${down}: ${bridge.health[down].unreachable}`, advice: `check that ${down} is up and can be reached` });
}

/** A pipe no longer counts as parking once someone has begun to replay or drop those letters. */
const isParking = ({ failures, delivered, dead_letters: dead = failures }) => failures >= (delivered === 0 ? 1 : 3) && dead >= failures;

const stateOf = (pipe) => (pipe.state !== "running" ? pipe.state : pipe.stalled ? "stalled" : isParking(pipe) ? "parking" : "running");

/** Adds up counts, of which some may be unknown. Its n is null if all are. */
export function total(counts) {
  const known = counts.filter((n) => n != null);
  return { n: known.length > 0 ? known.reduce((a, b) => a + b) : null, unknown: counts.length - known.length };
}

/** From the most in need of attention to the least. */
export const states = ["waiting", "stalled", "parking", "paused", "running", "standby", "no pipe"];

export function flowOf(pipes) {
  const sum = (value) => pipes.reduce((total, pipe) => total + value(pipe), 0);
  const length = Math.max(0, ...pipes.map((pipe) => pipe.rates.length));
  const rates = Array.from({ length }, (_, i) => sum((pipe) => pipe.rates.at(i - length) ?? 0));
  const oldest = pipes.reduce((a, b) => ((b.oldest_age_seconds ?? 0) > (a.oldest_age_seconds ?? 0) ? b : a), {});
  const counted = pipes.filter((pipe) => pipe.state !== "standby" && (!isOwn(pipe) || pipe.backlog != null || pipe.state === "waiting"));
  const homes = [...new Map(pipes.filter((pipe) => pipe.role === "stand-in").map((pipe) => [pipe.queue, pipe])).values()];
  return {
    pipes,
    state: states.find((state) => pipes.some((pipe) => stateOf(pipe) === state)) ?? "no pipe",
    rates,
    rate: recent(rates),
    backlog: total(counted.map((pipe) => pipe.backlog)),
    oldest: oldest.oldest_age_seconds ?? 0,
    oldestExact: oldest.oldest_age_exact,
    delivered: sum((pipe) => pipe.delivered),
    atHome: total(homes.map((pipe) => pipe.at_home)),
    consumers: total(homes.map((pipe) => pipe.consumers)),
    unread: homes.filter((pipe) => pipe.at_home > 0 && pipe.consumers === 0),
    deadLetters: total(pipes.map((pipe) => pipe.dead_letters)),
  };
}

/** The mean of the last few seconds, which is steady enough to read. */
function recent(rates) {
  let messages = 0, seconds = 0;
  for (let back = 1; back <= rates.length && seconds < smoothingSeconds; back++) {
    const span = live.times.at(-back) - live.times.at(-back - 1);
    messages += rates.at(-back) * span;
    seconds += span;
  }
  return seconds > 0 ? messages / seconds : null;
}
