// The pieces that the views are laid out with.

import { h } from "../dom.js";
import { UNKNOWN } from "../format.js";
import { backTo } from "../route.js";

const NEARLY_FULL = 0.9;

/** The tones are good, warn, bad, busy and simulated. */
export const badge = (text, tone, title) => h("span.badge", { class: tone, title }, text);
export const simulatedBadge = () => badge("Simulated", "simulated", "This is not real hardware");
export const emptyState = (title, text, ...actions) => h("div.empty", h("h2", title), h("p", text), actions);

export function heading({ title, back, about, badges }, ...actions) {
  return h(
    "div.heading",
    h(
      "div",
      back && h("a.back", { href: backTo(back.toLowerCase()) }, `← ${back}`),
      h("div.title", h("h1", title), badges),
      about && h("p.muted", about),
    ),
    h("div.actions", actions),
  );
}

/** Use against a limit, which turns amber near it and red past it. A `calm` one is fine when it is full. */
export function bar(label, used, limit, { calm = false } = {}) {
  const part = limit ? used / limit : Number(used > 0) * 2;
  const tone = !calm && (part > 1 ? "bad" : part >= NEARLY_FULL && "warn");
  const range = { "aria-valuemin": 0, "aria-valuemax": limit, "aria-valuenow": Math.min(used, limit) };
  return h("div.bar", { role: "meter", "aria-label": label, ...range, class: tone, "--part": Math.min(part, 1) });
}

/**
 * A column is its title, or `{title, href, sorted}` if a link sorts by it, where `sorted` is "ascending" or "descending"
 * while it does. Each row is `{key, cells}`. On a phone each row becomes a card, whose cells carry their titles.
 */
export function table(label, columns, rows) {
  const cell = (content, index) =>
    index
      ? h("td", { "data-title": columns[index].title ?? columns[index] }, content)
      : h("th", { scope: "row" }, content);
  const head = (column) =>
    h(
      "th",
      { scope: "col", "aria-sort": column.sorted },
      column.href ? h("a.sort", { href: column.href }, column.title) : (column.title ?? column),
    );
  const row = ({ key, cells }) => h("tr", { key }, cells.map(cell));
  return h(
    "div.card.scroll",
    h("table", { "aria-label": label }, h("thead", h("tr", columns.map(head))), h("tbody", rows.map(row))),
  );
}

/** `links` maps each tab's text to its address. */
export function tabs(label, links, current) {
  const tab = ([text, href]) => h("a", { href, "aria-current": text === current && "page" }, text);
  return h("nav.tabs", { "aria-label": label }, Object.entries(links).map(tab));
}

export function facts(entries) {
  const fact = ([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value || UNKNOWN));
  return h("dl.facts", entries.filter(Boolean).map(fact));
}

export function missingNote(services) {
  const text = `No answer from ${services.join(" or ")}, so some of this is left out.`;
  return services.length > 0 && h("p.note.warn", { role: "alert" }, text);
}
