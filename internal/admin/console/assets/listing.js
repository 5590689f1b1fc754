// A table that is filtered, sorted and paged as the address says. It draws one page, so its cost does not grow with the catalog.

import { change, parameter } from "./address.js";
import { html } from "./dom.js";
import * as format from "./format.js";
import { isPointingInto } from "./pointer.js";

export const pageSize = 50;
export const byName = new Intl.Collator(undefined, { numeric: true }).compare;
export const collectionOf = (name) => (name.includes("/") ? name.slice(0, name.indexOf("/")) : "");

export const pageIndex = () => Math.max(0, (Number.parseInt(parameter("page")) || 1) - 1);

/** A choice among [value, label] pairs or plain values, which is kept in the address. */
export function select(name, title, choices, chosen = parameter(name), alsoChange = {}) {
  const pairs = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  if (!pairs.some(([value]) => value === chosen)) pairs.push([chosen, chosen]); // from an old link
  return html("select", { id: `${name}-filter`, "data-key": name, "aria-label": title, onchange: (event) => change({ ...alsoChange, [name]: event.target.value }) },
    pairs.map(([value, label]) => html("option", { value, selected: value === chosen }, label)));
}

export const searchBox = (title, oninput = (q) => change({ q })) =>
  html("input", { id: "search", type: "search", value: parameter("q"), placeholder: title, "aria-label": title, "aria-keyshortcuts": "/", oninput: (event) => oninput(event.target.value) });

export function pager(first, shown, total) {
  const turn = (label, by, possible) =>
    html("button", { "aria-disabled": !possible && "true", onclick: () => possible && change({ page: first / pageSize + 1 + by }) }, label);
  return total > pageSize && html("div", { class: "pager" },
    `${format.count(first + 1)}–${format.count(first + shown)} of ${format.count(total)}`, turn("Previous", -1, first > 0), turn("Next", 1, first + shown < total));
}

/**
 * Each column has a title and a cell for a row, and may have an order, a class, and plain if the cell needs no title. Each filter has the name
 * of its parameter, the words for no choice, and the values that a row has. A row has a name.
 */
export class Listing {
  #shown = { address: null, names: [] };

  constructor(id, columns, filters) {
    Object.assign(this, { id, columns, filters });
  }

  filter(rows) {
    const words = parameter("q").toLowerCase().split(/\s+/);
    const chosen = this.filters.map(({ name, values }) => [parameter(name), values]).filter(([value]) => value);
    return rows.filter((row) => chosen.every(([value, values]) => values(row).includes(value)) && words.every((word) => row.name.toLowerCase().includes(word)));
  }

  controls(rows) {
    return html("div", { class: "filters" }, this.filters.map(({ name, any, values, order }) => {
      const choices = order ?? [...new Set(rows.flatMap(values))].filter(Boolean).sort(byName);
      return (choices.length > 0 || parameter(name) !== "") && select(name, any, [["", any], ...choices]);
    }), searchBox("Search by name"));
  }

  /** Takes all rows, and what to show if there are none. */
  table(rows, none) {
    const sorted = this.columns.find(({ title, order }) => order && title.toLowerCase() === (parameter("sort") || "state"));
    const order = sorted?.order ?? (() => 0);
    const found = this.filter(rows).sort((a, b) => order(a) - order(b) || Boolean(a.own) - Boolean(b.own) || byName(a.name, b.name));
    const first = pageSize * Math.max(0, Math.min(pageIndex(), Math.ceil(found.length / pageSize) - 1));
    const page = this.#steady(found.slice(first, first + pageSize), rows);
    if (page.length === 0) return html("p", { class: "empty" }, rows.length > 0 ? "No queue matches." : none);
    const heading = (column) => html("th", { class: column.class, "aria-sort": column === sorted && (column.class === "number" ? "descending" : "ascending") },
      column.order ? html("button", { onclick: () => change({ sort: column.title.toLowerCase() }) }, column.title) : column.title);
    return [
      html("div", { class: "scrolls" }, html("table", { id: this.id },
        html("thead", {}, html("tr", {}, this.columns.map((column) => (column.title ? heading(column) : html("td", {}))))),
        html("tbody", {}, page.map((row) => html("tr", { "data-key": row.name, class: row.own && "own" }, cells(this.columns, row)))))),
      pager(first, page.length, found.length),
    ];
  }

  /** Keeps the rows in their places while the pointer is among them. */
  #steady(page, rows) {
    if (this.#shown.address === location.hash && isPointingInto(`#${this.id} tbody`)) {
      const now = new Map(rows.map((row) => [row.name, row]));
      page = [...new Set([...this.#shown.names.map((name) => now.get(name)).filter(Boolean), ...page])].slice(0, pageSize);
    }
    this.#shown = { address: location.hash, names: page.map((row) => row.name) };
    return page;
  }
}

/** The first column names the row. On a narrow screen, each other cell shows its title. */
export const cells = (columns, row) =>
  columns.map((column, i) => (i === 0 ? html("th", { scope: "row" }, column.cell(row)) : html("td", { class: column.class, "data-title": !column.plain && column.title }, column.cell(row))));
