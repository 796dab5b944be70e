// The application of members and owners. All that it shows comes from /v1, in their own name.

import { problem } from "../actions/fields.js";
import { h } from "../kit/dom.js";
import { coalesced, connected, drawTabs, isAwake, show, visitor } from "../kit/frame.js";
import { list, refusal } from "../kit/gateway.js";
import { title } from "../kit/parts.js";
import { view } from "../kit/view.js";
import { refOf } from "../kit/words.js";
import { newInstancePage, projectPage } from "../teams/projects.js";
import { instancePage } from "./instance.js";
import { ownPage } from "./own.js";

const OWN = "Yours";
const PAUSE_MS = 1500;
/** A page that is slow to read is read less often. */
const PAUSES_FOR_A_READ = 5;

let next = 0;

const draw = coalesced(async () => {
  const began = performance.now();
  try {
    await drawPage(view());
    connected();
  } finally {
    const pause = Math.max(PAUSE_MS, PAUSES_FOR_A_READ * (performance.now() - began));
    clearTimeout(next);
    next = setTimeout(() => isAwake() && draw(), pause);
  }
});

/** @param {View} shown */
async function drawPage(shown) {
  const projects = (await list("GET /v1/projects", {})).map((each) => each.name);
  const ref = shown.instance ? refOf(shown.instance) : null;
  const isOwn = !(ref || shown.project) && (shown.page === "own" || !projects.length);
  const project = ref?.project ?? shown.project ?? projects[0];
  const tabs = projects.map((name) => /** @type {[string, Changes]} */ ([name, { project: name }]));
  drawTabs([...tabs, [OWN, { page: "own" }]], isOwn ? OWN : project);
  const name = isOwn ? OWN : (ref?.name ?? (shown.page === "new" ? "New instance" : project));
  try {
    if (isOwn) return show(name, [await ownPage(visitor.name, projects)]);
    if (ref)
      return show(name, [await instancePage(ref, { isOnlyOwner: !projects.includes(project) })]);
    show(name, [await (shown.page === "new" ? newInstancePage : projectPage)(project)]);
  } catch (error) {
    const refused = refusal(error);
    if (![400, 403, 404].includes(refused.status)) throw error;
    show(name, [h("div.sheet", {}, title(name), problem(refused))]);
  }
}

addEventListener("view", draw);
document.addEventListener("visibilitychange", () => isAwake() && draw());
draw();
