// The fleet by pool and rack, with its totals above it.

import { arrange, byId, h, keepingFocus, quiet, update } from "./dom.js";
import { foundPanels } from "./found.js";
import { largeTile, smallTile, smallWidth } from "./tiles.js";
import { link } from "./view.js";
import { badge, conditionOf, count, naturally, number, percent } from "./words.js";

const MOST_LARGE = 36;
const PITCHES_PX = [9, 8, 7, 6, 5, 4];
const BESIDE_A_ROW_PX = 110;
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const totals = h("div.totals", {});
const tools = h("div.heading", {});
const pools = h("div", {});
const map = h("section.panel.map", { "aria-label": "Fleet" }, tools, pools);

let hosts = new Map();
let kept = new Map();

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
  update(tools, isLarge, () => toolsOf(isLarge));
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

function matches(host, wanted) {
  const cards = host.cards.flatMap((card) => [
    card.model,
    card.id,
    card.problem ? "unhealthy" : card.stranded && host.is_open ? "stranded" : "",
    ...card.vgpus.map(([profile]) => profile),
  ]);
  const places = [`pool ${host.node_pool}`, host.rack === null ? "" : `rack ${host.rack}`];
  const words = [host.name, conditionOf(host), ...places, ...cards];
  return words.some((word) => word.toLowerCase().includes(wanted));
}

/** Only what has changed is made anew, which keeps the slider quick on a large fleet. */
function draw(matching, isLarge, wanted) {
  const before = kept;
  kept = new Map();
  const keep = (facts, make) => {
    const key = JSON.stringify(facts);
    return kept.set(key, before.get(key) ?? make()).get(key);
  };
  const pitch = isLarge ? null : pitchFor(matching);
  const tile = (host) =>
    keep([host, pitch ?? wanted], () =>
      isLarge ? largeTile(host, wanted) : smallTile(host, pitch),
    );
  const rack = (pool, name, members) => {
    const label = () => h("h4", { title: name }, name === null ? "no rack" : `rack ${name}`);
    const row = arrange(
      keep([pool, name, "row"], () => h("div.hosts", {})),
      members.map(tile),
    );
    const section = keep([pool, name], () => h("section.rack", {}, label(), row));
    section.style.setProperty("--hosts", members.length);
    if (!isLarge) section.style.setProperty("--row", `${widthOf(members, pitch)}px`);
    return section;
  };
  const sections = grouped(matching, "node_pool").flatMap(([pool, members]) => {
    const racks = grouped(members, "rack").map(([name, each]) => rack(pool, name, each));
    const title = () => h("h3", {}, `Pool ${pool} `, h("small", {}, count(members.length, "host")));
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
  if (!isLarge && !pools.querySelector('[tabindex="0"]')) pools.querySelector(".stop").tabIndex = 0;
}

const widthOf = (members, pitch) => members.reduce((sum, host) => sum + smallWidth(host, pitch), 0);

/** The widest bars with which each rack has one row. */
function pitchFor(members) {
  const room = byId("main").clientWidth - BESIDE_A_ROW_PX;
  const racks = [...Map.groupBy(members, (host) => `${host.node_pool} ${host.rack}`).values()];
  return PITCHES_PX.find((pitch) => racks.every((rack) => widthOf(rack, pitch) <= room)) ?? 5;
}

const grouped = (members, field) =>
  [...Map.groupBy(members, (host) => host[field])].sort(([a], [b]) => naturally(a ?? "", b ?? ""));

function totalsOf({ usage, hosts: all, states }, conditions) {
  const { cards, allocated, stranded, unavailable } = usage;
  const free = Math.max(cards - allocated - stranded - unavailable, 0);
  const instances = Object.values(states).reduce((sum, amount) => sum + amount, 0);
  const total = (label, value, ...notes) =>
    h(
      "div.panel",
      { "data-total": label },
      h("h2", {}, label),
      h("strong", {}, value),
      quiet(notes),
    );
  const ofCards = (label, part) => total(label, percent(part, cards), count(part, "card"));
  const badges = (counts) =>
    Object.entries(counts)
      .sort(([, a], [, b]) => b - a)
      .map(([state, amount]) => badge(state, `${number(amount)} ${state}`));
  return [
    ofCards("Allocated", allocated),
    ofCards("Free", free),
    ofCards("Stranded", stranded),
    ofCards("Unavailable", unavailable),
    total("Hosts", number(all.length), badges(conditions)),
    total("Instances", number(instances), badges(states)),
  ];
}

function toolsOf(isLarge) {
  const key = (kind, title, text = kind) => h("li", { title }, h(`i.swatch.${kind}`, {}), text);
  const zoom = (to, text, is) => link("a", { zoom: to }, { "aria-current": is }, text);
  return [
    h("h2", {}, "Fleet"),
    h(
      "ul.legend",
      {},
      key("allocated", "One block for each vGPU"),
      key("held", "It is held for an instance that does not run", "not running"),
      key("free", "It can take what is asked for"),
      key("stranded", "Free, but of no use to the shapes that this cell is asked for"),
      key("unhealthy", "The card has a problem"),
      key("unavailable", "Its host takes nothing new"),
      h("li", { title: "The host is silent" }, h("i.swatch.suspect", {}, "?"), "suspect"),
    ),
    h(
      "nav.switch",
      { "aria-label": "Zoom" },
      zoom("large", "Detail", isLarge),
      zoom("small", "Overview", !isLarge),
    ),
  ];
}

/** Show a small tile's host in large, beside it. */
export function peek(tile) {
  const node = byId("peek");
  const host = tile && hosts.get(tile.dataset.host);
  node.hidden = !host;
  if (!host) return;
  update(node, host, () => largeTile(host));
  const { left, top, bottom } = tile.getBoundingClientRect();
  const fitsBelow = bottom + 8 + node.offsetHeight < innerHeight;
  node.style.left = `${Math.max(Math.min(left, innerWidth - node.offsetWidth - 24), 8)}px`;
  node.style.top = `${fitsBelow ? bottom + 8 : Math.max(top - 8 - node.offsetHeight, 8)}px`;
}

for (const type of ["pointerover", "focusin"]) {
  document.addEventListener(type, (event) => peek(event.target.closest?.(".host.small")));
}

pools.addEventListener("keydown", (event) => {
  const [across, down] = STEPS[event.key] ?? [];
  const here = event.target.closest(".host");
  if (across === undefined || !here || event.altKey || event.metaKey) return;
  event.preventDefault();
  const tiles = [...pools.querySelectorAll(".host")];
  const next = across ? tiles[tiles.indexOf(here) + across] : nearest(here, tiles, down);
  const stop = next?.matches(".stop") ? next : next?.querySelector(".stop");
  if (!stop) return;
  if (stop === next) [here.tabIndex, next.tabIndex] = [-1, 0];
  stop.focus();
});

function nearest(here, tiles, down) {
  const from = here.getBoundingClientRect();
  let [best, least] = [null, Infinity];
  for (const tile of tiles) {
    const { left, top } = tile.getBoundingClientRect();
    const rise = (top - from.top) * down;
    const distance = 100 * rise + Math.abs(left - from.left);
    if (rise > 4 && distance < least) [best, least] = [tile, distance];
  }
  return best;
}
