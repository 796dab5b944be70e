// The finder's box, and the instances and volumes that its text stands for, on a host or not.

import { inPageTerms } from "../actions/terms.js";
import { byId, h, inputById, update } from "../kit/dom.js";
import { ask } from "../kit/gateway.js";
import { badge, button, panel, quiet, table } from "../kit/parts.js";
import { go, open, redraw, toHost, toInstance, view } from "../kit/view.js";
import { number } from "../kit/words.js";

const FIRST_SHOWN = 20;
const FINDING_MS = 150;
/** @type {api.Found} */
const NOTHING = { rows: [], total: 0, hosts: [] };

const box = inputById("find");
const node = h("div", {});
let asked = { name: "", most: FIRST_SHOWN };
/** @type {FleetPicture | null} */
let picture = null;
let finding = 0;

/** @param {View} shown @param {FleetPicture | null} latest */
export function drawFinder(shown, latest) {
  picture = latest;
  if (document.activeElement !== box) box.value = shown.find ?? "";
}

/** @param {number} seq */
export async function findAt(seq, text = "") {
  const name = text.trim();
  if (name !== asked.name) asked = { name, most: FIRST_SHOWN };
  return name ? ask("GET /dashboard/found", { ...asked, at: seq }) : NOTHING;
}

/** @param {api.Found} found */
export const foundPanels = ({ rows, total }) =>
  total ? [update(node, [rows, total], () => foundPanel(rows, total))] : [];

/** @param {api.Row[]} rows @param {number} total */
function foundPanel(rows, total) {
  /** @param {api.Row} row */
  const cells = ({ kind, name, state, host, instance, detail }) => [
    kind === "instance"
      ? toInstance(name)
      : [name, h("small", {}, " volume", instance && [" of ", toInstance(instance)])],
    [badge(state), detail && quiet(inPageTerms(detail))],
    host ? toHost(host) : "none",
  ];
  const more = () => {
    asked.most = Math.min(5 * asked.most, total);
    redraw();
  };
  return panel(
    "Found",
    table(["Name", "State", "Host"], rows.map(cells)),
    total > rows.length && button("found", `Show more of the ${number(total)}`, more),
  );
}

function find() {
  const { instance, host, page, project } = view();
  const toMap = { instance: null, host: null, page: null, project: null };
  go({ ...toMap, find: box.value }, { replace: !(instance || host || page || project) });
}

/** Null for a rack, a profile or part of a name. The map lacks instances that have no host. @param {string} name */
async function nounOf(name) {
  if (picture?.hosts.some((host) => host.name === name)) return "host";
  return ask("GET /dashboard/instance", { name, at: view().at }).then(
    () => "instance",
    () => null,
  );
}

box.addEventListener("focus", () => box.select());
box.addEventListener("input", () => {
  clearTimeout(finding);
  finding = setTimeout(find, FINDING_MS);
});

byId("finder").addEventListener("submit", async (event) => {
  event.preventDefault();
  clearTimeout(finding);
  const name = box.value.trim().toLowerCase();
  box.blur();
  find();
  const noun = name && (await nounOf(name));
  if (noun) open({ [noun]: name, find: null });
});
