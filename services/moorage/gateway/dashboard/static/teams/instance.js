// What every role sees on an instance's page.

import { offer } from "../actions/dialog.js";
import { deleteSnapshot, restore } from "../actions/disks.js";
import { inPageTerms } from "../actions/terms.js";
import { h } from "../kit/dom.js";
import { mayAct } from "../kit/frame.js";
import { badge, chips, code, facts, fewOf, notice, panel, quiet, table } from "../kit/parts.js";
import { deadline, duration, sentence, shapeOf, size, time } from "../kit/words.js";

const MOST_SNAPSHOTS = 10;

/** @param {api.InstanceView} instance */
export const badgesOf = ({ state, borrowing }) => [badge(state), borrowing && badge("borrowing")];

/** @param {api.InstanceView} instance */
export const detailOf = ({ detail }) =>
  detail && notice(sentence(inPageTerms(detail).replace(/^it\b/, "It")));

/** @param {api.InstanceView} instance */
export function leaseOf({ lease_ends, lease_s }) {
  if (!lease_ends) return lease_s ? `${duration(lease_s)} from its first start` : "";
  return `${Date.parse(lease_ends) > Date.now() ? "until" : "ended"} ${deadline(lease_ends)}`;
}

/** @param {api.InstanceView} instance */
export const describe = (instance) =>
  facts({
    Shape: shapeOf(instance),
    "GPU policy": instance.gpu_policy !== "any" && instance.gpu_policy,
    Image: instance.image,
    Platform: [
      instance.os,
      instance.firmware,
      instance.secure_boot && "Secure Boot",
      instance.tpm && "TPM",
      instance.machine,
    ]
      .filter(Boolean)
      .join(", "),
    Networks: instance.nics.map((nic) =>
      h(
        "div",
        {},
        nic.network,
        [...nic.addresses, nic.mac].map((each) => [" ", code(each)]),
      ),
    ),
    Owner: instance.owner,
    Lease: leaseOf(instance),
    Settings: [
      instance.queue && "queues",
      instance.preemptible ? "may borrow" : instance.restartable && "restartable",
      instance.protect && "protected",
    ]
      .filter(Boolean)
      .join(", "),
    "Node pool": instance.node_pool,
    Constraints: instance.constraints.map((each) =>
      h("div", {}, code(`${each.attribute} ${each.operator} ${each.value}`)),
    ),
    "Anti-affinity":
      instance.anti_affinity && `${instance.anti_affinity}, by ${instance.spread_by}`,
    Labels: chips(instance.labels),
    Created: time(instance.created_at),
    Id: code(instance.id),
  });

/** @param {api.DiskView[]} disks */
export function disksPanel(disks) {
  const rows = disks
    .toSorted((a, b) => a.slot - b.slot)
    .map((disk) => [
      [disk.name, disk.boot && h("small", {}, " boot")],
      size(disk.size_mib),
      badge(disk.state),
      disk.slot,
      code(disk.pci),
      code(disk.serial),
    ]);
  const headings = ["Volume", "Size", "State", "Slot", "PCI", "Serial"];
  return panel("Disks", rows.length ? table(headings, rows) : quiet("None."));
}

/** @param {api.SnapshotView[]} snapshots @param {{ofOne: boolean}} whose */
export function snapshotsPanel(snapshots, { ofOne }) {
  const rows = snapshots
    .toSorted((a, b) => Date.parse(b.taken_at) - Date.parse(a.taken_at))
    .map((each) => [
      [
        ofOne ? each.name : `${each.name} of ${each.instance}`,
        each.crash_consistent && quiet("As after a power cut"),
      ],
      [badge(each.state), each.detail && quiet(each.detail)],
      time(each.taken_at),
      size(each.size_mib),
      mayAct() &&
        h(
          "div.buttons",
          {},
          each.state === "ready" && offer("Restore", each.id, () => restore(each)),
          each.state !== "deleting" && offer("Delete", each.id, () => deleteSnapshot(each)),
        ),
    ]);
  const headings = ["Name", "State", "Taken", "Size", ""];
  return (
    rows.length > 0 &&
    panel(
      "Snapshots",
      fewOf("snapshots", rows, MOST_SNAPSHOTS, (some) => table(headings, some)),
    )
  );
}
