// The application of operators and viewers. It keeps in step with the address bar and the ledger.

import { around, byId, h } from "../kit/dom.js";
import { blank, coalesced, connected, drawTabs, isAwake, lost, show } from "../kit/frame.js";
import { ask, refusal } from "../kit/gateway.js";
import { go, link, open, view } from "../kit/view.js";
import { number } from "../kit/words.js";
import { drawAttention } from "./attention.js";
import { drawFinder, findAt } from "./finder.js";
import { fleetPage, others, peek } from "./map.js";
import { pollRefusals, refusalsUpTo } from "./refusals.js";
import { drawSide, newsOf } from "./side.js";
import { drawHistory, drawMoment, step } from "./timeline.js";

const PULSE_MS = 1000;
const BEATS_FOR_REFUSALS = 3;
const MOST_ABOVE_NEWS = 9;
const PAUSED =
  "This cell's ledger was restored or has lost records, and it waits for `moorage ledger resume`.";
/** @type {[string, Changes][]} */
const TABS = [
  ["Fleet", {}],
  ["Queue", { page: "queue" }],
  ["Projects", { page: "projects" }],
];

/** The last that found the ledger read to its end. @type {api.Pulse | null} */
let pulse = null;
/** @type {FleetPicture | null} */
let picture = null;
let beats = 0;

const beat = coalesced(async () => {
  const before = pulse;
  let now = await ask("GET /dashboard/pulse", {});
  // A gateway that has just started, or has found another ledger, first reads from a checkpoint.
  while (now.read < now.head && (now.ledger !== before?.ledger || now.read < before.read)) {
    pulse = null;
    const progress = h("progress", {
      max: now.head,
      value: now.read,
      "aria-label": "Records read",
    });
    showAlone(
      "",
      blank("Reading the ledger", `${number(now.read)} of ${number(now.head)} records`, progress),
    );
    now = await ask("GET /dashboard/pulse", {});
  }
  const hasGrown = now.read !== pulse?.read || now.ledger !== pulse.ledger;
  const [wasRefused, history] = await Promise.all([
    beats++ % BEATS_FOR_REFUSALS === 0 && pollRefusals(),
    (hasGrown || now.charted !== pulse?.charted) && ask("GET /dashboard/timeline", {}),
    !pulse && !view().page && !view().project && pictureFor(view(), now).catch(refusal),
  ]);
  pulse = now;
  if (lost) (await others()).retryStory();
  if (history) drawHistory(history, now.read);
  if (hasGrown || lost || wasRefused) await draw();
});

const draw = coalesced(async () => {
  if (!pulse) return;
  const shown = view();
  const ofTeams = shown.page || shown.project;
  if (ofTeams && shown.at) return go({ at: null }, { replace: true });
  drawTabs(TABS, !ofTeams ? "Fleet" : shown.page === "queue" ? "Queue" : "Projects");
  byId("timeline").hidden = Boolean(ofTeams);
  byId("main").ariaBusy = "true";
  try {
    if (ofTeams) showAlone(...(await (await others()).teamsPage(shown)));
    else await drawFleet(shown, pulse);
  } finally {
    byId("main").ariaBusy = "false";
  }
  drawFinder(shown, picture);
  connected(picture?.is_paused ? PAUSED : "");
  setTimeout(() => others().catch(refusal), PULSE_MS);
});

/** @param {string} name @param {Node} page */
function showAlone(name, page) {
  byId("side").hidden = byId("attention").hidden = true;
  peek(null);
  show(name, [page]);
}

/** @param {View} shown @param {api.Pulse} now */
async function drawFleet(shown, now) {
  try {
    const picture = await pictureFor(shown, now);
    await drawPlace(shown, picture, now.ledger);
    drawMoment(picture, shown.at);
  } catch (error) {
    const { code, message } = refusal(error);
    if (!["not_found", "invalid"].includes(code)) throw error;
    showAlone("", blank("No such moment", message, link("a", { at: "" }, {}, "Go to the present")));
  }
}

/** @param {View} shown @param {api.Pulse} now */
async function pictureFor(shown, now) {
  const at = shown.at || String(now.read);
  const key = `${now.ledger} ${at}`;
  if (picture?.key === key) return picture;
  const fetched = await ask("GET /dashboard/picture", { at });
  const states = new Map(Object.entries(fetched.not_running));
  const hosts = /** @type {MapHost[]} */ (fetched.hosts);
  for (const host of hosts) {
    // With no prototype, since an instance may be called `constructor`.
    host.not_running = Object.create(null);
    for (const name of host.instances) {
      if (states.has(name)) host.not_running[name] = states.get(name);
    }
  }
  picture = { ...fetched, hosts, key };
  return picture;
}

/** @param {View} shown @param {FleetPicture} picture @param {string | null} ledger */
async function drawPlace(shown, picture, ledger) {
  const { all: refused, shown: first } = await refusalsUpTo(picture.seq, !shown.at);
  if (shown.instance) {
    return showAlone(
      shown.instance,
      await (await others()).instancePage(shown, `${ledger}`, picture.seq, refused),
    );
  }
  if (shown.host)
    return showAlone(shown.host, await (await others()).hostPage(shown.host, picture));
  const found = await findAt(picture.seq, shown.find);
  // Below a tall map, the news would be out of sight.
  const news = [newsOf(picture, { shown: first, hasMore: refused.length > first.length })];
  const [below, beside] = picture.hosts.length > MOST_ABOVE_NEWS ? [[], news] : [news, []];
  byId("side").hidden = byId("attention").hidden = false;
  drawAttention(picture);
  drawSide(picture, beside);
  show("", [...fleetPage(picture, shown, found), ...below]);
}

/** @type {Record<string, (() => unknown) | undefined>} */
const KEYS = {
  "/": () => byId("find").focus(),
  "[": () => byId("timeline").hidden || step(-1),
  "]": () => byId("timeline").hidden || step(1),
  l: () => go({ at: null }),
  escape: () => (view().host || view().instance) && open({}),
};

document.addEventListener("keydown", (event) => {
  const act = KEYS[event.key?.toLowerCase()];
  if (!act || event.metaKey || (event.ctrlKey && !event.altKey)) return;
  if (around(event, "input:not([type=range]), select, textarea")) return;
  if (
    document.querySelector("dialog[open]") ||
    (event.key === "Escape" && document.querySelector(":popover-open"))
  )
    return;
  if (event.key === "/") event.preventDefault();
  act();
});

byId("finder").hidden = byId("help").hidden = false;
addEventListener("view", draw);
addEventListener("resize", draw);
document.addEventListener("visibilitychange", () => isAwake() && beat());
setInterval(() => isAwake() && beat(), PULSE_MS);
beat();
