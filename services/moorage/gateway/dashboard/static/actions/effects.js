// What a request would do to other instances.

import { h } from "../kit/dom.js";
import { fewOf, paragraph, quiet, table } from "../kit/parts.js";
import { count, number, sentence, some } from "../kit/words.js";
import { inPageTerms } from "./terms.js";

const MOST_MOVES = 10;
const UNNAMED = "an instance of others";

/** @param {{live: boolean, restarts: boolean}} move */
export const howItMoves = ({ live, restarts }) =>
  live ? "Live, with no restart" : restarts ? "It is restarted" : "It stays stopped";

/** @param {api.RoomMove[]} moves @param {boolean} [isBounded] */
export const movesOf = (moves, isBounded) => [
  fewOf("moves", moves, MOST_MOVES, (each) =>
    table(
      ["Instance", "From", "To", "How"],
      each.map((move) => [
        move.instance ?? UNNAMED,
        move.host,
        move.to === move.host ? "other cards of that host" : move.to,
        [howItMoves(move), move.warning && quiet(move.warning)],
      ]),
    ),
  ),
  isBounded && quiet("The search reached its bound, so fewer moves might do."),
];

/** @param {string} headline @param {string} [rest] */
const verdict = (headline, rest) => paragraph(h("strong", {}, headline), rest && ` ${rest}`);

/** @param {api.Batch | api.Started} plan */
export const isPlain = ({ evicts, moves, waits, borrows }) =>
  !(evicts || moves || waits || borrows);

/**
 * Whether it would start, borrow or wait. Hosts are left out: they change with every other start.
 * @param {api.Batch | api.Started} plan
 */
export function verdictOf({ instances, evicts, moves, is_bounded, waits, borrows }) {
  const will = instances.length > 1 ? `All ${number(instances.length)} will` : "It will";
  if (evicts) {
    const named = evicts.flatMap((each) => each.instance ?? []);
    const who = named.length ? some(named) : `${count(evicts.length, "instance")} of others`;
    const taken = `That takes the project's share back, which stops ${who} until there is room again.`;
    return verdict(`${will} start once others have stopped.`, taken);
  }
  const loan = "What runs on borrowed cards is stopped when their owners need them, and is queued.";
  if (moves) {
    const headline = `${will} start${borrows ? " on borrowed cards" : ""} once others have moved.`;
    return [verdict(headline, borrows ? loan : ""), movesOf(moves, is_bounded)];
  }
  if (waits) {
    const why = sentence(inPageTerms(waits).replace(/^it/, "It"));
    return verdict(`${will} wait in the queue.`, `${why} Then it starts by itself.`);
  }
  return borrows
    ? verdict(`${will} start on borrowed cards.`, loan)
    : verdict(`${will} start now.`);
}
