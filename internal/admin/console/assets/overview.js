// The first page: whether messages flow, between which systems, and on which queues.

import { concerns, verdict } from "./concerns.js";
import { html } from "./dom.js";
import { exchanges } from "./exchange.js";
import * as format from "./format.js";
import { live } from "./live.js";
import { figures } from "./parts.js";
import { picture } from "./picture.js";
import { table } from "./table.js";

export function overview() {
  return () => {
    const [mood, sentence] = verdict();
    const queues = live.queues.filter((queue) => !queue.own).length;
    return [
      html("div", { class: "title" },
        html("h1", { class: `verdict ${mood}`, "aria-live": "polite" }, sentence),
        html("span", { class: "faint" }, `${format.plural(queues, "queue")} on ${format.plural(Object.keys(live.bridge.systems).length, "system")}`)),
      concerns(live.queues, true),
      html("section", { class: "card", "aria-label": "Flows" }, figures(live.whole), picture()),
      table(),
      exchanges(),
    ];
  };
}
