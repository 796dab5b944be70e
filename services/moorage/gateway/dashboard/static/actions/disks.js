// What copies an instance's disks, or erases them.

import { h } from "../kit/dom.js";
import { ask, list, orNull } from "../kit/gateway.js";
import { notice, paragraph } from "../kit/parts.js";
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

/** @param {api.InstanceView} instance */
const restarting = ({ name, state }) =>
  state === "stopped" ? `${name} stays stopped.` : `${name} is restarted.`;

/** As it is now. @param {api.InstanceView} instance */
async function anew(instance) {
  const now = await ask("GET /v1/instances/{name}", ref(instance));
  return ofSame(instance, { instances: [now] }).instances[0];
}

/** @param {api.InstanceView} of @returns {Action} */
export const snapshot = (of) => ({
  title: `Take a snapshot of ${of.name}`,
  verb: "Take it",
  fields: field("Name", input("name", NAME), "By default, the time."),
  async plan() {
    const { disks, state } = await anew(of);
    const [names, claimed] = [
      disks.map((disk) => disk.name),
      sum(disks.map((disk) => disk.size_mib)),
    ];
    return paragraph(
      `It copies ${some(names)}, and counts ${size(claimed)} against the project's storage.`,
      state === "running" && " The guest goes on running.",
    );
  },
  async run({ name }, request_id) {
    await ask("POST /v1/snapshots", {
      instance: of.name,
      project: of.project,
      name: name || null,
      request_id,
    });
    return `Taking a snapshot of ${of.name}.`;
  },
});

/** @param {api.SnapshotView} snapshot @returns {Action} */
export function restore({ instance, name, project, taken_at }) {
  /** @param {{dry_run?: boolean, request_id?: string}} how */
  const send = (how) =>
    ask("POST /v1/snapshots/{instance}/{name}/restore", { instance, name, project, ...how });
  return {
    title: `Restore ${instance} from ${name}`,
    verb: "Restore",
    isGrave: true,
    async plan() {
      const plan = await send({ dry_run: true });
      const now = await ask("GET /v1/instances/{name}", { name: instance, project }).catch(orNull);
      const isOther = now && Date.parse(now.created_at) > Date.parse(taken_at);
      return [
        isOther &&
          notice(
            `The present ${instance} was created at ${time(now.created_at)}, after this snapshot.`,
          ),
        replacing(plan),
        paragraph(
          `It gets its disks as they were at ${time(taken_at)}. `,
          now ? restarting(now) : `${instance} is created again, and started.`,
        ),
      ];
    },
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
      paragraph(
        "It keeps its name, GPUs, addresses and data disks. ",
        restarting(await anew(instance)),
      ),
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
      const { disks, state } = await anew(instance);
      const [own, kept] = [true, false].map((owned) =>
        disks.filter((disk) => disk.owned === owned).map((disk) => disk.name),
      );
      return [
        erasing(own),
        paragraph(
          state === "running" && `${instance.name} loses its power at once. `,
          `What stays: ${some([...kept, "any snapshots"])}.`,
        ),
      ];
    },
    run: (_, request_id) => send({ request_id }).then(() => `Deleting ${instance.name}.`),
  };
}
