// The controls of forms.

import { h } from "../kit/dom.js";
import { quiet } from "../kit/parts.js";
import { sentence } from "../kit/words.js";
import { inPageTerms, LABELS } from "./terms.js";

export const NAME = {
  pattern: "[a-z0-9]([a-z0-9\\-]*[a-z0-9])?",
  maxlength: 63,
  title: "Lower-case letters, digits and hyphens, with no hyphen at either end",
  autocapitalize: "none",
  autocomplete: "off",
  spellcheck: "false",
};

let ids = 0;

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export function field(label, control, hint) {
  control.id = `field-${++ids}`;
  if (hint) control.setAttribute("aria-describedby", `hint-${ids}`);
  const parts = [h("label", { for: control.id }, label), control];
  return h("div.field", {}, parts, hint && h("small", { id: `hint-${ids}` }, hint));
}

/** @param {string} name @param {Attributes} [attributes] */
export const input = (name, attributes = {}) => h("input", { name, ...attributes });

/** @param {string} name @param {number} value @param {Attributes} [attributes] */
export const amount = (name, value, attributes = {}) =>
  input(name, { type: "number", min: 1, required: true, value, ...attributes });

/** @typedef {string | [value: string | number, text: string]} Option */

/** @param {Option[]} all */
export const options = (all) =>
  all.map((each) => {
    const [value, text] = Array.isArray(each) ? each : [each, each];
    return h("option", { value }, text);
  });

/** @param {string} name @param {Option[]} all @param {string | null} [chosen] */
export function choice(name, all, chosen) {
  const select = h("select", { name }, options(all));
  for (const option of select.options) option.defaultSelected = option.value === chosen;
  return select;
}

/** @param {keyof typeof LABELS} name @param {string} hint */
export function box(name, hint, checked = false) {
  const made = field(LABELS[name], input(name, { type: "checkbox", checked }), hint);
  made.className = "box";
  return made;
}

/** @param {HTMLFormElement} form @returns {Values} */
export const valuesOf = (form) =>
  Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]));

/** @param {import("../kit/gateway.js").Refused} refused */
export function problem({ message }) {
  const [headline, ...reasons] = inPageTerms(message).split("\n");
  return h(
    "div.problem",
    {},
    h("p", {}, sentence(headline)),
    reasons.map((each) => quiet(each.trim())),
  );
}

/** @param {HTMLInputElement} control */
export function whatIsWrong({ labels, validity, title, validationMessage }) {
  if (validity.valueMissing) return "Fill in the form to see what would happen.";
  return sentence(
    `${labels?.[0].textContent}: ${(validity.patternMismatch && title) || validationMessage}`,
  );
}
