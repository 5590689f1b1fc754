// What interrupts the operator: the token, a confirmation, and the outcome of an action.

import { post, unlock, unlocked } from "./api.js";
import { line } from "./format.js";

const byID = (id) => document.getElementById(id);

/** Resolves to whether the dialog was closed with "yes". */
function ask(dialog) {
  dialog.returnValue = "";
  dialog.querySelector(".cancel").onclick = () => dialog.close();
  dialog.showModal();
  // While it is open, a close event can only be a late one from its last use.
  return new Promise((resolve) => (dialog.onclose = () => dialog.open || resolve(dialog.returnValue === "yes")));
}

/** Resolves to whether the console has the token, after asking for it if need be. */
export async function requireToken(why = "") {
  if (unlocked()) return true;
  const dialog = byID("unlock"), input = byID("token"), error = byID("unlock-error");
  error.textContent = why;
  dialog.querySelector("form").onsubmit = async (event) => {
    event.preventDefault();
    try {
      await unlock(input.value.trim());
      dialog.close("yes");
    } catch (refusal) {
      error.textContent = refusal.message.includes("Bearer") ? "That is not this bridge's token." : refusal.message;
      input.select();
    }
  };
  const accepted = await ask(dialog);
  input.value = "";
  return accepted;
}

/** Posts, after asking for the token if need be. It resolves to the answer, or to nothing once it has said why there is none. */
export async function submit(path, body) {
  for (let why = ""; await requireToken(why); why = "The bridge's token has changed.") {
    try {
      return await post(path, body);
    } catch (error) {
      if (error.status !== 401) return notify(error.message, true);
    }
  }
}

export function confirm(title, consequence, verb) {
  const dialog = byID("confirm");
  byID("confirm-title").textContent = title;
  dialog.querySelector("p").textContent = consequence;
  byID("confirmed").textContent = verb;
  byID("confirmed").onclick = () => dialog.close("yes");
  return ask(dialog);
}

let noticeTimer;

/** Shows a line at the foot of the window. A failure stays longer. */
export function notify(text, failed = false) {
  const notice = byID("notice");
  notice.textContent = line(text);
  notice.className = failed ? "failed" : "";
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.textContent = ""), failed ? 20_000 : 5000);
}
