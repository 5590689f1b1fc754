// Numbers, times and bytes, as an operator reads them.

const whole = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (n) => (n == null ? "–" : n < 1e7 ? whole.format(n) : compact.format(n));

/** Takes a total, which is a lower bound if a part of it is unknown. */
export const atLeast = ({ n, unknown }) => (unknown === 0 ? count(n) : n > 0 ? `≥ ${count(n)}` : "–");

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export function rate(perSecond) {
  if (perSecond == null) return "–";
  if (perSecond > 0 && perSecond < 9.95) return `${Math.max(perSecond, 0.1).toFixed(1)}/s`;
  return `${(perSecond < 1e4 ? whole : compact).format(Math.round(perSecond))}/s`;
}

export function duration(seconds) {
  const [size, unit] = seconds >= 172800 ? [86400, "d"] : seconds >= 7200 ? [3600, "h"] : seconds >= 120 ? [60, "min"] : [1, "s"];
  return `${Math.floor(Math.max(seconds, 0) / size)} ${unit}`;
}

/** The age of a flow's oldest message, marked where it is only a lower bound. */
export const age = ({ oldest, oldestExact }) => (oldest < 1 ? "–" : `${oldestExact ? "" : "≥ "}${duration(oldest)}`);

/** Takes a time that the bridge gave, and its time now, so that the browser's clock does not matter. */
export const between = (earlier, later) => duration((Date.parse(later) - Date.parse(earlier)) / 1000);

export function bytes(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 4);
  return `${Number((n / 1024 ** power).toPrecision(3))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** Rounds down, so that 100% means all. */
export const share = (part) => `${Math.floor(100 * part)}%`;

export const are = (n, noun) => `${plural(n, noun)} ${n === 1 ? "is" : "are"}`;
export const have = (n, noun) => `${plural(n, noun)} ${n === 1 ? "has" : "have"}`;

export const moment = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

const hex = (n, digits) => n.toString(16).padStart(digits, "0");
const shortEscapes = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

function spell(character) {
  const code = character.codePointAt(0);
  return shortEscapes[character] ?? (code < 0x100 ? `\\x${hex(code, 2)}` : `\\u${hex(code, 4)}`);
}

/** Spells out the characters that would hide, break or reorder a line. */
export const line = (text) => text.replace(/[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu, spell);

/** Is line for a body, which keeps its line breaks and tabs. */
export const lines = (text) => text.replace(/(?![\n\t]|\r\n)[\p{Cc}\p{Bidi_Control}]/gu, spell);

export function hexDump(data) {
  const rows = [];
  for (let offset = 0; offset < data.length; offset += 16) {
    const row = [...data.subarray(offset, offset + 16)];
    const text = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "."));
    rows.push(`${hex(offset, 6)}  ${row.map((byte) => hex(byte, 2)).join(" ").padEnd(47)}  ${text.join("")}`);
  }
  return rows.join("\n");
}
