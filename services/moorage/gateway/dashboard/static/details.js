// The pages of one instance and of one host.

import { facts, fewOf, folded, h, panel, quiet, table } from "./dom.js";
import { refusal } from "./refusals.js";
import { fitsOf, lines, storage } from "./side.js";
import { cardRow } from "./tiles.js";
import { link, toHost, toInstance } from "./view.js";
import {
  badge,
  conditionOf,
  count,
  naturally,
  number,
  pairs,
  problemsOf,
  size,
  tally,
  time,
} from "./words.js";

const MOST_NAMED = 5;
const MOST_REFUSALS = 3;

const code = (text) => h("code", {}, text);
const spelled = (part) => part.replaceAll("_", " ");
const profilesOf = (gpus) => tally(gpus.map((gpu) => gpu.profile));
const placesOf = (gpus) => tally(gpus.map((gpu) => `${gpu.profile} on ${gpu.card}`));

export const title = (name, ...rest) =>
  h("div.title", {}, link("a", {}, {}, "Fleet"), h("span.quiet", {}, "/"), h("h1", {}, name), rest);

export function instancePage({ instance, claims, left_behind: left }, story, refusals) {
  const refused = refusals.filter(
    ({ asked: { verb, command } }) =>
      verb.startsWith("instance.") &&
      (command.project ?? "default") === instance.project &&
      [command.name, ...(command.names ?? [])].includes(instance.name.split("/").at(-1)),
  );
  const told = (build) =>
    story?.timeline ? build(story) : quiet(story?.problem ?? "Reading its history…");
  return [
    title(
      instance.name,
      badge(instance.state),
      instance.host && h("span", {}, "on ", toHost(instance.host)),
    ),
    instance.detail && h("p.notice", {}, instance.detail),
    columns(
      [
        panel("Claims", claimsOf(claims, left)),
        panel("Disks", disksOf(instance.disks)),
        panel(
          "Why it is where it is",
          told(({ placements }) => placements.toReversed().map(placement)),
        ),
      ],
      [
        panel("Instance", describe(instance)),
        refused.length > 0 &&
          panel(
            "Recent refusals",
            fewOf("refusals", refused, MOST_REFUSALS, (some) => some.map(refusal)),
          ),
        panel(
          "Timeline",
          told(({ timeline }) => lines(timeline.toReversed())),
        ),
      ],
    ),
  ];
}

export function deletedPage(name, { deletion: { seq, time: when, actor }, timeline }) {
  const before = link("a", { at: seq - 1 }, {}, "See it as it was just before.");
  return [
    title(name, badge("deleted")),
    h("p.notice", {}, `It was deleted at ${time(when)} by ${actor.replace("user:", "")}. `, before),
    panel("Timeline", lines(timeline.toReversed())),
  ];
}

const columns = (wide, narrow) => h("div.columns", {}, h("div", {}, wide), h("div", {}, narrow));

const describe = (instance) =>
  facts({
    Shape: `${count(instance.vcpus, "vCPU")}, ${size(instance.memory_mib)}`,
    GPUs: instance.gpu_requests.map((gpu) => `${gpu.count} × ${gpu.profile}`).join(", "),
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
    Networks: instance.nics.map((nic) => h("div", {}, `${nic.network} `, code(nic.mac))),
    "Node pool": instance.node_pool,
    Constraints: instance.constraints.map((each) =>
      h("div", {}, code(`${each.attribute} ${each.operator} ${each.value ?? ""}`)),
    ),
    "Anti-affinity":
      instance.anti_affinity && `${instance.anti_affinity}, by ${instance.spread_by}`,
    Labels: pairs(instance.labels),
    Created: time(instance.created_at),
    Id: code(instance.id),
  });

function claimsOf(claims, left) {
  const row = (claim, role) => [
    claim.epoch,
    toHost(claim.host),
    role,
    placesOf(claim.gpus) || "none",
  ];
  const roleOf = (claim) =>
    ["ended", "discarded"].includes(claim.role)
      ? badge("being released")
      : claim.role === "standby"
        ? badge("standby")
        : badge(claim.status.state ?? "pending");
  const rows = [
    ...claims.map((claim) => row(claim, roleOf(claim))),
    ...left.map((claim) => row(claim, badge("fenced", "left behind"))),
  ];
  return rows.length
    ? table(["Epoch", "Host", "Last known", "vGPUs"], rows)
    : quiet("It holds nothing on any host.");
}

function disksOf(disks) {
  const rows = disks
    .toSorted((a, b) => a.slot - b.slot)
    .map((disk) => [
      disk.slot,
      [disk.name, disk.boot && h("small", {}, " boot")],
      size(disk.size_mib),
      badge(disk.state),
      code(disk.pci),
      code(disk.serial),
    ]);
  return rows.length
    ? table(["Slot", "Volume", "Size", "State", "PCI", "Serial"], rows)
    : quiet("None.");
}

function placement({ seq, time: when, asked, because, basis, recorded, surveys }) {
  const cause = asked ? because : `Because of ${because}`;
  return h(
    "div.placement",
    {},
    recorded.places.map((place) =>
      h("h3", {}, "Placed on ", toHost(place.host), " at ", link("a", { at: seq }, {}, time(when))),
    ),
    quiet(cause, basis && `, under the policy “${basis.policy}”`, "."),
    Object.entries(surveys).map(survey),
  );
}

function survey([name, { able, removed, best, verdict, meanings }]) {
  const hosts = Object.values(removed).reduce((sum, names) => sum + names.length, able);
  const parts = Object.keys(best[0]?.score ?? {});
  const out = Object.entries(removed).map(([reason, names]) =>
    h(
      "li",
      {},
      `Out, as they ${reason}: `,
      names.slice(0, MOST_NAMED).map((host, index) => [index > 0 && ", ", toHost(host)]),
      names.length > MOST_NAMED && ` and ${number(names.length - MOST_NAMED)} more`,
    ),
  );
  return [
    h("p", {}, `${number(able)} of ${count(hosts, "host")} could take ${name}.`, verdict && ` ${verdict}.`),
    out.length > 0 && h("ul.reasons", {}, out),
    best.length > 0 && [
      table(
        ["Best hosts", ...parts.map(spelled)],
        best.map(({ host, score }) => [toHost(host), ...parts.map((part) => number(score[part]))]),
      ),
      folded(
        `scores ${name}`,
        "What the scores mean",
        quiet("They count from left to right, and lower is better."),
        facts(Object.fromEntries(parts.map((part) => [spelled(part), meanings[part]]))),
      ),
    ],
  ];
}

function hitBy(card) {
  const names = [...new Set(card.vgpus.map(([, , name]) => name).filter(Boolean))].sort(naturally);
  return names.length > 0 && h("p.names", {}, "This hits:", names.map(toInstance));
}

export function hostPage({ host, instances }, tile) {
  const problems = [...problemsOf(host), host.fencing_problem, host.cordon_reason].filter(Boolean);
  const guests = instances
    .toSorted((a, b) => naturally(a.name, b.name))
    .map((each) => [
      toInstance(each.name),
      [badge(each.state), each.gpus.some((gpu) => gpu.problem) && badge("failed", "unhealthy card")],
      each.vcpus,
      size(each.memory_mib),
      profilesOf(each.gpus),
    ]);
  const cards = tile.cards.map((card) => [
    cardRow(card, tile),
    h(
      "p.quiet.card-note",
      {},
      code(card.id),
      card.problem && ` ${card.problem}`,
      card.cordon && ` ${card.cordon}`,
    ),
    card.problem && hitBy(card),
  ]);
  return [
    title(host.name, badge(conditionOf(host))),
    problems.map((problem) => h("p.notice", {}, problem)),
    columns(
      [
        panel("Cards", cards.length ? cards : quiet("None.")),
        panel(
          "Instances",
          guests.length
            ? table(["Name", "State", "vCPUs", "Memory", "vGPUs"], guests)
            : quiet("None."),
        ),
      ],
      [
        panel(
          "Host",
          facts({
            vCPUs: `${number(host.free_vcpus)} of ${number(host.vcpus)} free`,
            Memory: `${size(host.free_memory_mib)} of ${size(host.memory_mib)} free`,
            "Node pool": host.node_pool,
            Meta: pairs(host.meta),
            Attributes: pairs(host.attributes),
            Networks: host.networks.join(", "),
            "Foreign guests": host.foreign_domains.map((each) => each.name).join(", "),
          }),
        ),
        tile.is_open && cards.length > 0 && panel("Still fits", fitsOf(host.fits)),
        storage(host.storage),
      ],
    ),
  ];
}
