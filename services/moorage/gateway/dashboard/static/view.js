// The address bar holds the view: ?at=RECORD&instance=NAME, or host=NAME, find=TEXT and zoom.

import { h } from "./dom.js";

const PAGES = { instance: null, host: null };

export const view = () => Object.fromEntries(new URLSearchParams(location.search));

function addressOf(changes) {
  const wanted = Object.entries({ ...view(), ...changes }).filter(([, value]) => value);
  return wanted.length ? `?${new URLSearchParams(wanted)}` : location.pathname;
}

export const redraw = () => dispatchEvent(new Event("view"));

export function go(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", addressOf(changes));
  redraw();
}

export const open = (page) => go({ ...PAGES, ...page });

/** A link that changes part of the view. With no `to`, it leads to the map. */
export function link(selector, to, attributes, ...children) {
  const text = String(new URLSearchParams(to));
  return h(selector, { href: `?${text}`, "data-to": text, ...attributes }, children);
}

export const toHost = (host) => link("a", { host }, {}, host);
export const toInstance = (instance) => link("a", { instance }, {}, instance);

function changesOf(anchor) {
  const to = Object.fromEntries(new URLSearchParams(anchor.dataset.to));
  return "at" in to || "zoom" in to ? to : { ...PAGES, ...to };
}

// A link learns the rest of the view only when it is about to be used, so that thousands of them
// need no change when the slider moves.
for (const type of ["pointerover", "focusin", "click"]) {
  document.addEventListener(type, (event) => {
    const anchor = event.target.closest?.("a[data-to]");
    if (!anchor) return;
    anchor.href = addressOf(changesOf(anchor));
    if (type === "click" && !(event.metaKey || event.ctrlKey || event.shiftKey)) {
      event.preventDefault();
      go(changesOf(anchor));
    }
  });
}

addEventListener("popstate", redraw);
