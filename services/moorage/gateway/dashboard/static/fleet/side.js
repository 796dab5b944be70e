// What stands around the map: what still fits, storage, refusals and the last events.

import { arrange, byId, h, update } from "../kit/dom.js";
import { folded, meter, panel, quiet } from "../kit/parts.js";
import { link } from "../kit/view.js";
import { count, number, size, time } from "../kit/words.js";
import { refusalsPanel } from "./refusals.js";

const MOST_UNASKED = 10;

const [room, pools, latest, refused] = Array.from({ length: 4 }, () => h("div", {}));
const news = h("div.news", {}, latest, refused);

/** @param {FleetPicture} picture @param {Parameters<typeof refusalsPanel>[0]} refusals */
export function newsOf({ recent }, refusals) {
  update(latest, recent, () => panel("Last events", lines(recent.toReversed())));
  update(refused, refusals, () => refusalsPanel(refusals));
  return news;
}

/** @param {FleetPicture} picture @param {Node[]} more */
export function drawSide(picture, more) {
  arrange(byId("side"), [
    update(room, [picture.fits, picture.asked_for], () => fits(picture)),
    update(pools, picture.storage, () => storage(picture.storage)),
    ...more,
  ]);
}

/** @param {Record<string, number>} profiles */
export function fitsOf(profiles) {
  const cells = Object.entries(profiles).map(([profile, amount]) =>
    h(
      `li.${amount ? "" : "none"}`,
      { "data-profile": profile },
      h("span", {}, profile),
      h("b", {}, number(amount)),
    ),
  );
  return h("ul.fits", {}, cells);
}

/** A few models have a hundred profiles, so those that nobody has asked for are folded away. @param {FleetPicture} picture */
function fits({ fits: models, asked_for: asked }) {
  const totals = new Map();
  for (const [profile, amount] of Object.values(models).flatMap(Object.entries)) {
    if (asked.includes(profile) || !asked.length)
      totals.set(profile, (totals.get(profile) ?? 0) + amount);
  }
  const first = Object.fromEntries([...totals].slice(0, asked.length || MOST_UNASKED));
  const all = folded("profiles", "All profiles", Object.values(models).map(fitsOf));
  const note = "By room on cards alone, and if no other profile came.";
  return panel(
    "Still fits",
    Object.keys(models).length ? [fitsOf(first), all, quiet(note)] : quiet("No cards."),
  );
}

/** @param {(api.PoolView & {pools?: number})[]} pools */
export function storage(pools) {
  /** @param {(typeof pools)[number]} pool */
  const item = (pool) => {
    const where = pool.shared
      ? "shared"
      : pool.pools
        ? `on ${count(pool.pools, "host")}`
        : "on this host";
    return h(
      "div.pool",
      {},
      h(
        "div.heading",
        {},
        h("span", {}, `${pool.name} `, h("small", {}, where)),
        `${size(pool.free_mib)} free`,
      ),
      meter(pool.claimed_mib, pool.size_mib),
      quiet(`${size(pool.claimed_mib)} of ${size(pool.size_mib)} claimed`),
    );
  };
  return panel("Storage", pools.length ? pools.map(item) : quiet("No pools."));
}

/** Events, each with a link to the moment just after it. @param {api.Line[]} entries */
export const lines = (entries) =>
  h(
    "ol.lines",
    {},
    entries.map(({ seq, time: when, kind, actor, text }) =>
      h(
        "li",
        {},
        link("a", { at: seq }, { title: `Go to record ${seq}` }, time(when)),
        h(
          "div",
          {},
          h("b", {}, kind),
          actor.startsWith("user:") && h("small", {}, ` by ${actor.slice(5)}`),
          quiet(text),
        ),
      ),
    ),
  );
