// A host's page at any moment.

import { hostButtons } from "../actions/hosts.js";
import { h, update } from "../kit/dom.js";
import { isOperating } from "../kit/frame.js";
import { ask, orNull } from "../kit/gateway.js";
import {
  badge,
  chips,
  code,
  columns,
  facts,
  notice,
  panel,
  quiet,
  table,
  title,
} from "../kit/parts.js";
import { toInstance } from "../kit/view.js";
import { conditionOf, fullName, naturally, number, problemsOf, size, tally } from "../kit/words.js";
import { badgesOf } from "../teams/instance.js";
import { cardRow } from "./cards.js";
import { missingPage } from "./instance.js";
import { fitsOf, storage } from "./side.js";

const sheet = h("div.sheet", {});

/** @param {string} name @param {FleetPicture} picture */
export async function hostPage(name, picture) {
  try {
    const found = await ask("GET /dashboard/host", { name, at: picture.seq });
    const [tile] = picture.hosts.filter((host) => host.name === found.host.name);
    return update(sheet, [found, tile, isOperating()], () => pageOf(found, tile));
  } catch (error) {
    orNull(error);
    return missingPage(name, error);
  }
}

/** @param {api.Bar} card */
function hitBy(card) {
  const names = [...new Set(card.vgpus.flatMap(([, , name]) => name ?? []))].sort(naturally);
  return (
    names.length > 0 &&
    h(
      "p.names",
      {},
      "This hits:",
      names.map((name) => toInstance(name)),
    )
  );
}

/** @param {api.HostSheet} found @param {MapHost} tile */
function pageOf({ host, instances }, tile) {
  const problems = [...problemsOf(host), host.fencing_problem, host.cordon_reason].filter(Boolean);
  const guests = instances
    .toSorted((a, b) => naturally(fullName(a), fullName(b)))
    .map((each) => [
      toInstance(fullName(each)),
      [badgesOf(each), each.gpus.some((gpu) => gpu.problem) && badge("failed", "unhealthy card")],
      each.vcpus,
      size(each.memory_mib),
      tally(each.gpus.map((gpu) => gpu.profile)),
    ]);
  const cards = tile.cards.map((card) => [
    cardRow(card, tile),
    h(
      "p.quiet.card-note",
      {},
      code(card.id),
      [card.problem, card.cordon].map((each) => each && ` ${each}`),
    ),
    card.problem && hitBy(card),
  ]);
  const headings = ["Name", "State", "vCPUs", "Memory", "vGPUs"];
  return [
    title(
      host.name,
      badge(conditionOf(host)),
      isOperating() && h("div.buttons", {}, hostButtons(tile)),
    ),
    problems.map((problem) => notice(problem)),
    columns(
      [
        panel("Cards", cards.length ? cards : quiet("None.")),
        panel("Instances", guests.length ? table(headings, guests) : quiet("None.")),
      ],
      [
        panel(
          "Host",
          facts({
            vCPUs: `${number(host.free_vcpus)} of ${number(host.vcpus)} free`,
            Memory: `${size(host.free_memory_mib)} of ${size(host.memory_mib)} free`,
            "Node pool": host.node_pool,
            Meta: chips(host.meta),
            Attributes: chips(host.attributes),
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
