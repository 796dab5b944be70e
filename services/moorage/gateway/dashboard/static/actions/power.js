// Starting, stopping and rebooting an instance, which its owner may do too.

import { tell } from "../kit/frame.js";
import { ask, newKey, Refused, refusal } from "../kit/gateway.js";
import { paragraph } from "../kit/parts.js";
import { redraw } from "../kit/view.js";
import { askFirst } from "./dialog.js";
import { isPlain, verdictOf } from "./effects.js";
import { box } from "./fields.js";

const AT_ONCE = "For a guest that hangs. What it has not saved is lost.";
const RELEASED = "Others can use them, and its next start may have to wait.";

/** @param {InstanceRef} instance */
export const ref = ({ name, project }) => ({ name, project });

/**
 * Commands go by name, so a plan must be for the instance that the page shows.
 * @template {{instances: {id: string}[]}} Plan
 * @param {{id: string, name: string}} instance @param {Plan} plan
 */
export function ofSame({ id, name }, plan) {
  if (plan.instances.every((each) => each.id === id)) return plan;
  const message = `${name} has been deleted, and another instance has its name now`;
  throw new Refused(409, { code: "conflict", message });
}

/** It asks first, unless the instance would simply start. @param {api.InstanceView} instance */
export async function start(instance) {
  /** @param {Values} values @param {{dry_run?: boolean, request_id?: string}} how */
  const send = (values, how) =>
    ask("POST /v1/instances/{name}/start", {
      ...ref(instance),
      make_room: Boolean(values.make_room),
      ...how,
    });
  /** @type {Action} */
  const action = {
    title: `Start ${instance.name}`,
    verb: "Start",
    fields: box("make_room", "Only instances that have agreed to it are moved."),
    plan: async (values) => verdictOf(ofSame(instance, await send(values, { dry_run: true }))),
    run: (values, request_id) =>
      send(values, { request_id }).then(() => `Starting ${instance.name}.`),
  };
  const key = newKey();
  try {
    if (!isPlain(ofSame(instance, await send({}, { dry_run: true })))) return askFirst(action);
    tell(await action.run({}, key));
    redraw();
  } catch (error) {
    refusal(error);
    askFirst(action, key);
  }
}

/** @param {api.InstanceView} instance @returns {Action} */
export function stop(instance) {
  const { name } = instance;
  const isQueued = instance.state === "queued";
  /** @param {Values} values @param {{dry_run?: boolean, request_id?: string}} how */
  const send = ({ release, force }, how) =>
    ask("POST /v1/instances/{name}/stop", {
      ...ref(instance),
      ...how,
      release: Boolean(release),
      force: Boolean(force),
    });
  return {
    title: isQueued ? `Take ${name} out of the queue` : `Stop ${name}`,
    verb: isQueued ? "Take it out" : "Stop",
    isGrave: true,
    fields: !isQueued && [box("release", RELEASED), box("force", AT_ONCE)],
    async plan(values) {
      ofSame(instance, await send(values, { dry_run: true }));
      if (isQueued) return paragraph(`${name} loses its place, and stays stopped.`);
      const how = values.force ? `The power of ${name} is cut` : `${name} is asked to shut down`;
      const room = values.release ? "gives back its room" : "its room";
      return paragraph(`${how}. It keeps its disks and ${room}.`);
    },
    run: (values, request_id) => send(values, { request_id }).then(() => `Stopping ${name}.`),
  };
}

/** @param {api.InstanceView} instance @returns {Action} */
export function release(instance) {
  const { name } = instance;
  /** @param {{dry_run?: boolean, request_id?: string}} how */
  const send = (how) =>
    ask("POST /v1/instances/{name}/stop", { ...ref(instance), ...how, release: true });
  return {
    title: `Release ${name}`,
    verb: "Release",
    async plan() {
      ofSame(instance, await send({ dry_run: true }));
      const { state } = await ask("GET /v1/instances/{name}", ref(instance));
      const first = state === "stopped" ? name : `${name} is asked to shut down. It`;
      return paragraph(`${first} keeps its disks, and gives back its GPU and memory. ${RELEASED}`);
    },
    run: (_, request_id) => send({ request_id }).then(() => `Releasing ${name}.`),
  };
}

/** @param {api.InstanceView} instance @returns {Action} */
export function reboot(instance) {
  const { name } = instance;
  /** @param {Values} values @param {{dry_run?: boolean, request_id?: string}} how */
  const send = ({ force }, how) =>
    ask("POST /v1/instances/{name}/reboot", { ...ref(instance), ...how, force: Boolean(force) });
  return {
    title: `Reboot ${name}`,
    verb: "Reboot",
    isGrave: true,
    fields: box("force", AT_ONCE),
    async plan(values) {
      ofSame(instance, await send(values, { dry_run: true }));
      const how = values.force ? "loses its power" : "is asked to shut down";
      return paragraph(`${name} ${how}, and then starts again.`);
    },
    run: (values, request_id) => send(values, { request_id }).then(() => `Rebooting ${name}.`),
  };
}
