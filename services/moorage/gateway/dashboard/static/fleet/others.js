// All that the map can do without. It is loaded once the map is drawn.

import { askFirst, openDialog } from "../actions/dialog.js";
import { problem } from "../actions/fields.js";
import { hostButtons } from "../actions/hosts.js";
import { makeRoom, rebalance } from "../actions/room.js";
import { h } from "../kit/dom.js";
import { mayAct } from "../kit/frame.js";
import { refusal } from "../kit/gateway.js";
import { title } from "../kit/parts.js";
import { newInstancePage, projectPage, projectsPage } from "../teams/projects.js";
import { queuePage } from "../teams/queue.js";

export { hostPage } from "./host.js";
export { instancePage, retryStory } from "./instance.js";

/** @param {string[]} profiles */
export const askToMakeRoom = (profiles) => askFirst(makeRoom(profiles));
export const askToRebalance = () => askFirst(rebalance());

/** @param {api.Tile} host */
export const openMenu = (host) =>
  openDialog(host.name, (close) => {
    const cancel = h("button", { type: "button" }, "Cancel");
    const menu = h("div.buttons.menu", {}, hostButtons(host), cancel);
    menu.addEventListener("click", close, { capture: true });
    return menu;
  });

/**
 * These have no past: they are the public API's answers.
 * @param {View} shown @returns {Promise<[name: string, page: Node]>}
 */
export async function teamsPage({ page, project }) {
  if (!project)
    return page === "queue" ? ["Queue", await queuePage()] : ["Projects", await projectsPage()];
  try {
    if (page === "new" && mayAct()) return ["New instance", await newInstancePage(project)];
    return [project, await projectPage(project)];
  } catch (error) {
    if (![400, 404].includes(refusal(error).status)) throw error;
    return [project, h("div.sheet", {}, title(project), problem(refusal(error)))];
  }
}
