// Asking first.

import { allIn, h } from "../kit/dom.js";
import { ActionForm } from "./form.js";

/** A dialog, unless one is open. @param {string} title @param {(close: () => void) => Child} fill */
export function openDialog(title, fill) {
  if (document.querySelector("dialog[open]")) return;
  const dialog = h("dialog.panel", { "aria-label": title });
  dialog.addEventListener("close", () => dialog.remove());
  dialog.append(
    h(
      "div",
      {},
      // With the focus in a field, a second Enter would agree to a plan that nobody has read.
      h("h2", { tabindex: -1 }, title),
      fill(() => dialog.close()),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  allIn(dialog, "[autofocus], h2").at(-1)?.focus();
}

/** @param {Action} action @param {string} [key] of a command that got no answer */
export function askFirst(action, key) {
  openDialog(action.title, (close) => {
    const cancel = h("button", { type: "button", on: { click: close } }, "Cancel");
    const form = new ActionForm(action, { cancel, done: close, key });
    form.replan();
    return form.node;
  });
}

/** @param {string} text @param {string} subject what it acts on @param {() => unknown} click */
export const actionButton = (text, subject, click) =>
  h("button", { type: "button", "data-key": `${text} ${subject}`, on: { click } }, text);

/** A button that opens a dialog. @param {string} text @param {string} subject @param {() => Action} make */
export const offer = (text, subject, make) =>
  actionButton(`${text}…`, subject, () => askFirst(make()));

addEventListener("popstate", () => document.querySelector("dialog")?.close());

// The second click of a double click would hit whatever the first has put under the pointer.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !(event.target instanceof HTMLButtonElement)) return;
    if (!event.target.closest("dialog, .buttons")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
