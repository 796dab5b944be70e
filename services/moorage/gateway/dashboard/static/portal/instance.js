// An instance's page, for a member or its owner.

import { h, update } from "../kit/dom.js";
import { ask, list } from "../kit/gateway.js";
import { columns, notice, panel, title } from "../kit/parts.js";
import { number } from "../kit/words.js";
import { accessPanel, buttonsOf } from "../teams/controls.js";
import { badgesOf, describe, detailOf, disksPanel, snapshotsPanel } from "../teams/instance.js";

const sheet = h("div.sheet", {});

/** @param {InstanceRef} ref @param {{isOnlyOwner: boolean}} rights */
export async function instancePage(ref, rights) {
  const [instance, snapshots] = await Promise.all([
    ask("GET /v1/instances/{name}", ref),
    rights.isOnlyOwner
      ? []
      : list("GET /v1/snapshots", { project: ref.project, instance: ref.name }),
  ]);
  const queued = instance.waits_for && !rights.isOnlyOwner ? await list("GET /v1/queue", {}) : [];
  const place = queued.find((each) => each.id === instance.id)?.position;
  return update(sheet, [instance, snapshots, place, rights], () => [
    title(instance.name, badgesOf(instance), buttonsOf(instance, rights)),
    place !== undefined &&
      notice(`It is number ${number(place)} of your projects' requests in the queue.`),
    detailOf(instance),
    columns(
      [
        accessPanel(instance),
        snapshotsPanel(snapshots, { ofOne: true }),
        disksPanel(instance.disks),
      ],
      panel("Instance", describe(instance)),
    ),
  ]);
}
