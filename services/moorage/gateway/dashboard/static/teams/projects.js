// All projects side by side, and the page of one.

import { createPage } from "../actions/create.js";
import { arrange, h, update } from "../kit/dom.js";
import { mayAct } from "../kit/frame.js";
import { ask, list } from "../kit/gateway.js";
import { badge, button, code, fewOf, panel, panelWith, quiet, table, title } from "../kit/parts.js";
import { link, redraw, toInstance, toProject } from "../kit/view.js";
import { cards, fullName, naturally, number, shapeOf, size, some, sum } from "../kit/words.js";
import { addressesOf, powerButton, toConsole } from "./controls.js";
import { badgesOf, leaseOf, snapshotsPanel } from "./instance.js";
import { queuePanel } from "./queue.js";
import { loansPanel, totalsOf } from "./shares.js";
import { usagePanel } from "./usage.js";

const FIRST_SHOWN = 25;

const [sheet, top, rows, waiting, bottom] = [1, 2, 3, 4, 5].map(() => h("div.sheet", {}));
const filter = h("input", {
  type: "search",
  placeholder: "Find",
  "aria-label": "Find an instance",
});
const listing = panelWith("Instances", filter, rows);

/** @type {{project?: string, most: number, instances: api.InstanceView[]}} */
let listed = { most: FIRST_SHOWN, instances: [] };
/** It is made once for each visit, so that nothing typed is lost. @type {{project: string, node: HTMLElement} | null} */
let form = null;

/** @param {string} project */
export async function newInstancePage(project) {
  if (!(form?.project === project && form.node.isConnected)) {
    form = { project, node: await createPage(project) };
  }
  return form.node;
}

export async function projectsPage() {
  /** @param {api.ProjectView} project */
  const heldBy = (project) => sum(project.cards.map((each) => each.held));
  const projects = await list("GET /v1/projects", {});
  projects.sort((a, b) => heldBy(b) - heldBy(a) || naturally(a.name, b.name));
  /** @param {api.ProjectView} project */
  const row = ({ name, instances, queued, cards: models, used }) => [
    toProject(name),
    models
      .filter((each) => each.held > 0 || each.has_own_share)
      .map(({ model, held, share, has_own_share, problem }) =>
        h(
          "div",
          {},
          `${cards(held)}${has_own_share ? ` of ${cards(share)}` : ""} ${model} `,
          problem && badge("failed", "cannot be honoured"),
        ),
      ),
    number(instances),
    queued > 0 && number(queued),
    number(used.vcpus),
    size(used.memory_mib),
    size(used.storage_mib),
  ];
  const headings = ["Project", "Cards", "Instances", "Queued", "vCPUs", "Memory", "Storage"];
  const all = () =>
    fewOf("projects", projects, FIRST_SHOWN, (some) => table(headings, some.map(row)));
  return arrange(sheet, [
    update(top, projects, () => [title("Projects"), loansPanel(projects)]),
    usagePanel(),
    update(bottom, projects, () => panel("Shares and use", all())),
  ]);
}

/** @param {string} name */
export async function projectPage(name) {
  const [project, instances, queued, snapshots] = await Promise.all([
    ask("GET /v1/projects/{name}", { name }),
    list("GET /v1/instances", { project: name }),
    list("GET /v1/queue", {}),
    list("GET /v1/snapshots", { project: name }),
  ]);
  if (listed.project !== name) [filter.value, listed.most] = ["", FIRST_SHOWN];
  listed = {
    ...listed,
    project: name,
    instances: instances.sort((a, b) => naturally(a.name, b.name)),
  };
  drawRows();
  const create = link("a.button.primary.last", { page: "new", project: name }, {}, "New instance");
  const members = project.members.length > 0 && quiet(`Members: ${some(project.members)}`);
  const own = queued.filter((each) => each.project === name);
  return arrange(sheet, [
    update(top, project, () => [
      title(`Project ${name}`, members, mayAct() && create),
      totalsOf(project),
    ]),
    listing,
    update(waiting, own, () => own.length > 0 && queuePanel(own, (each) => each.name)),
    update(bottom, snapshots, () => snapshotsPanel(snapshots, { ofOne: false })),
    usagePanel(name),
  ]);
}

/** @param {api.InstanceView} instance */
const wordsOf = (instance) =>
  [instance.name, instance.state, instance.owner, shapeOf(instance), ...addressesOf(instance)]
    .concat(Object.entries(instance.labels).map((pair) => pair.join("=")))
    .join("\n")
    .toLowerCase();

function drawRows() {
  const wanted = filter.value.trim().toLowerCase();
  const found = listed.instances.filter((each) => !wanted || wordsOf(each).includes(wanted));
  const shown = found.slice(0, listed.most);
  const more = () => {
    listed.most *= 5;
    redraw();
  };
  /** @param {api.InstanceView} each */
  const row = (each) => [
    [toInstance(fullName(each), each.name), each.owner && h("small", {}, ` ${each.owner}`)],
    badgesOf(each),
    addressesOf(each).slice(0, 1).map(code),
    shapeOf(each),
    leaseOf(each),
    h("div.buttons", {}, toConsole("a.button", each, "vnc", "Screen"), powerButton(each)),
  ];
  filter.hidden = !listed.instances.length;
  update(rows, [shown, found.length, wanted], () => {
    if (!shown.length) return quiet(wanted ? `Nothing matches “${filter.value}”.` : "None yet.");
    return [
      table(["Name", "State", "Address", "Shape", "Lease", ""], shown.map(row)),
      found.length > shown.length &&
        h("p", {}, button("instances", `Show more of the ${number(found.length)}`, more)),
    ];
  });
}

filter.addEventListener("input", drawRows);
