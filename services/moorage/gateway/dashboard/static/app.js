// Keeps the page in step with the address bar and with the ledger.

import { drawAttention } from "./attention.js";
import { deletedPage, hostPage, instancePage, title } from "./details.js";
import { arrange, byId, h, keepingFocus, update } from "./dom.js";
import { findAt } from "./found.js";
import { Refused, ask, hasToken, signIn, signOut } from "./gateway.js";
import { fleetPage, peek } from "./map.js";
import { pollRefusals, refusalsUpTo } from "./refusals.js";
import { drawSide, newsOf } from "./side.js";
import { drawHistory, drawMoment, step } from "./timeline.js";
import { go, link, open, view } from "./view.js";
import { number } from "./words.js";

const PULSE_MS = 1000;
const BEATS_FOR_REFUSALS = 3;
const FINDING_MS = 150;
const MOST_ABOVE_NEWS = 9;
const THEME = "moorage.theme";

const main = byId("main");
const sheet = h("div.sheet", {});

let pulse = null; // The last that found the ledger read to its end.
let picture = null;
let story = { key: null };
let deleted = { key: null };
let page = null;
let lost = null;
let beats = 0;

/** Run `work` once at a time. Calls that come meanwhile make one more run, with the newest view. */
function coalesced(work) {
  let [isRunning, isWanted] = [false, false];
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isWanted) {
        isWanted = false;
        await work().catch(fail);
      }
    } finally {
      isRunning = false;
    }
  };
}

function fail(error) {
  if (!(error instanceof Refused)) throw error;
  if (error.status === 401) return askForToken(error);
  lost = error;
  drawStatus();
}

const beat = coalesced(async () => {
  const before = pulse;
  let now;
  // A gateway that has just started, or has found another ledger, first reads from a checkpoint.
  const isFarBehind = () =>
    now.read < now.head && (now.ledger !== before?.ledger || now.read < before.read);
  while ((now = await ask("dashboard/pulse")) && isFarBehind()) {
    pulse = null;
    const progress = h("progress", { max: now.head, value: now.read });
    blank("Reading the ledger", `${number(now.read)} of ${number(now.head)} records`, progress);
  }
  const hasGrown = now.read !== pulse?.read || now.ledger !== pulse?.ledger;
  const [wasRefused, history] = await Promise.all([
    beats++ % BEATS_FOR_REFUSALS === 0 && pollRefusals(),
    (hasGrown || now.charted !== pulse?.charted) && ask("dashboard/timeline"),
  ]);
  const isNews = hasGrown || lost || wasRefused;
  if (lost && story.told?.problem) story = { key: null };
  [pulse, lost] = [now, null];
  if (history) drawHistory(history, pulse.read);
  if (isNews) await draw();
});

const draw = coalesced(async () => {
  if (!pulse) return;
  const shown = view();
  const at = shown.at || String(pulse.read);
  const key = `${pulse.ledger} ${at}`;
  main.ariaBusy = true;
  try {
    if (picture?.key !== key) picture = await pictureAt(at, key);
    const parts = await pageOf(shown);
    keepingFocus(main, () => arrange(main, parts));
    drawMoment(picture, shown.at);
  } catch (error) {
    if (!["not_found", "invalid"].includes(error.code)) throw error;
    blank("No such moment", error.message, link("a", { at: "" }, {}, "Go to the present"));
  } finally {
    main.ariaBusy = false;
  }
  drawFrame(shown);
});

async function pictureAt(at, key) {
  const fetched = await ask("dashboard/picture", { at });
  const states = new Map(Object.entries(fetched.not_running));
  for (const host of fetched.hosts) {
    // With no prototype, since an instance may be called `constructor`.
    host.not_running = Object.create(null);
    for (const name of host.instances) {
      if (states.has(name)) host.not_running[name] = states.get(name);
    }
  }
  return { ...fetched, key };
}

async function pageOf(shown) {
  const noun = ["instance", "host"].find((each) => shown[each]);
  const { all: refused, shown: first } = await refusalsUpTo(picture.seq, !shown.at);
  byId("side").hidden = byId("attention").hidden = Boolean(noun);
  if (!noun) {
    const found = await findAt(picture.seq, shown.find);
    // Below a tall map, the news would be out of sight.
    const news = [newsOf(picture, { shown: first, hasMore: refused.length > first.length })];
    const [below, beside] = picture.hosts.length > MOST_ABOVE_NEWS ? [[], news] : [news, []];
    drawAttention(picture);
    drawSide(picture, beside);
    return [...fleetPage(picture, shown, found), ...below];
  }
  const query = { name: shown[noun], at: picture.seq };
  let found;
  try {
    found = await ask(`dashboard/${noun}`, query);
  } catch (error) {
    if (error.code !== "not_found") throw error;
    const end = noun === "instance" && (await deletionOf(query, shown.at));
    if (end) return [update(sheet, end, () => deletedPage(query.name, end))];
    const words = `At this moment ${error.message}`;
    return [update(sheet, words, () => [title(query.name), h("p.blank.panel", {}, words)])];
  }
  if (noun === "host") {
    const tile = picture.hosts.find((host) => host.name === query.name);
    return [update(sheet, [found, tile], () => hostPage(found, tile))];
  }
  const told = storyOf(found, query);
  deleted = { key: null };
  return [update(sheet, [found, told, refused[0]], () => instancePage(found, told, refused))];
}

/** It is asked for once, and not at each new record. */
async function deletionOf(query, at) {
  const key = `${pulse.ledger} ${query.name} ${at}`;
  if (deleted.key !== key) {
    const end = await ask("dashboard/deleted", query, null).catch((error) => {
      if (error.code !== "not_found") throw error;
    });
    deleted = { key, end };
  }
  return deleted.end;
}

/** A story can take long, so the page is drawn without it, and again when it has come. */
function storyOf({ instance: { id }, story_ends: end }, query) {
  const key = `${id} ${end}`;
  if (story.key !== key && !story.isComing) {
    const until = story.id === id ? story.told : undefined;
    story = { id, key, told: until, isComing: true };
    ask("dashboard/story", query, null)
      .catch((error) => ({ problem: `Its history cannot be read: ${error.message}.` }))
      .then((told) => {
        story = { id, key, told };
        draw();
      });
  }
  return story.id === id ? story.told : undefined;
}

function blank(heading, ...children) {
  byId("side").hidden = byId("attention").hidden = true;
  arrange(main, [
    h(
      "div.blank",
      {},
      h("h1", {}, heading),
      children.map((child) => h("p", {}, child)),
    ),
  ]);
}

function drawFrame(shown) {
  const name = shown.instance || shown.host || "";
  document.title = [name, pulse.cell, "Moorage"].filter(Boolean).join(" · ");
  byId("cell").textContent = `cell ${pulse.cell}`;
  byId("sign-out").hidden = !pulse.user;
  byId("sign-out").textContent = `Sign out ${pulse.user}`;
  if (document.activeElement !== byId("find")) byId("find").value = shown.find ?? "";
  if (page !== null && page !== name) {
    peek(null);
    scrollTo(0, 0);
    if (document.activeElement === document.body) main.focus({ preventScroll: true });
  }
  page = name;
  drawStatus();
}

function drawStatus() {
  const mode = lost ? "Disconnected" : view().at ? "In the past" : "Live";
  if (byId("mode").textContent !== mode)
    byId("mode").textContent = document.body.dataset.mode = mode;
  const stale = picture ? ` This is the cell as of record ${number(picture.seq)}.` : "";
  const paused = picture?.is_paused
    ? "This cell's ledger was restored or has lost records, and it waits for `moorage ledger resume`."
    : "";
  const trouble = lost ? `Disconnected: ${lost.message}.${stale} Trying again…` : paused;
  update(byId("trouble"), trouble, () => trouble).hidden = !trouble;
}

function askForToken(error) {
  byId("sign-in-problem").textContent = hasToken() ? `Sorry, ${error.message}.` : "";
  signOut();
  document.body.dataset.mode = "Signed out";
  byId("sign-in").hidden = false;
  byId("token").focus();
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(byId("token").value);
  location.reload();
});

byId("sign-out").addEventListener("click", () => {
  signOut();
  location.reload();
});

let finding;
const find = () => go({ find: byId("find").value, instance: null, host: null }, { replace: !page });
byId("find").addEventListener("input", () => {
  clearTimeout(finding);
  finding = setTimeout(find, FINDING_MS);
});

byId("finder").addEventListener("submit", async (event) => {
  event.preventDefault();
  clearTimeout(finding);
  const name = byId("find").value.trim().toLowerCase();
  byId("find").blur();
  find();
  const noun = name && picture && (await nounOf(name));
  if (noun) open({ [noun]: name, find: null });
});

/** Null for a rack, a profile or part of a name. The map lacks instances that have no host. */
async function nounOf(name) {
  if (picture.hosts.some((host) => host.name === name)) return "host";
  return ask("dashboard/instance", { name, at: picture.seq }).then(
    () => "instance",
    () => null,
  );
}

const root = document.documentElement;
root.style.colorScheme = localStorage.getItem(THEME) ?? "";
byId("theme").addEventListener("click", () => {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  // Two clicks lead back to following the system.
  root.style.colorScheme = root.style.colorScheme
    ? ""
    : { dark: "light", light: "dark" }[preferred];
  localStorage.setItem(THEME, root.style.colorScheme);
});

const KEYS = {
  "/": () => byId("find").select(),
  "[": () => step(-1),
  "]": () => step(1),
  l: () => go({ at: null }),
  escape: () => page && !document.querySelector(":popover-open") && open({}),
};

document.addEventListener("keydown", (event) => {
  const act = KEYS[event.key?.toLowerCase()];
  if (!act || event.metaKey || (event.ctrlKey && !event.altKey)) return;
  if (event.target.matches("input:not([type=range])")) return;
  if (event.key === "/") event.preventDefault();
  act();
});

addEventListener("view", draw);
addEventListener("resize", draw);
document.addEventListener("visibilitychange", () => document.hidden || beat());
setInterval(() => document.hidden || !byId("sign-in").hidden || beat(), PULSE_MS);
beat();
