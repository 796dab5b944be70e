// The instances that a user owns, each with a large button for its screen.

import { actionButton, offer } from "../actions/dialog.js";
import { reboot, start } from "../actions/power.js";
import { h, update } from "../kit/dom.js";
import { list } from "../kit/gateway.js";
import { code, facts, title } from "../kit/parts.js";
import { toInstance } from "../kit/view.js";
import { fullName, naturally, shapeOf } from "../kit/words.js";
import { addressesOf, powerButton, toConsole } from "../teams/controls.js";
import { badgesOf, detailOf, leaseOf } from "../teams/instance.js";

const sheet = h("div.sheet.own", {});

/** @param {string | null} user @param {string[]} projects of which they are a member */
export async function ownPage(user, projects) {
  const own = (await list("GET /v1/instances", { all_projects: true }))
    .filter((each) => each.owner === user || !projects.includes(each.project))
    .sort((a, b) => naturally(a.name, b.name));
  const none = projects.length
    ? "No instance has you as its owner. Those of your projects are under the projects' names."
    : "You have no instance, and are in no project. An operator can give you either.";
  return update(sheet, [own, none], () => [
    title(own.length === 1 ? "Your instance" : "Your instances"),
    own.length ? own.map(card) : h("p.blank.panel", {}, none),
  ]);
}

/** @param {api.InstanceView} instance */
function card(instance) {
  const { id, name, state } = instance;
  const isOff = ["stopped", "failed"].includes(state);
  const screen = toConsole("a.button.primary.large", instance, "vnc", "Open its screen");
  const starter = actionButton("Start", id, () => start(instance));
  starter.classList.add("primary", "large");
  return h(
    "section.panel",
    { "aria-label": name },
    h(
      "div.heading",
      {},
      h("h2", {}, toInstance(fullName(instance), name)),
      h("span", {}, badgesOf(instance)),
    ),
    detailOf(instance),
    h("div.buttons", {}, isOff ? starter : screen),
    facts({
      Shape: shapeOf(instance),
      Address: addressesOf(instance).slice(0, 1).map(code),
      Lease: leaseOf(instance),
    }),
    !isOff &&
      h(
        "div.buttons",
        {},
        toConsole("a.button", instance, "serial", "Serial console"),
        screen && offer("Reboot", id, () => reboot(instance)),
        powerButton(instance),
      ),
  );
}
