// Exchanges: their list on the first page, and a page for each.

import { exchangeLink, parameter, queueLink } from "./address.js";
import { html } from "./dom.js";
import * as format from "./format.js";
import { byName } from "./listing.js";
import { live } from "./live.js";
import { card, empty, facts, kindOf, pending } from "./parts.js";
import { Resource } from "./resource.js";

const mostShown = 200;

const byExchange = () => Map.groupBy(live.bridge.exchanges ?? [], ({ exchange }) => exchange);
const routes = ({ routing, system }) => routing && !live.bridge.health[system]?.unreachable;
const health = (place) => html("span", { class: `badge ${routes(place) ? "running" : "waiting"}` }, `${routes(place) ? "routes" : "may not route"} on ${place.system}`);
const others = (all, noun) => all.length > mostShown && empty(`And ${format.plural(all.length - mostShown, `more ${noun}`)}.`);

export function exchanges() {
  const all = [...byExchange()].sort(([a, x], [b, y]) => x.every(routes) - y.every(routes) || byName(a, b));
  return all.length > 0 && card("Exchanges", html("small", {}, "Each system routes them itself, into the queues above."),
    html("table", { id: "exchanges" }, html("tbody", {}, all.slice(0, mostShown).map(([name, places]) =>
      html("tr", { "data-key": name },
        html("th", { scope: "row" }, html("a", { href: exchangeLink(name) }, name)),
        html("td", { class: "faint route" }, `${places[0].type}, to ${format.plural(places[0].queues, "queue")}`),
        html("td", { class: "badges" }, places.map(health)))))),
    others(all, "exchange"));
}

export function exchangePage() {
  const name = parameter("name"), resource = new Resource({ follow: true });
  return () => {
    const places = byExchange().get(name);
    if (!places) return empty(`The bridge has no exchange named “${format.line(name)}”.`);
    const { value } = resource.at(`exchanges/${encodeURIComponent(name)}`);
    return [
      html("div", { class: "title" }, html("h1", {}, name), html("span", { class: "faint" }, `${places[0].type} exchange`)),
      !value ? pending(resource) : html("div", { class: "pair" },
        card("Systems", false, facts(places.map((place) => [place.system, [
          html("code", {}, value.addresses[place.system]), html("small", {}, `on ${kindOf(place.system)}`), health(place), place.reason && html("small", {}, format.line(place.reason)),
        ]]))),
        card("Bindings", false, facts(value.bindings.slice(0, mostShown).map(({ queue, keys }) =>
          [html("a", { href: queueLink(queue) }, queue), keys ? html("code", {}, format.line(keys.join(", "))) : "every event"])), others(value.bindings, "queue"))),
    ];
  };
}
