// A message's properties, headers and body.

import { html, redraw } from "./dom.js";
import * as format from "./format.js";
import { facts } from "./parts.js";

const mostHexBytes = 64 << 10;
const mostOfAValue = 2000;

// A browser can take minutes to lay out one long line. So a body is many short blocks, laid out only once they are in sight.
const blockSize = 2000;

/** Cuts text after a line where it can, and never within a character. */
function blocks(text) {
  const all = [];
  for (let start = 0, end; start < text.length; start = end) {
    const block = text.slice(start, start + blockSize);
    end = start + (start + blockSize >= text.length ? block.length : block.lastIndexOf("\n") + 1 || block.length - !block.isWellFormed());
    all.push(text.slice(start, end));
  }
  return all;
}

const short = (text) => format.line(text.length > mostOfAValue ? `${text.slice(0, mostOfAValue).toWellFormed()}…` : text);

const fields = (title, values = []) =>
  values.length > 0 && [
    html("h3", {}, title),
    facts(values.map(({ name, type, value }) => [short(name), [html("code", { class: "value" }, short(value)), type && html("span", { class: "type" }, type)]])),
  ];

/** Returns a function that draws one message, and remembers how its body is shown. */
export function messageView() {
  let wantsHex = false;
  const drawn = {}; // a body may have a megabyte, and the page is drawn every second

  return ({ message, reading }) => {
    const { headers, native, size, body, body_base64: base64, truncated, ...properties } = message;
    const text = reading.charset ? reading.text ?? "" : base64 === undefined ? body ?? "" : null;
    const hex = text === null || wantsHex;
    const bytes = () => (base64 === undefined ? new TextEncoder().encode(body) : Uint8Array.from(atob(base64), (c) => c.charCodeAt(0)));
    const content = hex ? (drawn.hex ??= blocks(format.hexDump(bytes().subarray(0, mostHexBytes)))) : (drawn.text ??= blocks(format.lines(text)));
    const cut = hex ? size > mostHexBytes : reading.charset ? reading.truncated : truncated;
    const choice = (label, value) =>
      html("button", { "aria-pressed": String(hex === value), onclick: () => ((wantsHex = value), redraw()) }, label);
    return [
      fields("Properties", Object.entries(properties).map(([name, value]) => ({ name, value: String(value) }))),
      fields("Headers", reading.headers), fields("Native fields", reading.native),
      html("h3", {}, "Body",
        html("small", {}, format.plural(size, "byte"), reading.charset && `, in ${reading.charset}`, text === null && ", not text",
          cut && "; this is its beginning, and qbridge dead show --raw prints it all"),
        text !== null && html("span", { class: "choices push" }, choice("Text", false), choice("Hex", true))),
      html("pre", { id: "body", class: hex && "hex", tabindex: 0, "aria-label": "Body" }, content.map((block, i) => html("span", { class: i > 1 && "later" }, block))),
    ];
  };
}
