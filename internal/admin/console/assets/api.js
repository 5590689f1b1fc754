// The admin API, and the token. The token stays in this tab's session storage and travels only in a header.

import { redraw } from "./dom.js";

const tokenKey = "qbridge-token";
const readTimeout = 10_000;
const workTimeout = 130_000; // a little over the server's own limit

export const unlocked = () => sessionStorage.getItem(tokenKey) !== null;

export function lock() {
  sessionStorage.removeItem(tokenKey);
  redraw();
}

/** Keeps the token if the bridge accepts it, and otherwise throws. */
export async function unlock(token) {
  await call("token", { token, timeout: readTimeout });
  sessionStorage.setItem(tokenKey, token);
  redraw();
}

export const getFlows = () => call("flows", { timeout: readTimeout });
export const get = (path) => call(path, { reviver: keepDigits });
export const post = (path, body) => call(path, { method: "POST", body: JSON.stringify(body) });

// A header may hold a 64-bit integer, which a JavaScript number would round.
const keepDigits = (_, value, context) =>
  Math.abs(value) > Number.MAX_SAFE_INTEGER && typeof value === "number" && context ? JSON.rawJSON(context.source) : value;

// A header's value is bytes, one to a character.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

async function call(path, { method, body, reviver, token = sessionStorage.getItem(tokenKey), timeout = workTimeout }) {
  const headers = token === null ? {} : { Authorization: `Bearer ${asBytes(token)}` };
  let response, answer;
  try {
    response = await fetch(`api/v1/${path}`, { method, body, headers, signal: AbortSignal.timeout(timeout) });
    answer = JSON.parse(await response.text(), reviver);
  } catch {
    throw new Error(response ? `The answer was not the bridge's (HTTP ${response.status}).` : "The bridge does not answer.");
  }
  if (response.ok) return answer;
  if (response.status === 401 && token === sessionStorage.getItem(tokenKey)) lock();
  throw Object.assign(new Error(answer.error), { status: response.status });
}

/** The answer to one GET, for a page to draw from: value or error, or neither while it loads. */
export class Resource {
  #latest = 0;

  constructor(path) {
    this.path = path;
    this.load();
  }

  async load() {
    const turn = ++this.#latest;
    const outcome = await get(this.path).then((value) => ({ value }), (error) => ({ error }));
    if (turn !== this.#latest) return;
    ({ value: this.value, error: this.error } = outcome);
    redraw();
  }
}
