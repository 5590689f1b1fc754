// Whether the old system can go, and what retire still waits for.

import { change, deadLink, parameter } from "./address.js";
import { unlocked } from "./api.js";
import { submit } from "./dialogs.js";
import { html } from "./dom.js";
import * as format from "./format.js";
import { select } from "./listing.js";
import { card, locked } from "./parts.js";

export const quietFor = () => parameter("quiet_for") || "1h";

/** Gives a mood, the answer and its grounds. It takes the last report, and any error that has kept a newer one away. */
export function canGo({ from, time, retired, retirement: { can_go: answer, needs, check, unverified } }, error) {
  if (error) return ["standby", "Not known", format.line(error.message)];
  const checked = check && `${format.between(check.at, time)} ago`;
  if (answer === "no") return ["waiting", "Not yet", needs.length > 0 ? "See below for what still needs it." : `Checked ${checked}: ${format.plural(check.count, "thing")} still ${check.count === 1 ? "needs" : "need"} it.`];
  if (unverified > 0) return ["waiting", "Verify first", `Nothing needed it ${checked}, but ${format.are(unverified, "queue")} not verified.`];
  if (answer === "yes") return ["running", "Yes", [`Nothing needed it ${checked}. `, check.notes && "Read the notes below. ", !retired && ["Take it out of use with ", html("code", {}, `qbridge retire ${from} --quiet-for ${quietFor()}`)]]];
  if (check?.running) return ["paused", "Checking…", "The broker's own records take some seconds."];
  return ["standby", retired ? "It is retired" : "Not proved", retired ? "Check once more before you switch it off." : "The bridge knows of no need. Only a check looks at the whole broker."];
}

function showQueues(state) {
  change({ state, collection: "", system: "", q: "" });
  document.querySelector('[data-key="Queues"]').scrollIntoView();
}

function need({ problem, state, until, dead_letters: dead }, time) {
  return html("li", {},
    state ? html("button", { class: "text", onclick: () => showQueues(state) }, problem) : dead ? html("a", { href: deadLink() }, problem) : problem,
    Date.parse(until) > Date.parse(time) && html("span", { class: "faint" }, ` · ${format.between(time, until)} to go, if no other comes`));
}

function findings({ at, running, outdated, count, needs = [], notes = [] }, { from, time }) {
  if (running) return html("h3", {}, "Checking…");
  const found = count === 0 ? "found nothing" : `found ${format.plural(count, "need")}`;
  return [
    html("h3", {}, `The check ${format.between(at, time)} ago ${found}`, outdated && html("small", {}, `but ${outdated}`)),
    count > 0 && !unlocked() ? locked("Its findings") : html("ul", { id: "findings", class: outdated ? "needs tall faint" : "needs tall" },
      needs.map(({ queue, problem }) => html("li", {}, html("b", {}, format.line(queue || from)), `: ${format.line(problem)}`)),
      count > needs.length && html("li", {}, `And ${format.count(count - needs.length)} more, which `, html("code", {}, `qbridge retire ${from} --dry-run`), " lists."),
      notes.map((note) => html("li", { class: "faint" }, `Note: ${format.line(note)}`))),
  ];
}

export function retirement(report, resource) {
  const { needs, check } = report.retirement;
  const onclick = async () => !check?.running && (await submit("migration/check", { system: report.from, quiet_for: quietFor() })) && resource.load();
  const choices = [...new Set(["10m", "1h", "24h", "7d", quietFor()])].map((span) => [span, `quiet for ${span}`]);
  return card("What retire waits for",
    html("div", { class: "filters" }, select("quiet_for", "For how long there must have been no message", choices, quietFor()),
      html("button", { id: "check", onclick, "aria-disabled": check?.running && "true", title: "Runs retire's checks, and changes nothing" }, "Check now")),
    html("ul", { id: "needs", class: "needs" },
      needs.length > 0 ? needs.map((one) => need(one, report.time)) : html("li", { class: "faint" }, "Nothing that the bridge can see by itself.")),
    check && findings(check, report));
}
