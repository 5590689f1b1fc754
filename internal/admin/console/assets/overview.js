// The first page: whether messages flow, between which systems, and on which queues.

import { html } from "./dom.js";
import * as format from "./format.js";
import { live } from "./live.js";
import { figures, obstacles } from "./parts.js";
import { picture } from "./picture.js";
import { listed, table } from "./table.js";

/** Sums the bridge up, as a mood and a sentence. */
export function verdict() {
  const queues = live.queues.filter(listed);
  const named = (state) => {
    const all = queues.filter((queue) => queue.state === state);
    const n = all.filter((queue) => !queue.own).length;
    if (n === 0) return all.length > 0 && `The bridge's own queues are ${state}`;
    return `${format.plural(n, "queue")} ${n === 1 ? "is" : "are"} ${state}`;
  };
  if (live.error) return ["failed", "No word from the bridge"];
  if (!live.bridge.ready) return ["paused", "The bridge is starting or stopping"];
  if (named("waiting")) return ["waiting", named("waiting")];
  if (named("paused")) return ["paused", named("paused")];
  if (live.whole.rate > 0) return ["running", "Messages are flowing"];
  if (!queues.some((queue) => queue.state === "running")) return ["standby", named("standby") ? "Standing by" : "Nothing to bridge"];
  return ["running", live.whole.rate == null || live.whole.backlog > 0 ? "Running" : "Running, and all quiet"];
}

export function overview() {
  return () => {
    const [mood, sentence] = verdict();
    const queues = live.queues.filter((queue) => !queue.own).length;
    return [
      html("div", { class: "title" },
        html("h1", { class: `verdict ${mood}`, "aria-live": "polite" }, sentence),
        html("span", { class: "faint" }, `${format.plural(queues, "queue")} on ${format.plural(Object.keys(live.bridge.systems).length, "system")}`)),
      obstacles(live.bridge.pipes),
      html("section", { class: "card", "aria-label": "Flows" }, figures(live.whole), picture()),
      table(),
    ];
  };
}
