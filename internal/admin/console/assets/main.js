// Chooses the page from the URL's fragment, and draws what is around it.
//
// A page is a function of the fragment's parameters. It returns a function that draws the page from the present state.

import { lock, unlock, unlocked } from "./api.js";
import { deadPage } from "./dead.js";
import { notify, requireToken } from "./dialogs.js";
import { html, redraw, render } from "./dom.js";
import * as format from "./format.js";
import { live, poll } from "./live.js";
import { overview, verdict } from "./overview.js";
import { empty } from "./parts.js";
import { queuePage } from "./queue.js";

const pages = new Map([["#/queue", queuePage], ["#/dead", deadPage]]);
const themeKey = "qbridge-theme";
const main = document.getElementById("page");

let page, drawPage;

function openPage() {
  const [path, query] = location.hash.split("?");
  page = pages.get(path) ?? overview;
  drawPage = page(new URLSearchParams(query));
  redraw();
}

async function followURL() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (token) history.replaceState(null, "", "#/"); // out of the address bar
  openPage();
  if (token) await unlock(decodeURIComponent(token)).catch(() => notify("The bridge did not accept the token in that link.", true));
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
    html("nav", {}, tab("Queues", "#/", page !== deadPage), tab("Dead letters", "#/dead", page === deadPage)),
    html("span", { class: "faint push instance" }, live.bridge && `${live.bridge.name} on ${live.bridge.instance}`),
    html("button", { id: "theme", onclick: toggleTheme }, isDark() ? "Light" : "Dark"),
    html("button", { id: "lock", onclick: unlocked() ? lock : requireToken }, unlocked() ? "Lock" : "Unlock"));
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
  document.title = live.bridge ? `${verdict()[1]} · ${live.bridge.name}` : "qbridge";
  main.classList.toggle("stale", Boolean(live.error));
  render(document.getElementById("bar"), bar());
  render(main, alarms(), live.bridge ? drawPage() : !live.error && empty("Loading…"));
}

addEventListener("redraw", draw);
addEventListener("hashchange", () => {
  followURL();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});
addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key !== "/" || !search || event.target.closest("input, dialog")) return;
  event.preventDefault();
  search.select();
});
document.addEventListener("visibilitychange", () => document.hidden || poll());

await followURL();
poll();
