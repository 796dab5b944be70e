// What stands around the map: trouble, what still fits, storage, refusals and the last events.

import { arrange, byId, h, panel, quiet, update } from "./dom.js";
import { link, toHost, toInstance } from "./view.js";
import { badge, conditionOf, count, number, problemsOf, share, size, time } from "./words.js";

const MOST_HOSTS = 6;
const MOST_REFUSALS = 4;
const MOST_UNASKED = 10;

const parts = Array.from({ length: 3 }, () => h("div", {}));
const [latest, refused] = [h("div", {}), h("div", {})];
const news = h("div.news", {}, latest, refused);

export function newsOf({ seq, recent }, refusals) {
  const shown = refusals.filter((each) => each.saw <= seq).slice(0, MOST_REFUSALS);
  update(latest, recent, () => panel("Last events", lines(recent.toReversed())));
  update(refused, shown, () =>
    panel("Recent refusals", shown.length ? shown.map(refusal) : quiet("None.")),
  );
  return news;
}

export function drawSide(picture, more) {
  const hosts = picture.hosts.flatMap(troubleOf).sort((a, b) => a.rank - b.rank);
  arrange(byId("side"), [
    update(parts[0], [hosts, picture.unsettled], () => attention(hosts, picture.unsettled)),
    update(parts[1], [picture.fits, picture.asked_for], () => fits(picture)),
    update(parts[2], picture.storage, () => storage(picture.storage)),
    ...more,
  ]);
}

function troubleOf(host) {
  const state = conditionOf(host);
  const sick = host.cards.filter((card) => card.problem);
  const name = host.name;
  const ofCards = sick.map((card) => `${card.id}: ${card.problem}`);
  const cordoned = host.cards.filter((card) => card.cordon);
  const cordons = [host.cordon_reason, ...cordoned.map((card) => `${card.id} is ${card.cordon}`)];
  const detail = [...problemsOf(host), ...ofCards, ...cordons.filter(Boolean)].join("; ");
  if (state !== "ready") return [{ name, state, detail, rank: host.state === "ready" ? 2 : 0 }];
  if (cordoned.length && !sick.length) {
    const text = count(cordoned.length, "cordoned card");
    return [{ name, state: "cordoned", text, detail, rank: 2 }];
  }
  return sick.length
    ? [{ name, state: "failed", text: count(sick.length, "unhealthy card"), detail, rank: 1 }]
    : [];
}

function attention(hosts, instances) {
  const item = (to, { name, state, text, detail }) =>
    h("li", {}, h("div.heading", {}, to(name), badge(state, text)), detail && quiet(detail));
  const items = [
    ...hosts.slice(0, MOST_HOSTS).map((host) => item(toHost, host)),
    ...(hosts.length > MOST_HOSTS
      ? [h("li.quiet", {}, `and ${count(hosts.length - MOST_HOSTS, "more host")}`)]
      : []),
    ...instances.map((instance) => item(toInstance, instance)),
  ];
  return items.length > 0 && panel("Worth a look", h("ul.attention", {}, items));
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
  const open = parts[1].querySelector("details")?.open;
  const all = h(
    "details",
    { open },
    h("summary", {}, "All profiles"),
    Object.values(models).map(fitsOf),
  );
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

export function refusal({ time: when, actor, asked, code, message, request_id: id }) {
  const [headline, ...reasons] = message.split("\n");
  return h(
    "div.refusal",
    {},
    h("p", {}, headline),
    reasons.map((reason) => quiet(reason.trim())),
    h("small", { title: `request ${id}` }, `${time(when)} · ${asked.verb} by ${actor} · ${code}`),
  );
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
