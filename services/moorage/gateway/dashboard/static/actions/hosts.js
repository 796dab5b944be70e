// What an operator does to a host.

import { h } from "../kit/dom.js";
import { ask, list } from "../kit/gateway.js";
import { fewOf, paragraph, quiet, table } from "../kit/parts.js";
import { count, fullName, naturally, some } from "../kit/words.js";
import { offer } from "./dialog.js";
import { howItMoves } from "./effects.js";
import { box, choice, field, input } from "./fields.js";
import { inPageTerms } from "./terms.js";

const MOST_NAMED = 20;
const AT_REST = ["stopped", "failed", "queued", "deleting"];

/** @param {api.Tile} host */
export function hostButtons(host) {
  const { name, state, cordoned, draining, maintenance } = host;
  const isUp = state === "ready";
  return [
    !maintenance && !cordoned && offer("Cordon", name, () => cordon(host)),
    !maintenance &&
      (cordoned || host.cards.some((card) => card.cordon)) &&
      offer(draining ? "End drain" : "Uncordon", name, () => uncordon(host)),
    isUp && !draining && offer("Drain", name, () => drain(name)),
    isUp && !maintenance && offer("Maintain", name, () => maintain(name)),
    maintenance && offer("End maintenance", name, () => endMaintenance(name)),
    state !== "fenced" && offer("Fence", name, () => fence(name)),
  ];
}

const reason = () => field("Reason", input("reason", { maxlength: 200 }), "Members see it too.");

/** @param {api.Bar[]} cards @param {boolean} orHost */
const whatOf = (cards, orHost) => {
  /** @type {import("./fields.js").Option[]} */
  const each = cards.map((card) => [card.id, `Card ${card.id} (${card.model})`]);
  return (
    cards.length > 0 &&
    field("What", choice("card", orHost ? [["", "The whole host"], ...each] : each))
  );
};

/** All of them, since each is about to be interrupted. @param {string[]} names */
const named = (names) =>
  fewOf("names", names, MOST_NAMED, (each) =>
    h(
      "ul.names",
      {},
      each.map((name) => h("li", {}, name)),
    ),
  );

/** @param {string} host @param {(instance: api.InstanceView) => boolean} is */
async function guestsOf(host, is) {
  const instances = await list("GET /v1/instances", { host });
  return instances
    .filter((each) => each.host === host && is(each))
    .map(fullName)
    .sort(naturally);
}

/** @param {api.Tile} host @returns {Action} */
const cordon = ({ name, cards }) => ({
  title: `Cordon ${name}`,
  verb: "Cordon",
  fields: [
    whatOf(
      cards.filter((card) => !card.cordon),
      true,
    ),
    reason(),
  ],
  plan: () => paragraph("Nothing new is placed on it. What it has goes on running."),
  run: ({ card, reason }, request_id) =>
    ask("POST /v1/hosts/{name}/cordon", { name, card: card || null, reason, request_id }).then(
      () => `Cordoned ${card || name}.`,
    ),
});

/** @param {api.Tile} host @returns {Action} */
const uncordon = ({ name, cards, cordoned, draining }) => ({
  title: `Uncordon ${name}`,
  verb: "Uncordon",
  fields: whatOf(
    cards.filter((card) => card.cordon),
    cordoned,
  ),
  plan: () =>
    paragraph("It takes new instances again.", draining && " Uncordoning the host ends its drain."),
  run: ({ card }, request_id) =>
    ask("POST /v1/hosts/{name}/uncordon", { name, card: card || null, request_id }).then(
      () => `Uncordoned ${card || name}.`,
    ),
});

/** @param {string} name @returns {Action} */
const drain = (name) => ({
  title: `Drain ${name}`,
  verb: "Drain",
  isGrave: true,
  async plan() {
    const { instances, volumes } = await ask("GET /v1/hosts/{name}/drain", { name });
    const rows = instances.map((move) => [
      move.name,
      move.to ?? h("b.bad", {}, "nowhere"),
      move.to
        ? [howItMoves(move), move.warning && quiet(move.warning)]
        : inPageTerms(move.obstacle),
    ]);
    return [
      paragraph(
        `${name} is cordoned, and `,
        rows.length ? "its instances leave." : "has no instances.",
      ),
      rows.length > 0 &&
        fewOf("moves", rows, MOST_NAMED, (each) => table(["Instance", "To", "How"], each)),
      volumes.length > 0 && paragraph(`No instance holds ${some(volumes)}, which would stay.`),
    ];
  },
  run: (_, request_id) =>
    ask("POST /v1/hosts/{name}/drain", { name, request_id }).then(() => `Draining ${name}.`),
});

/** @param {string} name @returns {Action} */
const maintain = (name) => ({
  title: `Maintain ${name}`,
  verb: "Stop its guests",
  isGrave: true,
  fields: reason(),
  async plan() {
    const guests = await guestsOf(name, (each) => !AT_REST.includes(each.state));
    const kept = "They keep their room, and start again when you end the maintenance.";
    return [
      paragraph(
        guests.length
          ? `This shuts down ${count(guests.length, "guest")}. ${kept}`
          : "No guest runs on it.",
      ),
      named(guests),
      paragraph("The host may reboot meanwhile, and is not fenced for its silence."),
    ];
  },
  run: ({ reason }, request_id) =>
    ask("POST /v1/hosts/{name}/maintain", { name, reason, request_id }).then(
      () => `${name} is under maintenance.`,
    ),
});

/** @param {string} name @returns {Action} */
const endMaintenance = (name) => ({
  title: `End the maintenance of ${name}`,
  verb: "End it",
  async plan() {
    const guests = await guestsOf(name, (each) => each.suspended);
    return [paragraph(`This starts ${count(guests.length, "guest")} again.`), named(guests)];
  },
  run: (_, request_id) =>
    ask("POST /v1/hosts/{name}/maintain", { name, done: true, request_id }).then(
      () => `${name} is back in use.`,
    ),
});

/** @param {string} name @returns {Action} */
const fence = (name) => ({
  title: `Fence ${name}`,
  verb: "Fence",
  isGrave: true,
  fields: box(
    "already_off",
    "Tick this only if you have seen that. Otherwise a guest could run twice, and ruin its disks.",
  ),
  async plan({ already_off }) {
    const guests = await guestsOf(name, () => true);
    const fate = "Those with only shared disks go to other hosts, and the others wait for it.";
    return [
      paragraph(
        already_off
          ? `You attest that ${name} has no power.`
          : `If ${name} has a fence agent, that cuts its power at once.`,
      ),
      guests.length > 0 && [
        paragraph(`Its guests lose what they have not saved. ${fate}`),
        named(guests),
      ],
    ];
  },
  run: ({ already_off }, request_id) =>
    ask("POST /v1/hosts/{name}/fence", {
      name,
      already_off: Boolean(already_off),
      request_id,
    }).then(() => `Fenced ${name}.`),
});
