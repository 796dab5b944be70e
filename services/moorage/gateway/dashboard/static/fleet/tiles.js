// A host on the map: large, with every vGPU named, or small enough for thousands.

import { h, svg } from "../kit/dom.js";
import { badge, meter } from "../kit/parts.js";
import { link } from "../kit/view.js";
import { conditionOf, count, lookOf, percent, size } from "../kit/words.js";
import { cardRow, restOf, runsOf } from "./cards.js";

const BAR_PX = 24;
const FRAME_PX = 6;
const MOST_OTHERS = 6;

/** @param {MapHost} host @param {string} [wanted] @param {Child} [menu] */
export function largeTile(host, wanted = "", menu = null) {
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
      menu,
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

/** @param {string} label @param {number} used @param {number} whole @param {(amount: number) => string} show */
const gauge = (label, used, whole, show) =>
  h(
    "span",
    { title: `${show(used)} of ${show(whole)}` },
    `${label} ${percent(used, whole)}`,
    meter(used, whole),
  );

/** @param {MapHost} host @param {number} pitch */
const barsPx = (host, pitch) => Math.max(host.cards.length, 2) * pitch - 1;

/** @param {MapHost} host @param {number} pitch */
export const smallWidth = (host, pitch) => barsPx(host, pitch) + FRAME_PX;

/** @param {Block} block @param {api.Bar} card @param {MapHost} host */
function kindOf([, , instance], card, host) {
  if (card.problem) return "unhealthy";
  return instance === null ? "foreign" : host.not_running[instance] ? "held" : "allocated";
}

/** One path for each kind of area, however many cards and vGPUs there are. @param {MapHost} host @param {number} pitch */
export function smallTile(host, pitch) {
  /** @type {Record<string, string>} */
  const paths = {};
  /** @param {string} kind @param {number} x @param {number} width @param {number} from @param {number} to */
  const add = (kind, x, width, from, to) => {
    const bottom = Math.round(BAR_PX * Math.min(from, 1));
    const top = Math.round(BAR_PX * Math.min(to, 1));
    const tall = top - bottom - (top < BAR_PX && top - bottom > 1 ? 1 : 0);
    paths[kind] = `${paths[kind] ?? ""}M${x} ${BAR_PX - bottom}v${-tall}h${width}v${tall}z`;
  };
  let allocated = 0;
  host.cards.forEach((card, index) => {
    for (const { from, size, block } of runsOf(card.vgpus, card)) {
      const kind = block ? kindOf(block, card, host) : restOf(card, host)[0];
      add(kind, index * pitch, pitch - 1, from / card.capacity, (from + size) / card.capacity);
      if (block) allocated += size / card.capacity;
    }
  });
  host.cards.forEach((card, index) => {
    if (card.reserved) add("reserved", index * pitch, 2, 0, 1);
  });
  const condition = conditionOf(host);
  const [tone, sign] = lookOf(condition);
  const sick = host.cards.filter((card) => card.problem).length;
  const cards = [
    count(host.cards.length, "card"),
    sick && `${sick} unhealthy`,
    `${percent(allocated, host.cards.length)} allocated`,
    paths.reserved && "with reservations",
  ].filter(Boolean);
  return link(
    `a.host.small.stop.${condition}`,
    { host: host.name },
    {
      "data-host": host.name,
      "aria-label": [host.name, condition, ...cards].join(", "),
      tabindex: -1,
    },
    svg(
      "svg",
      { width: barsPx(host, pitch), height: BAR_PX },
      Object.entries(paths).map(([kind, d]) => svg(`path.${kind}`, { d })),
    ),
    condition !== "ready" && h(`b.${tone}`, {}, sign),
  );
}

/** All that a small tile shows of a host, which is quicker to compare than the host. @param {MapHost} host */
export const looksOf = (host) => [
  host.name,
  conditionOf(host),
  ...host.cards.map((card) => {
    let look = `${card.capacity} ${restOf(card, host)[0]} ${Boolean(card.reserved)}`;
    for (const block of card.vgpus) look += ` ${block[3]} ${block[1]} ${kindOf(block, card, host)}`;
    return look;
  }),
];
