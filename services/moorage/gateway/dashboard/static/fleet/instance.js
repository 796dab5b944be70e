// An instance's page at any moment, with its claims and its story.

import { h, update } from "../kit/dom.js";
import { mayAct } from "../kit/frame.js";
import { ask, list, orNull, refusal } from "../kit/gateway.js";
import { badge, columns, fewOf, notice, panel, quiet, table, title } from "../kit/parts.js";
import { link, redraw, toHost, toProject } from "../kit/view.js";
import { fullName, tally, time } from "../kit/words.js";
import { accessPanel, buttonsOf } from "../teams/controls.js";
import { badgesOf, describe, detailOf, disksPanel, snapshotsPanel } from "../teams/instance.js";
import { placement } from "./placements.js";
import { refusalOf } from "./refusals.js";
import { lines } from "./side.js";

const MOST_REFUSALS = 3;
/** Reading history takes as long as it takes. */
const PATIENT = { signal: null };

/** @typedef {Partial<api.Story> & {problem?: string}} Told */

const sheet = h("div.sheet", {});
/** @type {{id?: string, key?: string, told?: Told, isComing?: boolean}} */
let story = {};
/** @type {{key?: string, end?: api.Ending | null}} */
let deleted = {};

export function retryStory() {
  if (story.told?.problem) story = {};
}

/** @param {View} shown @param {string} ledger @param {number} seq @param {api.Refusal[]} refusals */
export async function instancePage({ instance: name = "", at }, ledger, seq, refusals) {
  const query = { name, at: seq };
  let found;
  try {
    found = await ask("GET /dashboard/instance", query);
  } catch (error) {
    orNull(error);
    const end = await deletionOf(query, `${ledger} ${name} ${at}`);
    return end ? update(sheet, end, () => deletedPage(name, end)) : missingPage(name, error);
  }
  deleted = {};
  const { project, name: instance } = found.instance;
  const snapshots = at ? [] : await list("GET /v1/snapshots", { project, instance });
  const told = storyOf(found, query);
  const refused = refusals.filter((each) => isAbout(each.asked, found.instance));
  const facts = [found, told, refused, snapshots, mayAct()];
  return update(sheet, facts, () => livePage(found, told, refused, snapshots));
}

/** @param {string} name @param {unknown} error */
export function missingPage(name, error) {
  const words = `At this moment ${refusal(error).message}`;
  return update(sheet, words, () => [title(name), h("p.blank.panel", {}, words)]);
}

/** It is asked for once, and not at each new record. @param {{name: string, at: number}} query @param {string} key */
async function deletionOf(query, key) {
  if (deleted.key !== key) {
    deleted = { key, end: await ask("GET /dashboard/deleted", query, PATIENT).catch(orNull) };
  }
  return deleted.end;
}

/**
 * A story can take long, so the page is drawn without it, and again when it has come.
 * @param {api.InstanceSheet} found @param {{name: string, at: number}} query
 */
function storyOf({ instance: { id }, story_ends: end }, query) {
  const key = `${id} ${end}`;
  if (story.key !== key && !story.isComing) {
    story = { id, key, told: story.id === id ? story.told : undefined, isComing: true };
    ask("GET /dashboard/story", query, PATIENT)
      .catch((error) => ({ problem: `Its history cannot be read: ${error.message}.` }))
      .then((told) => {
        story = { id, key, told };
        redraw();
      });
  }
  return story.id === id ? story.told : undefined;
}

/** @param {api.Asked} asked @param {InstanceRef} instance */
function isAbout({ verb, command }, instance) {
  const {
    project,
    name,
    names = [],
  } = /** @type {Partial<InstanceRef> & {names?: string[]}} */ (command);
  const isNamed = [name, ...names].includes(instance.name);
  return verb.startsWith("instance.") && (project ?? "default") === instance.project && isNamed;
}

/**
 * @param {api.InstanceSheet} found @param {Told | undefined} told
 * @param {api.Refusal[]} refused @param {api.SnapshotView[]} snapshots
 */
function livePage({ instance, claims, left_behind }, told, refused, snapshots) {
  const waiting = () => quiet(told?.problem ?? "Reading its history…");
  return [
    title(
      fullName(instance),
      badgesOf(instance),
      h(
        "span",
        {},
        instance.host && ["on ", toHost(instance.host), ", "],
        "in ",
        toProject(instance.project),
      ),
      buttonsOf(instance, { isOnlyOwner: false }),
    ),
    detailOf(instance),
    columns(
      [
        accessPanel(instance),
        panel("Claims", claimsOf(claims, left_behind)),
        disksPanel(instance.disks),
        snapshotsPanel(snapshots, { ofOne: true }),
        panel("Why it is where it is", told?.placements?.toReversed().map(placement) ?? waiting()),
      ],
      [
        panel("Instance", describe(instance)),
        refused.length > 0 &&
          panel(
            "Recent refusals",
            fewOf("refusals", refused, MOST_REFUSALS, (some) => some.map(refusalOf)),
          ),
        panel("Timeline", told?.timeline ? lines(told.timeline.toReversed()) : waiting()),
      ],
    ),
  ];
}

/** @param {string} name @param {api.Ending} end */
function deletedPage(name, { deletion: { seq, time: when, actor }, timeline }) {
  const before = link("a", { at: seq - 1 }, {}, "See it as it was just before.");
  return [
    title(name, badge("deleted")),
    notice(`It was deleted at ${time(when)} by ${actor.replace("user:", "")}. `, before),
    panel("Timeline", lines(timeline.toReversed())),
  ];
}

/** @param {api.Claim[]} claims @param {api.Claim[]} left */
function claimsOf(claims, left) {
  /** @param {api.Claim} claim @param {Child} role */
  const row = (claim, role) => [
    toHost(claim.host),
    claim.epoch,
    role,
    tally(claim.gpus.map((gpu) => `${gpu.profile} on ${gpu.card}`)) || "none",
  ];
  /** @param {api.Claim} claim */
  const stateOf = ({ role, status }) =>
    role === "active" ? (status.state ?? "pending") : role === "standby" ? role : "being released";
  const rows = [
    ...claims.map((claim) => row(claim, badge(stateOf(claim)))),
    ...left.map((claim) => row(claim, badge("fenced", "left behind"))),
  ];
  return rows.length
    ? table(["Host", "Epoch", "Last known", "vGPUs"], rows)
    : quiet("It holds nothing on any host.");
}
