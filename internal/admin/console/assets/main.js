// Chooses the page from the URL's fragment, and draws what is around it.
//
// A page is a function that is called when the page is opened. It returns a function that draws it from the present state.

import { path } from "./address.js";
import { lock, unlock, unlocked } from "./api.js";
import { verdict } from "./concerns.js";
import { deadPage } from "./dead.js";
import { notify, requireToken } from "./dialogs.js";
import { html, redraw, render } from "./dom.js";
import { exchangePage } from "./exchange.js";
import * as format from "./format.js";
import { live, poll } from "./live.js";
import { migrationPage } from "./migration.js";
import { overview } from "./overview.js";
import { empty } from "./parts.js";
import { watchWhile } from "./pointer.js";
import { queuePage } from "./queue.js";

const pages = new Map([["#/queue", queuePage], ["#/exchange", exchangePage], ["#/migration", migrationPage], ["#/dead", deadPage]]);
const themeKey = "qbridge-theme";
const main = document.getElementById("page");

let page, drawPage;

/** Takes the fragment that the tab had before, to which a link with a token leads back. */
function followURL(earlier = "") {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (token) history.replaceState(null, "", earlier || "#/"); // out of the address bar
  page = pages.get(path()) ?? overview;
  drawPage = page();
  redraw();
  if (token) useToken(token);
}

/** A link may or may not have escaped its token. While the bridge does not answer, it keeps trying. */
async function useToken(written) {
  const spellings = new Set([written]);
  try {
    spellings.add(decodeURIComponent(written));
  } catch {
    // It has a percent sign of its own.
  }
  for (const token of spellings) {
    const error = await unlock(token).catch((error) => error);
    if (!error) return poll();
    if (!error.status) return setTimeout(useToken, 1000, written);
  }
  notify("The bridge did not accept the token in that link.", true);
}

const isDark = () => (localStorage.getItem(themeKey) ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "")) === "dark";

function toggleTheme() {
  localStorage.setItem(themeKey, isDark() ? "light" : "dark");
  redraw();
}

function bar() {
  const tab = (title, href, current) => html("a", { href, "aria-current": current && "page" }, title);
  return html("div", {},
    html("span", { class: "brand" }, html("img", { src: "console/icon.svg", alt: "" }), "qbridge"),
    html("nav", {},
      tab("Queues", "#/", page !== deadPage && page !== migrationPage), tab("Migration", "#/migration", page === migrationPage), tab("Dead letters", "#/dead", page === deadPage)),
    html("span", { class: "faint push instance" }, live.bridge && `${live.bridge.name} on ${live.bridge.instance}`),
    html("button", { id: "theme", onclick: toggleTheme }, isDark() ? "Light" : "Dark"),
    html("button", { id: "lock", onclick: () => (unlocked() ? lock() : requireToken()) }, unlocked() ? "Lock" : "Unlock"));
}

function alarms() {
  const { bridge, error } = live;
  const alarm = (key, ...content) => html("div", { class: "alarm", role: "alert", "data-key": key }, content);
  return [
    error && alarm("silence", format.line(error.message), bridge && ` These figures are from ${format.moment(bridge.time)}.`,
      error.status === 403 && html("button", { onclick: () => requireToken().then(poll) }, "Unlock")),
    bridge?.reload_error && alarm("reload", "The configuration on disk is not in force:", html("pre", {}, format.lines(bridge.reload_error))),
  ];
}

function draw() {
  document.documentElement.dataset.theme = localStorage.getItem(themeKey) ?? "";
  // A hidden tab asks the bridge nothing, so its title gives no verdict.
  document.title = !live.bridge ? "qbridge" : document.hidden ? live.bridge.name : `${verdict()[1]} · ${live.bridge.name}`;
  main.classList.toggle("stale", Boolean(live.error));
  render(document.getElementById("bar"), bar());
  render(main, alarms(), live.bridge ? drawPage() : !live.error && empty("Loading…"));
}

addEventListener("redraw", () => watchWhile(draw));
addEventListener("hashchange", (event) => {
  followURL(new URL(event.oldURL).hash);
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});
addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key !== "/" || !search || event.target.closest("input, dialog")) return;
  event.preventDefault();
  search.select();
});
document.addEventListener("visibilitychange", () => (document.hidden ? redraw() : poll()));

followURL();
poll();
