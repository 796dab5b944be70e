// A card as a bar: its vGPUs, what is left, and below them what is reserved.

import { h } from "../kit/dom.js";
import { link } from "../kit/view.js";
import { conditionOf, lookOf, percent, share } from "../kit/words.js";

/** @type {Record<string, string>} */
const CAUSES = {
  fragments: "nothing that is asked for fits in what is left",
  cpu: "its host has too few vCPUs left",
  memory: "its host has too little memory left",
};
/** Finer slots than these would be a blur. */
const MOST_RULED = 16;

/** @typedef {{from: number, size: number, block?: Block}} Run */

/** What the part of a card that is not allocated amounts to. @param {api.Bar} card @param {MapHost} host */
export function restOf(card, host) {
  if (card.problem) return ["unhealthy", card.problem];
  if (card.cordon) return ["unavailable", card.cordon];
  if (!host.is_open) return ["unavailable", `its host is ${conditionOf(host)}`];
  return card.stranded ? ["stranded", CAUSES[card.stranded]] : ["free", ""];
}

/**
 * The whole card from left to right. A run with no block is a gap.
 * @param {Block[]} blocks @param {api.Bar} card
 */
export function runsOf(blocks, { capacity, is_positioned }) {
  /** @type {Run[]} */
  const runs = [];
  let from = 0;
  const inOrder = is_positioned
    ? blocks.toSorted((a, b) => (a[3] ?? capacity) - (b[3] ?? capacity))
    : blocks;
  for (const block of inOrder) {
    const [, size, , start] = block;
    if (start !== null && start > from) runs.push({ from, size: start - from });
    from = Math.max(from, start ?? 0);
    runs.push({ from, size, block });
    from += size;
  }
  return from < capacity ? [...runs, { from, size: capacity - from }] : runs;
}

/** @param {Run} run */
const slotsOf = ({ from, size }) =>
  size > 1 ? `slots ${from} to ${from + size - 1}` : `slot ${from}`;

/** @param {api.Bar} card @param {MapHost} host */
export function cardRow(card, host, wanted = "") {
  const { capacity, is_positioned, reserved } = card;
  const parts = runsOf(card.vgpus, card).map((run) =>
    run.block ? vgpu(run, run.block, card, host, wanted) : gap(run, card, host),
  );
  const slots = is_positioned && capacity <= MOST_RULED ? [...Array(capacity).keys()] : [];
  return h(
    `div.card.${card.problem ? "sick" : ""}`,
    {},
    h(
      "span.model",
      { title: `${card.model} ${card.id} ${card.problem ?? card.cordon ?? ""}` },
      card.problem && "✕ ",
      card.model,
    ),
    h(
      "div.lanes",
      {},
      h("div.bar", {}, parts),
      slots.length > 0 &&
        h(
          "div.slots",
          { "aria-hidden": true },
          slots.map((slot) => h("i", {}, slot)),
        ),
      reserved &&
        h(
          "div.bar.reservations",
          {},
          runsOf(reserved, card).map((run) => reservation(run, card)),
        ),
    ),
  );
}

/** @param {Run} run @param {api.Bar} card */
const widthOf = (run, card) => ({ flex: `0 1 ${share(run.size, card.capacity)}` });

/** @param {Run} run @param {Block} block @param {api.Bar} card @param {MapHost} host @param {string} wanted */
function vgpu(run, [profile, , instance], card, host, wanted) {
  const state = instance && host.not_running[instance];
  const label = [
    `${instance ?? "not made by Moorage"}: ${profile}`,
    card.is_positioned && slotsOf(run),
    state,
    card.problem && "on an unhealthy card",
  ]
    .filter(Boolean)
    .join(", ");
  const look = { title: label, style: widthOf(run, card) };
  if (instance === null) return h("span.vgpu.foreign", look, "foreign");
  const is = wanted && label.toLowerCase().includes(wanted) ? "found" : "";
  return link(
    `a.vgpu.${is}.${card.problem ? "unhealthy" : state ? "held" : ""}`,
    { instance },
    { ...look, "aria-label": label },
    h("span", {}, state && `${lookOf(state)[1]} `, instance),
    " ",
    h("small", {}, profile),
  );
}

/** @param {Run} run @param {api.Bar} card @param {MapHost} host */
function gap(run, card, host) {
  const [kind, why] = restOf(card, host);
  const part = card.is_positioned ? slotsOf(run) : percent(run.size, card.capacity);
  const text = run.size === card.capacity ? kind : `${part} ${kind}`;
  const look = { title: why ? `${text}: ${why}` : text, style: widthOf(run, card) };
  return h(`span.rest.${kind}`, look, h("span", {}, card.is_positioned ? kind : text));
}

/** @param {Run} run @param {api.Bar} card */
function reservation(run, card) {
  const [profile, , instance] = run.block ?? [];
  const style = widthOf(run, card);
  if (!instance) return h("span", { style });
  const label = `${profile} reserved for ${instance}`;
  return link(
    "a.reserved",
    { instance },
    { title: label, "aria-label": label, style },
    h("span", {}, `for ${instance}`),
  );
}
