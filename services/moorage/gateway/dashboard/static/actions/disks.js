// What copies an instance's disks, or erases them.

import { h } from "../kit/dom.js";
import { ask, list, orNull } from "../kit/gateway.js";
import { paragraph } from "../kit/parts.js";
import { size, some, sum, time } from "../kit/words.js";
import { choice, field, input, NAME } from "./fields.js";
import { ofSame, ref } from "./power.js";

/** @param {string[]} disks @param {string} [rest] */
const erasing = (disks, rest = "") =>
  disks.length > 0 &&
  paragraph(h("strong", {}, `This erases ${some(disks)}`), `${rest}. That cannot be undone.`);

/** @param {api.Replaced} plan */
const replacing = ({ erases }) =>
  erasing(
    erases.map((each) => each.volume),
    ", with any UEFI variables and TPM state",
  );

/** @param {InstanceRef} instance */
async function restarting(instance) {
  const now = await ask("GET /v1/instances/{name}", ref(instance)).catch(orNull);
  if (!now) return `${instance.name} is created again, and started.`;
  return now.state === "stopped" ? `${now.name} stays stopped.` : `${now.name} is restarted.`;
}

/** @param {api.InstanceView} instance @returns {Action} */
export function snapshot({ name: instance, project, disks, state }) {
  const claimed = size(sum(disks.map((disk) => disk.size_mib)));
  return {
    title: `Take a snapshot of ${instance}`,
    verb: "Take it",
    fields: field("Name", input("name", NAME), "By default, the time."),
    plan: () =>
      paragraph(
        `It copies ${some(disks.map((disk) => disk.name))}, and counts ${claimed} against the project's storage.`,
        state === "running" && " The guest goes on running.",
      ),
    run: ({ name }, request_id) =>
      ask("POST /v1/snapshots", { instance, project, name: name || null, request_id }).then(
        () => `Taking a snapshot of ${instance}.`,
      ),
  };
}

/** @param {api.SnapshotView} snapshot @returns {Action} */
export function restore({ instance, name, project, taken_at }) {
  /** @param {{dry_run?: boolean, request_id?: string}} how */
  const send = (how) =>
    ask("POST /v1/snapshots/{instance}/{name}/restore", { instance, name, project, ...how });
  return {
    title: `Restore ${instance} from ${name}`,
    verb: "Restore",
    isGrave: true,
    plan: async () => [
      replacing(await send({ dry_run: true })),
      paragraph(
        `It gets its disks as they were at ${time(taken_at)}. `,
        await restarting({ name: instance, project }),
      ),
    ],
    run: (_, request_id) => send({ request_id }).then(() => `Restoring ${instance}.`),
  };
}

/** @param {api.SnapshotView} snapshot @returns {Action} */
export const deleteSnapshot = ({ instance, name, project }) => ({
  title: `Delete the snapshot ${name}`,
  verb: "Delete",
  isGrave: true,
  plan: () => erasing([`the snapshot ${name} of ${instance}`]),
  run: (_, request_id) =>
    ask("DELETE /v1/snapshots/{instance}/{name}", { instance, name, project, request_id }).then(
      () => `Deleting the snapshot ${name}.`,
    ),
});

/** Those that a disk can start from. @param {string} project */
export async function imagesOf(project) {
  const images = await list("GET /v1/images", { project });
  return [...new Set(images.filter((each) => !each.iso).map((each) => each.name))];
}

/** @param {api.InstanceView} instance @param {string[]} images @returns {Action} */
export function rebuild(instance, images) {
  /** @param {Values} values @param {{dry_run?: boolean, request_id?: string}} how */
  const send = ({ image }, how) =>
    ask("POST /v1/instances/{name}/rebuild", { ...ref(instance), ...how, image });
  return {
    title: `Rebuild ${instance.name}`,
    verb: "Erase and rebuild",
    isGrave: true,
    fields: images.length > 0 && field("From the image", choice("image", images, instance.image)),
    plan: async (values) => [
      replacing(ofSame(instance, await send(values, { dry_run: true }))),
      paragraph("It keeps its name, GPUs, addresses and data disks. ", await restarting(instance)),
    ],
    run: (values, request_id) =>
      send(values, { request_id }).then(() => `Rebuilding ${instance.name}.`),
  };
}

/** @param {api.InstanceView} instance @returns {Action} */
export function remove(instance) {
  /** @param {{dry_run?: boolean, request_id?: string}} how */
  const send = (how) => ask("DELETE /v1/instances/{name}", { ...ref(instance), ...how });
  return {
    title: `Delete ${instance.name}`,
    verb: "Delete",
    isGrave: true,
    async plan() {
      ofSame(instance, await send({ dry_run: true }));
      const { disks } = await ask("GET /v1/instances/{name}", ref(instance));
      const [own, kept] = [true, false].map((owned) =>
        disks.filter((disk) => disk.owned === owned).map((disk) => disk.name),
      );
      return [
        erasing(own),
        paragraph(
          `${instance.name} loses its power at once. What stays: ${some([...kept, "any snapshots"])}.`,
        ),
      ];
    },
    run: (_, request_id) => send({ request_id }).then(() => `Deleting ${instance.name}.`),
  };
}
