// The fleet by pool and rack, with its totals above it.

import { allIn, around, arrange, byId, h, keepingFocus, update } from "../kit/dom.js";
import { fail, isOperating } from "../kit/frame.js";
import { unloaded } from "../kit/gateway.js";
import { badge, quiet, total } from "../kit/parts.js";
import { link } from "../kit/view.js";
import { conditionOf, count, naturally, number, percent, sum } from "../kit/words.js";
import { foundPanels } from "./finder.js";
import { largeTile, looksOf, smallTile, smallWidth } from "./tiles.js";

const MOST_LARGE = 36;
const PITCHES_PX = [9, 8, 7, 6, 5, 4];
const BESIDE_A_ROW_PX = 110;
/** @type {Record<string, [across: number, down: number] | undefined>} */
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const totals = h("div.totals", {});
const tools = h("div.heading", {});
const pools = h("div", {});
const map = h("section.panel.map", { "aria-label": "Fleet" }, tools, pools);

/** @type {Map<string | undefined, MapHost>} */
let hosts = new Map();
/** @type {Map<string, HTMLElement>} */
let kept = new Map();

/** @param {FleetPicture} picture @param {View} shown @param {api.Found} found */
export function fleetPage(picture, { find = "", zoom, at }, found) {
  const wanted = find.trim().toLowerCase();
  const holders = new Set(found.hosts);
  const matching = picture.hosts.filter(
    (host) => !wanted || holders.has(host.name) || matches(host, wanted),
  );
  const isLarge = zoom ? zoom === "large" : matching.length <= MOST_LARGE;
  hosts = new Map(picture.hosts.map((host) => [host.name, host]));

  const conditions = Map.groupBy(picture.hosts, conditionOf);
  const counts = Object.fromEntries([...conditions].map(([word, each]) => [word, each.length]));
  update(totals, [picture.usage, counts, picture.states], () => totalsOf(picture, counts));
  const all = Object.values(picture.fits).flatMap(Object.keys);
  const profiles = isOperating() ? [...new Set([...picture.asked_for, ...all])] : [];
  update(tools, [isLarge, profiles], () => toolsOf(isLarge, profiles));
  keepingFocus(pools, () => {
    if (matching.length) return draw(matching, isLarge, wanted);
    const none = at
      ? "At this moment the cell has no hosts."
      : "No hosts yet. Run `moorage agent` on one, and it appears here.";
    const unmatched = found.total ? "No host holds any of that." : `Nothing matches “${find}”.`;
    arrange(pools, [h("p.blank", {}, hosts.size ? unmatched : none)]);
  });
  return [totals, ...foundPanels(found), map];
}

/** @param {MapHost} host @param {string} wanted */
function matches(host, wanted) {
  const cards = host.cards.flatMap((card) => [
    card.model,
    card.id,
    card.problem ? "unhealthy" : card.stranded && host.is_open ? "stranded" : "",
    card.reserved ? "reserved" : "",
    ...card.vgpus.map(([profile]) => profile),
  ]);
  const places = [`pool ${host.node_pool}`, host.rack === null ? "" : `rack ${host.rack}`];
  const words = [host.name, conditionOf(host), ...places, ...cards];
  return words.some((word) => word.toLowerCase().includes(wanted));
}

export const others = () => import("./others.js").catch(unloaded);

/** @param {string} text @param {string} label @param {(all: Awaited<ReturnType<typeof others>>) => void} act */
const control = (text, label, act) =>
  h(
    "button",
    { "aria-label": label, "data-key": label, on: { click: () => others().then(act, fail) } },
    text,
  );

/** @param {MapHost} host */
const menuOf = (host) =>
  h(
    "div.buttons",
    {},
    control("⋯", `Act on ${host.name}`, (all) => all.openMenu(host)),
  );

/**
 * Only what has changed is made anew, which keeps the slider quick on a large fleet.
 * @param {MapHost[]} matching @param {boolean} isLarge @param {string} wanted
 */
function draw(matching, isLarge, wanted) {
  const before = kept;
  kept = new Map();
  /** @param {unknown} facts @param {() => HTMLElement} make */
  const keep = (facts, make) => {
    const key = JSON.stringify(facts);
    const node = before.get(key) ?? make();
    kept.set(key, node);
    return node;
  };
  const [pitch, hasMenus] = [isLarge ? 0 : pitchFor(matching), isOperating()];
  /** @param {MapHost} host */
  const tile = (host) =>
    isLarge
      ? keep([host, wanted, hasMenus], () => largeTile(host, wanted, hasMenus && menuOf(host)))
      : keep([pitch, ...looksOf(host)], () => smallTile(host, pitch));
  /** @param {string | null} pool @param {string | null} name @param {MapHost[]} members */
  const rack = (pool, name, members) => {
    const label = () => h("h3", { title: name }, name === null ? "no rack" : `rack ${name}`);
    const row = arrange(
      keep([pool, name, "row"], () => h("div.hosts", {})),
      members.map(tile),
    );
    const section = keep([pool, name], () => h("section.rack", {}, label(), row));
    section.style.setProperty("--hosts", String(members.length));
    if (!isLarge) section.style.setProperty("--row", `${widthOf(members, pitch)}px`);
    return section;
  };
  const sections = grouped(matching, "node_pool").flatMap(([pool, members]) => {
    const racks = grouped(members, "rack").map(([name, each]) => rack(pool, name, each));
    const title = () => h("h2", {}, `Pool ${pool} `, h("small", {}, count(members.length, "host")));
    return [
      keep([pool, members.length], title),
      arrange(
        keep([pool], () => h("div.racks", {})),
        racks,
      ),
    ];
  });
  pools.className = isLarge ? "of-large" : "of-small";
  arrange(pools, sections);
  // Small tiles are one stop for the Tab key. The arrow keys do the rest.
  if (!isLarge && !pools.querySelector('[tabindex="0"]')) allIn(pools, ".stop")[0].tabIndex = 0;
}

/** @param {MapHost[]} members @param {number} pitch */
const widthOf = (members, pitch) => sum(members.map((host) => smallWidth(host, pitch)));

/** The widest bars with which each rack has one row. @param {MapHost[]} members */
function pitchFor(members) {
  const room = byId("main").clientWidth - BESIDE_A_ROW_PX;
  const racks = [...Map.groupBy(members, (host) => `${host.node_pool} ${host.rack}`).values()];
  return PITCHES_PX.find((pitch) => racks.every((rack) => widthOf(rack, pitch) <= room)) ?? 5;
}

/** @param {MapHost[]} members @param {"node_pool" | "rack"} field */
const grouped = (members, field) =>
  [...Map.groupBy(members, (host) => host[field])].sort(([a], [b]) => naturally(a ?? "", b ?? ""));

/** @param {FleetPicture} picture @param {Record<string, number>} conditions */
function totalsOf({ usage, hosts: all, states }, conditions) {
  const { cards, allocated, stranded, unavailable } = usage;
  const free = Math.max(cards - allocated - stranded - unavailable, 0);
  const instances = sum(Object.values(states));
  /** @param {string} label @param {number} part */
  const ofCards = (label, part) => total(label, percent(part, cards), quiet(count(part, "card")));
  /** @param {Record<string, number>} counts */
  const badges = (counts) =>
    Object.entries(counts)
      .sort(([, a], [, b]) => b - a)
      .map(([state, amount]) => badge(state, `${number(amount)} ${state}`));
  return [
    ofCards("Allocated", allocated),
    ofCards("Free", free),
    ofCards("Stranded", stranded),
    ofCards("Unavailable", unavailable),
    total("Hosts", number(all.length), quiet(badges(conditions))),
    total("Instances", number(instances), quiet(badges(states))),
  ];
}

/** @param {boolean} isLarge @param {string[]} profiles for which room may be made */
function toolsOf(isLarge, profiles) {
  /** @param {string} kind @param {string} title */
  const key = (kind, title, text = kind) => h("li", { title }, h(`i.swatch.${kind}`, {}), text);
  /** @param {string} to @param {string} text @param {boolean} is */
  const zoom = (to, text, is) => link("a", { zoom: to }, { "aria-current": is }, text);
  return [
    h("h1", {}, "Fleet"),
    profiles.length > 0 &&
      h(
        "div.buttons",
        {},
        control("Make room…", "Make room", (all) => all.askToMakeRoom(profiles)),
        control("Rebalance…", "Rebalance", (all) => all.askToRebalance()),
      ),
    h(
      "nav.switch",
      { "aria-label": "Zoom" },
      zoom("large", "Detail", isLarge),
      zoom("small", "Overview", !isLarge),
    ),
    h(
      "ul.legend",
      {},
      key("allocated", "One block for each vGPU"),
      key("held", "It is held for an instance that does not run", "not running"),
      key("reserved", "It is promised to an instance that waits"),
      key("free", "It can take what is asked for"),
      key("stranded", "Free, but of no use to the shapes that this cell is asked for"),
      key("unhealthy", "The card has a problem"),
      key("unavailable", "Its host takes nothing new"),
      h("li", { title: "The host is silent" }, h("i.swatch.suspect", {}, "?"), "suspect"),
    ),
  ];
}

/** Show a small tile's host in large, beside it. @param {HTMLElement | null} tile */
export function peek(tile) {
  const node = byId("peek");
  const host = tile && hosts.get(tile.dataset.host);
  node.hidden = !host;
  if (!(tile && host)) return;
  update(node, host, () => largeTile(host));
  const { left, top, bottom } = tile.getBoundingClientRect();
  const fitsBelow = bottom + 8 + node.offsetHeight < innerHeight;
  node.style.left = `${Math.max(Math.min(left, innerWidth - node.offsetWidth - 24), 8)}px`;
  node.style.top = `${fitsBelow ? bottom + 8 : Math.max(top - 8 - node.offsetHeight, 8)}px`;
}

for (const type of ["pointerover", "focusin"]) {
  document.addEventListener(type, (event) => peek(around(event, ".host.small")));
}

pools.addEventListener("keydown", (event) => {
  const [across, down] = STEPS[event.key] ?? [0, 0];
  const here = around(event, ".host");
  if (!(across || down) || !here || event.altKey || event.metaKey) return;
  event.preventDefault();
  const tiles = allIn(pools, ".host");
  const next = across ? tiles[tiles.indexOf(here) + across] : nearest(here, tiles, down);
  const stop = next && (next.matches(".stop") ? next : allIn(next, ".stop")[0]);
  if (!stop) return;
  if (stop === next) [here.tabIndex, next.tabIndex] = [-1, 0];
  stop.focus();
});

/** @param {HTMLElement} here @param {HTMLElement[]} tiles @param {number} down */
function nearest(here, tiles, down) {
  const from = here.getBoundingClientRect();
  let best = null;
  let least = Infinity;
  for (const tile of tiles) {
    const { left, top } = tile.getBoundingClientRect();
    const rise = (top - from.top) * down;
    const distance = 100 * rise + Math.abs(left - from.left);
    if (rise > 4 && distance < least) {
      best = tile;
      least = distance;
    }
  }
  return best;
}
