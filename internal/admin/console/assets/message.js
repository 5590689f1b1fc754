// A message's properties, headers and body.

import { html, redraw } from "./dom.js";
import * as format from "./format.js";
import { facts } from "./parts.js";

const mostHexBytes = 64 << 10;

const fields = (title, values) =>
  Object.keys(values).length > 0 && [
    html("h3", {}, title),
    facts(Object.entries(values).map(([name, value]) =>
      [format.line(name), html("code", {}, format.line(typeof value === "string" ? value : JSON.stringify(value)))])),
  ];

/** Returns a function that draws one message, and remembers how its body is shown. */
export function messageView() {
  let wantsHex = false;
  const drawn = {}; // a body may have a megabyte, and the page is drawn every second

  return (message) => {
    const { headers = {}, native = {}, size, body, body_base64: base64, truncated, ...properties } = message;
    const binary = base64 !== undefined, hex = binary || wantsHex;
    const bytes = () => (binary ? Uint8Array.from(atob(base64), (c) => c.charCodeAt(0)) : new TextEncoder().encode(body));
    const content = hex ? (drawn.hex ??= format.hexDump(bytes().subarray(0, mostHexBytes))) : (drawn.text ??= format.lines(body ?? ""));
    const cut = truncated || (hex && size > mostHexBytes);
    const choice = (label, value) =>
      html("button", { "aria-pressed": String(hex === value), onclick: () => ((wantsHex = value), redraw()) }, label);
    return [
      fields("Properties", properties), fields("Headers", headers), fields("Native fields", native),
      html("h3", {}, "Body",
        html("small", {}, format.plural(size, "byte"), binary && ", not UTF-8", cut && "; this is its beginning, and qbridge dead show prints it all"),
        !binary && html("span", { class: "choices push" }, choice("Text", false), choice("Hex", true))),
      html("pre", { id: "body", class: hex && "hex", tabindex: 0, "aria-label": "Body" }, content),
    ];
  };
}
