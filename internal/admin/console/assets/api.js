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

/** Keeps the token if the bridge accepts it, and otherwise throws. An error has a status only if the bridge has answered. */
export async function unlock(token) {
  await call("token", { token, timeout: readTimeout });
  sessionStorage.setItem(tokenKey, token);
  redraw();
}

export const getFlows = () => call("flows", { timeout: readTimeout });
export const get = (path) => call(path, {});
export const post = (path, body) => call(path, { method: "POST", body: JSON.stringify(body) });

// A header's value is bytes, one to a character.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

async function call(path, { method, body, token = sessionStorage.getItem(tokenKey), timeout = workTimeout }) {
  const headers = token === null ? {} : { Authorization: `Bearer ${asBytes(token)}` };
  let response, answer;
  try {
    response = await fetch(`api/v1/${path}`, { method, body, headers, signal: AbortSignal.timeout(timeout) });
    answer = await response.json();
  } catch {
    throw new Error(response ? `The answer was not the bridge's (HTTP ${response.status}).` : "The bridge does not answer.");
  }
  if (response.ok) return answer;
  if ([401, 403].includes(response.status) && token !== null && token === sessionStorage.getItem(tokenKey)) lock();
  throw Object.assign(new Error(answer.error), { status: response.status });
}
