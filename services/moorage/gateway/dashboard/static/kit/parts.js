// What pages are made of.

import { h, present } from "./dom.js";
import { lookOf, number, share } from "./words.js";

/** @param {string} heading @param {Child[]} children */
export const panel = (heading, ...children) => panelWith(heading, null, children);

/** A panel with controls beside its heading. @type {(heading: string, ...rest: Child[]) => HTMLElement} */
export const panelWith = (heading, controls, ...children) =>
  h(
    "section.panel",
    { "aria-label": heading },
    h("div.heading", {}, h("h2", {}, heading), controls),
    children,
  );

/** @param {string} label @param {string} value @param {Child[]} rest */
export const total = (label, value, ...rest) =>
  h("div.panel", { "data-total": label }, h("h2", {}, label), h("strong", {}, value), rest);

/** @param {string} name @param {Child[]} rest */
export const title = (name, ...rest) => h("div.title", {}, h("h1", {}, name), rest);

/** @param {Child[]} children */
export const quiet = (...children) => h("p.quiet", {}, children);

/** @param {Child[]} children */
export const notice = (...children) => h("p.notice", {}, children);

/** @param {Child[]} children */
export const paragraph = (...children) => h("p", {}, children);

/** @param {string} text */
export const code = (text) => h("code", {}, text);

/** @param {Record<string, string>} object */
export const chips = (object) =>
  Object.entries(object).map(([key, value]) => h("code.chip", {}, `${key}=${value}`));

/** @param {Child} wide @param {Child} narrow */
export const columns = (wide, narrow) =>
  h("div.columns", {}, h("div", {}, wide), h("div", {}, narrow));

/** @param {number} part @param {number} whole */
export const meter = (part, whole) =>
  h("span.meter", {}, h("i", { style: { width: share(part, whole) } }));

/** @param {string} state @param {string} [text] */
export function badge(state, text = state) {
  const [tone, sign] = lookOf(state);
  return h(`span.badge.${tone}`, {}, h("span", { "aria-hidden": true }, sign), text);
}

/** A button that is found again after an update. @type {(key: string, text: string, click: () => void) => Child} */
export const button = (key, text, click) =>
  h("button.more", { type: "button", "data-key": key, on: { click } }, text);

/** @param {string} key @param {string} text @param {Child[]} children */
export const folded = (key, text, ...children) =>
  h("details", {}, h("summary", { "data-key": key }, text), children);

/**
 * The first few of some items, and the others behind a word.
 * @template Item
 * @param {string} key @param {Item[]} items @param {number} most @param {(some: Item[]) => Child} wrap
 * @returns {Child}
 */
export const fewOf = (key, items, most, wrap) => [
  wrap(items.slice(0, most)),
  items.length > most &&
    folded(key, `and ${number(items.length - most)} more`, wrap(items.slice(most))),
];

/** On a narrow screen each row is a block, whose cells have labels. @type {(headings: string[], rows: Child[][]) => Child} */
export function table(headings, rows) {
  /** @param {Child[]} cells */
  const row = (cells) => cells.map((cell, n) => h("td", { "data-label": headings[n] }, cell));
  const head = headings.map((text) =>
    h("th", { scope: "col" }, text || h("span.unseen", {}, "Actions")),
  );
  const body = rows.map((cells) => h("tr", {}, row(cells)));
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

/** @param {Record<string, Child>} pairs */
export const facts = (pairs) =>
  h(
    "dl",
    {},
    Object.entries(pairs)
      .filter(([, value]) => present(value).length)
      .map(([term, value]) => [h("dt", {}, term), h("dd", {}, value)]),
  );
