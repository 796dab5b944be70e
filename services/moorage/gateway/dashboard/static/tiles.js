// A host on the map: large, with every vGPU named, or small enough for thousands.

import { h, svg } from "./dom.js";
import { link } from "./view.js";
import { badge, conditionOf, count, lookOf, percent, share, size } from "./words.js";

const BAR_PX = 24;
const FRAME_PX = 6;
const MOST_OTHERS = 6;
const CAUSES = {
  fragments: "nothing that is asked for fits in what is left",
  cpu: "its host has too few vCPUs left",
  memory: "its host has too little memory left",
};

const usedOf = (card) => card.vgpus.reduce((sum, [, amount]) => sum + amount, 0);

/** What the part of a card that is not allocated amounts to. */
function restOf(card, host) {
  if (card.problem) return ["unhealthy", card.problem];
  if (card.cordon) return ["unavailable", card.cordon];
  if (!host.is_open) return ["unavailable", `its host is ${conditionOf(host)}`];
  return card.stranded ? ["stranded", CAUSES[card.stranded]] : ["free", ""];
}

export function largeTile(host, wanted = "") {
  const condition = conditionOf(host);
  const holders = new Set(host.cards.flatMap((card) => card.vgpus.map(([, , name]) => name)));
  const others = host.instances.filter((name) => !holders.has(name));
  const more = others.length - MOST_OTHERS;
  return h(
    `article.host.large.${condition}`,
    { "data-host": host.name },
    h(
      "div.heading",
      {},
      link("a.stop", { host: host.name }, {}, host.name),
      condition !== "ready" && badge(condition),
    ),
    host.cards.map((card) => cardRow(card, host, wanted)),
    others.length > 0 &&
      h(
        "p.others",
        {},
        "No GPU:",
        others.slice(0, MOST_OTHERS).map((instance) => {
          const state = host.not_running[instance];
          return link("a", { instance }, {}, instance, state && ` (${state})`);
        }),
        more > 0 && link("a", { host: host.name }, {}, `and ${more} more`),
      ),
    h(
      "div.gauges",
      {},
      gauge("vCPUs", host.vcpus - host.free_vcpus, host.vcpus, String),
      gauge("Memory", host.memory_mib - host.free_memory_mib, host.memory_mib, size),
    ),
  );
}

const gauge = (label, used, whole, show) =>
  h(
    "span",
    { title: `${show(used)} of ${show(whole)}` },
    `${label} ${percent(used, whole)}`,
    h("span.meter", {}, h("i", { style: { width: share(used, whole) } })),
  );

export function cardRow(card, host, wanted = "") {
  const [kind, why] = restOf(card, host);
  const left = card.capacity - usedOf(card);
  const rest = left === card.capacity ? kind : `${percent(left, card.capacity)} ${kind}`;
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
      "div.bar",
      {},
      card.vgpus.map(([profile, amount, instance]) => {
        const state = host.not_running[instance];
        const label = [
          `${instance ?? "not made by Moorage"}: ${profile}`,
          state,
          card.problem && "on an unhealthy card",
        ]
          .filter(Boolean)
          .join(", ");
        const look = { title: label, "aria-label": label, style: { flex: amount } };
        if (instance === null) return h("span.vgpu.foreign", look, "foreign");
        const is = wanted && label.toLowerCase().includes(wanted) ? "found" : "";
        return link(
          `a.vgpu.${is}.${card.problem ? "unhealthy" : state ? "held" : ""}`,
          { instance },
          look,
          h("span", {}, state && `${lookOf(state)[1]} `, instance),
          h("small", {}, profile),
        );
      }),
      left > 0 &&
        h(
          `span.rest.${kind}`,
          { title: why ? `${rest}: ${why}` : rest, style: { flex: left } },
          h("span", {}, rest),
        ),
    ),
  );
}

const barsPx = (host, pitch) => Math.max(host.cards.length, 2) * pitch - 1;

export const smallWidth = (host, pitch) => barsPx(host, pitch) + FRAME_PX;

/** One path for each kind of area, however many cards and vGPUs there are. */
export function smallTile(host, pitch) {
  const paths = {};
  const add = (kind, x, from, to) => {
    const [bottom, top] = [from, to].map((part) => Math.round(BAR_PX * Math.min(part, 1)));
    const tall = top - bottom - (top < BAR_PX && top - bottom > 1 ? 1 : 0);
    paths[kind] = `${paths[kind] ?? ""}M${x} ${BAR_PX - bottom}v${-tall}h${pitch - 1}v${tall}z`;
  };
  let allocated = 0;
  host.cards.forEach((card, index) => {
    let used = 0;
    for (const [, amount, instance] of card.vgpus) {
      const own = host.not_running[instance] ? "held" : "allocated";
      const kind = card.problem ? "unhealthy" : instance === null ? "foreign" : own;
      add(kind, index * pitch, used / card.capacity, (used += amount) / card.capacity);
    }
    add(restOf(card, host)[0], index * pitch, used / card.capacity, 1);
    allocated += used / card.capacity;
  });
  const condition = conditionOf(host);
  const [tone, sign] = lookOf(condition);
  const sick = host.cards.filter((card) => card.problem).length;
  const cards = [
    count(host.cards.length, "card"),
    ...(sick ? [`${sick} unhealthy`] : []),
    `${percent(allocated, host.cards.length)} allocated`,
  ].join(", ");
  return link(
    `a.host.small.stop.${condition}`,
    { host: host.name },
    { "data-host": host.name, "aria-label": `${host.name}, ${condition}, ${cards}`, tabindex: -1 },
    svg(
      "svg",
      { width: barsPx(host, pitch), height: BAR_PX },
      Object.entries(paths).map(([kind, d]) => svg(`path.${kind}`, { d })),
    ),
    condition !== "ready" && h(`b.${tone}`, {}, sign),
  );
}
