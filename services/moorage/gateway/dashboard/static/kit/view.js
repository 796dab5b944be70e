// The address bar holds the view: one of page, project, instance and host; and at, find and zoom.

import { around, h } from "./dom.js";

const PAGES = { page: null, project: null, instance: null, host: null };

/** @returns {View} */
export const view = () => Object.fromEntries(new URLSearchParams(location.search));

/** @param {Changes} parts */
const queryOf = (parts) =>
  new URLSearchParams(Object.entries(parts).map(([key, value]) => [key, String(value ?? "")]));

/** @param {Changes} changes */
function addressOf(changes) {
  const wanted = Object.entries({ ...view(), ...changes }).filter(([, value]) => value);
  return wanted.length ? `?${queryOf(Object.fromEntries(wanted))}` : location.pathname;
}

export const redraw = () => dispatchEvent(new Event("view"));

/** @param {Changes} changes */
export function go(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", addressOf(changes));
  redraw();
}

/** Only the map, hosts and instances have a past. @param {Changes} to @returns {Changes} */
const leaving = (to) => ({
  ...PAGES,
  ...((to.page || to.project) && { at: null, find: null }),
  ...to,
});

/** @param {Changes} page */
export const open = (page) => go(leaving(page));

/**
 * A link that changes part of the view. With an empty `to`, it leads to the first page.
 * @param {string} selector @param {Changes} to @param {Attributes} attributes @param {Child[]} children
 * @returns {HTMLElement}
 */
export function link(selector, to, attributes, ...children) {
  const text = String(queryOf(to));
  return h(selector, { href: `?${text}`, "data-to": text, ...attributes }, children);
}

/** @param {string} host */
export const toHost = (host) => link("a", { host }, {}, host);
/** @param {string} project */
export const toProject = (project) => link("a", { project }, {}, project);
/** @param {string} instance its full name @param {string} [text] */
export const toInstance = (instance, text = instance) => link("a", { instance }, {}, text);

/** @param {HTMLElement} anchor */
function changesOf(anchor) {
  const to = Object.fromEntries(new URLSearchParams(anchor.dataset.to));
  return "at" in to || "zoom" in to ? to : leaving(to);
}

// A link learns the rest of the view only when it is about to be used, so that thousands of them
// need no change when the slider moves.
for (const type of ["pointerover", "focusin"]) {
  document.addEventListener(type, (event) => {
    const anchor = around(event, "a[data-to]");
    anchor?.setAttribute("href", addressOf(changesOf(anchor)));
  });
}

document.addEventListener("click", (event) => {
  const anchor = around(event, "a[data-to]");
  if (!anchor || event.metaKey || event.ctrlKey || event.shiftKey) return;
  event.preventDefault();
  go(changesOf(anchor));
});

addEventListener("popstate", redraw);
