// The dead letters. Listing them reads every dead-letter queue, so this page keeps to one listing until it is asked for another.

import { change, deadLink, link, parameter, queueLink } from "./address.js";
import { get, unlocked } from "./api.js";
import { confirm, notify, submit } from "./dialogs.js";
import { html, redraw } from "./dom.js";
import * as format from "./format.js";
import { pageIndex, pager, pageSize, searchBox } from "./listing.js";
import { messageView } from "./message.js";
import { card, empty, facts, locked, pending } from "./parts.js";
import { Resource } from "./resource.js";

const mostAtOnce = 10_000;

/** A rule's reason begins with its place in the file, which is the same in every row. */
const ownWords = (reason) => reason.replace(/^.*?:\d+: (rejected: )?/, "") || reason;

const elsewhere = (id) =>
  card("Message", false, empty(`The dead letter ${format.line(id)} is not on this page. `, html("button", { id: "find", onclick: () => change({ q: id }) }, "Search for it")));

export function deadPage() {
  const queue = parameter("queue");
  let list, listing, opened, busy = false;

  const search = (offset, limit) => link("dead/search", { queue, q: parameter("q"), listing, offset, limit });

  function refresh() {
    list = listing = opened = undefined;
    redraw();
  }

  /** Holds off other actions while work runs. */
  const exclusively = (work) => async () => {
    if (busy) return;
    busy = true;
    redraw();
    await work().catch((error) => notify(error.message, true));
    busy = false;
    redraw();
  };

  async function actOnOne(action, letter) {
    const outcome = (await agreed(action, [letter])) && (await submit(`dead/${action}`, { ids: [letter.id], system: letter.system, expired: true }));
    if (!outcome) return;
    report(action, outcome);
    await list?.load();
  }

  /** Names each letter, so that none is touched that was parked after the listing. */
  async function actOnAll(action) {
    const found = await get(search(0, mostAtOnce));
    if (found.listing !== listing) return refresh(), notify("That list had expired, so here is a new one. Nothing was changed.", true);
    const letters = found.dead_letters.filter((letter) => !letter.result);
    const outcome = letters.length > 0 && (await agreed(action, letters, true)) && (await submit(`dead/${action}`, { ids: letters.map((letter) => letter.id) }));
    if (!outcome) return;
    report(action, outcome);
    refresh();
  }

  const button = (label, action, work) => html("button", { class: action, onclick: exclusively(work), "aria-disabled": busy && "true" }, label);

  function entry(letter) {
    return html("li", { "data-key": letter.id, class: letter.result && "gone" },
      html("button", { "aria-current": letter.id === opened?.id && "true", onclick: () => change({ id: letter.id, page: parameter("page") }) },
        html("b", {}, format.line(letter.label || letter.message_id || letter.queue)),
        html("small", {}, letter.result ?? format.moment(letter.at)),
        html("span", {}, format.line(ownWords(letter.reason))),
        html("small", { class: "ids" }, [letter.queue, letter.label && letter.message_id, letter.id].filter(Boolean).map(format.line).join(" · "))));
  }

  function letterCard(letter) {
    const { detail, drawMessage } = opened;
    if (!letter.result) detail.at(link(`dead/${encodeURIComponent(letter.id)}`, { system: letter.system }));
    const actions = letter.result
      ? html("span", { class: "badge running" }, letter.result)
      : [button("Replay", "replay", () => actOnOne("replay", letter)), button("Drop", "drop", () => actOnOne("drop", letter))];
    return card("Message", html("div", { id: "letter-actions", class: "actions", "data-key": letter.id }, actions),
      html("p", { class: "reason" }, format.line(detail.value?.reason.slice(0, 2000) ?? letter.reason)),
      facts([
        ["Queue", letter.queue && html("a", { href: queueLink(letter.queue) }, format.line(letter.queue))],
        ["Parked", `${format.moment(letter.at)}, on ${letter.system}`],
        ["Dead letter", html("code", {}, format.line(letter.id))],
      ]),
      detail.value ? drawMessage(detail.value) : !letter.result && pending(detail));
  }

  function listCard({ dead_letters: letters, offset, total, gone = 0, omitted }) {
    const left = total - gone, all = total > mostAtOnce ? "newest" : parameter("q") ? "these" : "all";
    return card("Parked", [
      html("span", { id: "total", class: "faint" }, format.count(left), omitted > 0 && `, and ${format.count(omitted)} older`),
      html("div", { id: "list-actions", class: "actions" }, button(`Replay ${all}`, "replay", () => actOnAll("replay")), button(`Drop ${all}`, "drop", () => actOnAll("drop"))),
    ], html("ul", { id: "letters", "data-key": `${listing} ${offset}` }, letters.map(entry)), pager(offset, letters.length, total));
  }

  function content() {
    if (!unlocked()) {
      list = listing = opened = undefined;
      return html("section", { class: "card" }, locked("Dead letters"));
    }
    list ??= new Resource();
    listing = list.value?.listing ?? listing;
    // Until the first answer names the listing, every request would read the brokers anew.
    const path = listing ? search(pageIndex() * pageSize, pageSize) : list.path ?? search(pageIndex() * pageSize, pageSize);
    if (!list.at(path).value) return html("section", { class: "card" }, pending(list));
    const { dead_letters: letters, error } = list.value;
    const unread = error && html("p", { class: "alarm" }, `Not every system could be read: ${format.line(error)}`);
    if (letters.length === 0) {
      return [unread, html("section", { class: "card" }, empty(parameter("q") ? "No dead letter matches." : error ? "None on the other systems." : "Nothing is parked."))];
    }
    const named = parameter("id"), find = (id) => letters.find((letter) => letter.id === id);
    // A link to one letter must not put another under the Replay button.
    const chosen = find(named) ?? find(opened?.id) ?? (named && !opened ? null : letters[0]);
    if (chosen && chosen.id !== opened?.id) opened = { id: chosen.id, detail: new Resource(), drawMessage: messageView() };
    return [unread, html("div", { class: "pair letters" }, listCard(list.value), chosen ? letterCard(chosen) : elsewhere(named))];
  }

  return () => {
    const drawn = content();
    return [
      html("div", { class: "title" },
        html("h1", {}, queue ? `Dead letters of ${format.line(queue)}` : "Dead letters"),
        queue && html("a", { href: deadLink() }, "Show all"),
        list?.value && html("span", { class: "faint" }, `newest first, as of ${format.moment(list.value.listed_at)}`),
        unlocked() && html("div", { class: "filters" }, searchBox("Search by id, label or reason"), html("button", { id: "refresh", onclick: refresh }, "Refresh"))),
      drawn,
    ];
  };
}

function agreed(action, letters, inBulk = false) {
  const these = letters.length === 1 ? "this dead letter" : `these ${format.count(letters.length)} dead letters`;
  if (action === "drop") return confirm(`Drop ${these}?`, "A dropped message is gone for good.", "Drop");
  if (inBulk) return confirm(`Replay ${these}?`, "They are converted by today's rules and sent on. Expired ones stay parked.", "Replay");
  return !letters[0].expired || confirm("Replay an expired message?", "Its time has run out. It will be sent with no time limit.", "Replay");
}

function report(action, { done, discarded, in_doubt: inDoubt, skipped, failed, failures, missing, error }) {
  const sentences = [
    done > 0 && `${action === "drop" ? "Dropped" : "Replayed"} ${format.plural(done, "message")}.`,
    discarded > 0 && `Discarded ${format.count(discarded)}, as the rules ask.`,
    inDoubt > 0 && `Removed ${format.count(inDoubt)} that may or may not have arrived, since at-most-once allows no second attempt.`,
    skipped > 0 && `Skipped ${format.count(skipped)} that had expired.`,
    missing && `${format.count(missing.length)} not found.`,
    failed > 0 && `${format.count(failed)} still parked: ${failures[0].error}.`,
    error,
  ];
  notify(sentences.filter(Boolean).join(" "), Boolean(failed || inDoubt || error));
}
