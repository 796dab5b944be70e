// Moving instances, to free whole cards or room for a profile.

import { ask, Refused } from "../kit/gateway.js";
import { paragraph, quiet } from "../kit/parts.js";
import { count } from "../kit/words.js";
import { movesOf } from "./effects.js";
import { amount, choice, field } from "./fields.js";

/**
 * @param {string} title @param {Child} fields @param {string} needless why nothing would move
 * @param {(values: Values) => RequestOf<"POST /v1/hosts:rebalance">} requestOf
 * @returns {Action}
 */
const moving = (title, fields, needless, requestOf) => ({
  title,
  fields,
  verb: "Move them",
  isGrave: true,
  async plan(values) {
    const plan = await ask("POST /v1/hosts:rebalance", { ...requestOf(values), dry_run: true });
    if (!plan.moves.length) throw new Refused(409, { code: "conflict", message: needless });
    return [
      paragraph(
        `This takes ${count(plan.moves.length, "move")}`,
        plan.freed_cards > 0 && `, and frees ${count(plan.freed_cards, "card")}`,
        plan.has_more ? ". Another round may free more." : ".",
      ),
      movesOf(plan.moves, plan.is_bounded),
    ];
  },
  async run(values, request_id) {
    const { moves } = await ask("POST /v1/hosts:rebalance", { ...requestOf(values), request_id });
    return `Moving ${count(moves.length, "instance")}.`;
  },
});

export const rebalance = () =>
  moving(
    "Free whole cards",
    null,
    "No move would free a card, of those that instances have agreed to",
    () => ({}),
  );

/** @param {string[]} profiles */
export const makeRoom = (profiles) =>
  moving(
    "Make room for a profile",
    [
      field("Profile", choice("profile", profiles)),
      field("Instances", amount("count", 1, { max: 1000 })),
    ],
    "There is room for that already",
    ({ profile = "", count }) => ({ gpus: [{ profile, count: 1 }], count: Number(count) }),
  );

/** For those in the queue that start together. @param {api.QueuedView[]} batch */
export const makeRoomFor = ([{ name, gpu_requests }, ...others]) =>
  moving(
    `Free the GPUs that ${name} asks for`,
    quiet(
      "This looks only at cards. It may still wait for vCPUs, memory or a host that its rules allow.",
    ),
    "The cards have room for it, so it waits for something else",
    () => ({ gpus: gpu_requests, count: 1 + others.length }),
  );
