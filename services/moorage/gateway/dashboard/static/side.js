// What stands around the map: what still fits, storage, refusals and the last events.

import { arrange, byId, folded, h, panel, quiet, update } from "./dom.js";
import { refusalsPanel } from "./refusals.js";
import { link } from "./view.js";
import { count, number, share, size, time } from "./words.js";

const MOST_UNASKED = 10;

const [room, pools, latest, refused] = Array.from({ length: 4 }, () => h("div", {}));
const news = h("div.news", {}, latest, refused);

export function newsOf({ recent }, refusals) {
  update(latest, recent, () => panel("Last events", lines(recent.toReversed())));
  update(refused, refusals, () => refusalsPanel(refusals));
  return news;
}

export function drawSide(picture, more) {
  arrange(byId("side"), [
    update(room, [picture.fits, picture.asked_for], () => fits(picture)),
    update(pools, picture.storage, () => storage(picture.storage)),
    ...more,
  ]);
}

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

/** A few models have a hundred profiles, so those that nobody has asked for are folded away. */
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

export function storage(pools) {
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
      h("span.meter", {}, h("i", { style: { width: share(pool.claimed_mib, pool.size_mib) } })),
      quiet(`${size(pool.claimed_mib)} of ${size(pool.size_mib)} claimed`),
    );
  };
  return panel("Storage", pools.length ? pools.map(item) : quiet("No pools."));
}

/** Events, each with a link to the moment just after it. */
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
