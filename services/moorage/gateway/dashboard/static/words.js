// Numbers, sizes, times and states, for people.

import { h } from "./dom.js";

const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const TODAY = new Intl.DateTimeFormat(undefined, CLOCK);
const DATED = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...CLOCK });

export const number = (amount) => NUMBER.format(amount);
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const share = (part, whole) => `${whole ? (100 * part) / whole : 0}%`;
export const naturally = new Intl.Collator("en", { numeric: true }).compare;
export const pairs = (object) =>
  Object.entries(object).map(([key, value]) => h("code.chip", {}, `${key}=${value}`));

/** Only nothing is 0%, and only all is 100%. */
export function percent(part, whole) {
  const exact = whole ? (100 * part) / whole : 0;
  if (exact > 0.001 && exact < 1) return "<1%";
  return exact > 99 && exact < 99.999 ? ">99%" : `${Math.round(exact)}%`;
}

export function size(mib) {
  const power = [3, 2, 1].find((each) => Math.abs(mib) >= 1024 ** each) ?? 0;
  return `${number(mib / 1024 ** power)} ${["MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** In the reader's own zone. */
export function time(text) {
  const date = new Date(text);
  return (date.toDateString() === new Date().toDateString() ? TODAY : DATED).format(date);
}

export function tally(names) {
  const counts = new Map();
  for (const name of names) counts.set(name, (counts.get(name) ?? 0) + 1);
  return [...counts].map(([name, amount]) => `${amount} × ${name}`).join(", ");
}

const STATES = {
  running: ["good", "●"],
  ready: ["good", "●"],
  attached: ["good", "●"],
  stopped: ["idle", "■"],
  deleted: ["idle", "–"],
  cordoned: ["idle", "‖"],
  maintenance: ["idle", "‖"],
  draining: ["idle", "↓"],
  paused: ["doubtful", "‖"],
  suspect: ["doubtful", "?"],
  unknown: ["doubtful", "?"],
  quarantined: ["doubtful", "Q"],
  unwell: ["doubtful", "!"],
  fencing: ["bad", "✕"],
  fenced: ["bad", "✕"],
  failed: ["bad", "✕"],
};

/** Each state has a sign of its own, so that none depends on colour. */
export const lookOf = (state) => STATES[state] ?? ["changing", "◌"];

export function badge(state, text = state) {
  const [tone, sign] = lookOf(state);
  return h(`span.badge.${tone}`, {}, h("span", { "aria-hidden": true }, sign), text);
}

/** What is wrong with a host, a sentence each. */
export const problemsOf = (host) =>
  [host.problem, host.rival && `${host.rival}, and is refused`, ...host.mismatches].filter(Boolean);

/** The most that there is to say against a host, in a word. */
export function conditionOf(host) {
  if (host.state !== "ready") return host.state;
  if (problemsOf(host).length) return "unwell";
  if (host.maintenance) return "maintenance";
  return host.draining ? "draining" : host.cordoned ? "cordoned" : "ready";
}
