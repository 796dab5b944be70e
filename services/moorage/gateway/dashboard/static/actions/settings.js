// An instance's lease and switches.

import { ask } from "../kit/gateway.js";
import { paragraph } from "../kit/parts.js";
import { deadline, duration } from "../kit/words.js";
import { box, choice, field } from "./fields.js";
import { ofSame, ref } from "./power.js";

/** @type {import("./fields.js").Option[]} */
export const LEASES = [1, 4, 8, 24, 24 * 7, 24 * 30].map((h) => [h * 3600, duration(h * 3600)]);

/** @typedef {"queue" | "preemptible" | "restartable" | "protect"} Switch */

/** @type {Record<Switch, string>} */
export const HINTS = {
  queue: "If it cannot start at once, it starts by itself when it can.",
  preemptible: "It may go past the project's share, and is stopped when the cards are taken back.",
  restartable: "It may be moved, with a restart, when another request needs the room.",
  protect: "It cannot be deleted, rebuilt or restored until this is cleared.",
};
const SWITCHES = /** @type {Switch[]} */ (Object.keys(HINTS));

/** @param {api.InstanceView} instance @returns {Action} */
export function extend(instance) {
  /** @param {Values} values @param {{dry_run?: boolean, request_id?: string}} how */
  const send = ({ by }, how) =>
    ask("POST /v1/instances/{name}/update", { ...ref(instance), ...how, add_lease_s: Number(by) });
  return {
    title: `Extend the lease of ${instance.name}`,
    verb: "Extend",
    fields: field("By", choice("by", LEASES, String(24 * 3600))),
    async plan(values) {
      ofSame(instance, await send(values, { dry_run: true }));
      const { lease_ends, lease_s } = await ask("GET /v1/instances/{name}", ref(instance));
      const [by, ends] = [Number(values.by), Date.parse(lease_ends ?? "")];
      if (!lease_ends)
        return paragraph(`It will last ${duration((lease_s ?? 0) + by)} from its first start.`);
      const until =
        ends > Date.now() ? `until ${deadline(ends + 1000 * by)}` : `${duration(by)} from now`;
      return paragraph(
        `It will last ${until}. Then ${instance.name} is stopped, and keeps its disks.`,
      );
    },
    run: (values, request_id) =>
      send(values, { request_id }).then(() => `Extended the lease of ${instance.name}.`),
  };
}

/** Only what was changed here is sent, so that a colleague's change stays. @param {api.InstanceView} instance @returns {Action} */
export function settings(instance) {
  /** @param {Values} values */
  const changed = (values) => SWITCHES.filter((name) => Boolean(values[name]) !== instance[name]);
  /** @param {Values} values @param {{dry_run?: boolean, request_id?: string}} how */
  const send = (values, how) => {
    const switches = Object.fromEntries(changed(values).map((name) => [name, !instance[name]]));
    return ask("POST /v1/instances/{name}/update", { ...ref(instance), ...how, ...switches });
  };
  return {
    title: `Settings of ${instance.name}`,
    verb: "Save",
    fields: SWITCHES.map((name) => box(name, HINTS[name], instance[name])),
    async plan(values) {
      if (changed(values).length) ofSame(instance, await send(values, { dry_run: true }));
      return paragraph("None of these restarts it now.");
    },
    async run(values, request_id) {
      if (changed(values).length) await send(values, { request_id });
      return `Saved the settings of ${instance.name}.`;
    },
  };
}
