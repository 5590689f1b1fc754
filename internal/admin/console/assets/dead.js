// The dead letters. Listing them reads every dead-letter queue, so this page loads only when asked.

import { post, Resource, unlocked } from "./api.js";
import { confirm, notify } from "./dialogs.js";
import { html, redraw } from "./dom.js";
import * as format from "./format.js";
import { messageView } from "./message.js";
import { card, deadLink, empty, facts, locked, pending, queueLink } from "./parts.js";

const mostListed = 200;

export function deadPage(parameters) {
  const queue = parameters.get("queue");
  let list, opened, busy = false;

  async function act(action, letters) {
    if (busy || !(await agreed(action, letters))) return;
    busy = true;
    redraw();
    const request = { ids: letters.map((letter) => letter.id), expired: letters.length === 1 };
    await post(`dead/${action}`, request).then((outcome) => report(action, outcome), (error) => notify(error.message, true));
    await list?.load();
    busy = false;
    redraw();
  }

  const button = (label, action, letters) =>
    html("button", { class: action, onclick: () => act(action, letters), "aria-disabled": busy && "true" }, label);

  function open(letter) {
    opened = { id: letter.id, detail: new Resource(`dead/${encodeURIComponent(letter.id)}`), drawMessage: messageView() };
  }

  function entry(letter) {
    return html("li", { "data-key": letter.id },
      html("button", { "aria-current": letter.id === opened.id && "true", onclick: () => (open(letter), redraw()) },
        html("b", {}, format.line(letter.queue)), html("small", {}, format.moment(letter.at)), html("span", {}, format.line(letter.reason))));
  }

  function letterCard(letter) {
    const { detail, drawMessage } = opened;
    return card("Message", html("div", { id: "letter-actions", class: "actions", "data-key": letter.id }, button("Replay", "replay", [letter]), button("Drop", "drop", [letter])),
      html("p", { class: "reason" }, format.line(letter.reason)),
      facts([
        ["Queue", letter.queue && html("a", { href: queueLink(letter.queue) }, format.line(letter.queue))],
        ["Parked", `${format.moment(letter.at)}, on ${letter.system}`],
        ["Dead letter", html("code", {}, format.line(letter.id))],
      ]),
      detail.value ? drawMessage(detail.value.message) : pending(detail));
  }

  function content() {
    if (!unlocked()) {
      list = opened = undefined;
      return html("section", { class: "card" }, locked("Dead letters"));
    }
    list ??= new Resource(`dead?${new URLSearchParams({ queue: queue ?? "", limit: mostListed })}`);
    if (!list.value) return html("section", { class: "card" }, pending(list));
    const { dead_letters: letters, more, error } = list.value;
    const unread = error && html("p", { class: "alarm" }, `Not every system could be read: ${format.line(error)}`);
    if (letters.length === 0) return [unread, html("section", { class: "card" }, empty(error ? "None on the other systems." : "Nothing is parked."))];
    const chosen = letters.find((letter) => letter.id === opened?.id) ?? letters[0];
    if (chosen.id !== opened?.id) open(chosen);
    return [unread, html("div", { class: "pair letters" },
      card(`${more ? "The first " : ""}${format.count(letters.length)} parked`,
        html("div", { id: "list-actions", class: "actions" }, button("Replay these", "replay", letters), button("Drop these", "drop", letters)),
        html("ul", { id: "letters" }, letters.map(entry))),
      letterCard(chosen))];
  }

  return () => [
    html("div", { class: "title" },
      html("h1", {}, queue ? `Dead letters of ${format.line(queue)}` : "Dead letters"),
      queue && html("a", { href: deadLink({}) }, "Show all"),
      unlocked() && html("button", { class: "push", onclick: () => list.load() }, "Refresh")),
    content(),
  ];
}

function agreed(action, letters) {
  const these = letters.length === 1 ? "this dead letter" : `these ${format.count(letters.length)} dead letters`;
  if (action === "drop") return confirm(`Drop ${these}?`, "A dropped message is gone for good.", "Drop");
  if (letters.length > 1) return confirm(`Replay ${these}?`, "They are converted by today's rules and sent on. Expired ones stay parked.", "Replay");
  return !letters[0].expired || confirm("Replay an expired message?", "Its time has run out. It will be sent with no time limit.", "Replay");
}

function report(action, { done, discarded, skipped, failed, failures, missing, error }) {
  const sentences = [
    done > 0 && `${action === "drop" ? "Dropped" : "Replayed"} ${format.plural(done, "message")}.`,
    discarded > 0 && `Discarded ${format.count(discarded)}, as the rules ask.`,
    skipped > 0 && `Skipped ${format.count(skipped)} that had expired.`,
    missing && `${format.count(missing.length)} not found.`,
    failed > 0 && `${format.count(failed)} still parked: ${failures[0].error}.`,
    error,
  ];
  notify(sentences.filter(Boolean).join(" "), Boolean(failed || error));
}
