// The URL's fragment, which holds the page and its filters, so that a view can be reloaded, bookmarked and sent on.

import { redraw } from "./dom.js";

export const path = () => location.hash.split("?")[0];

const parameters = () => new URLSearchParams(location.hash.slice(path().length + 1));

export const parameter = (name) => parameters().get(name) ?? "";

/** Leaves out the parameters that are empty. */
export function link(path, values = {}) {
  const query = String(new URLSearchParams(Object.entries(values).filter(([, value]) => value)));
  return query ? `${path}?${query}` : path;
}

/** Changes parameters of the open page, which goes back to its first rows unless told otherwise. It adds nothing to the history. */
export function change(values) {
  history.replaceState(null, "", link(path() || "#/", { ...Object.fromEntries(parameters()), page: "", ...values }));
  redraw();
}

export const queueLink = (name) => link("#/queue", { name });
export const exchangeLink = (name) => link("#/exchange", { name });
export const deadLink = (queue) => link("#/dead", { queue });
