// What projects hold of their shares and limits, and who borrows from whom.

import { h } from "../kit/dom.js";
import { fewOf, meter, panel, quiet, table, total } from "../kit/parts.js";
import { toProject } from "../kit/view.js";
import { cards, naturally, number, share, size, sum } from "../kit/words.js";

const MOST_SIDES = 8;
/** @type {[limit: string, label: string, show: (amount: number) => string][]} */
const LIMITS = [
  ["instances", "Instances", number],
  ["vcpus", "vCPUs", number],
  ["memory_mib", "Memory", size],
  ["storage_mib", "Storage", size],
];

/** @param {api.CardsView} of */
function cardsTotal({ model, held, share: given, borrowed, has_own_share, problem }) {
  const whole = Math.max(held, given);
  const parts = [
    h("i", { style: { width: share(held - borrowed, whole) } }),
    h("i.borrowed", { style: { width: share(borrowed, whole) } }),
  ];
  const of = has_own_share
    ? `of a share of ${cards(given)}`
    : `with no share; ${cards(given)} are in none`;
  return total(
    `${model} cards`,
    cards(held),
    quiet(of, borrowed > 0 && `, ${cards(borrowed)} borrowed`),
    h("span.meter", {}, parts),
    problem && h("p.bad", {}, `The share ${problem}.`),
  );
}

/** @param {api.ProjectView} project */
export const totalsOf = ({ cards: models, used, limits }) =>
  h(
    "div.totals.even",
    {},
    models.filter((each) => each.held > 0 || each.share > 0).map(cardsTotal),
    LIMITS.map(([limit, label, show]) =>
      total(
        label,
        show(used[limit]),
        limit in limits
          ? [quiet(`of ${show(limits[limit])}`), meter(used[limit], limits[limit])]
          : quiet("no limit"),
      ),
    ),
  );

/** @typedef {api.CardsView & {project: string}} Stake */

/** No card is lent to anyone in particular: all borrowers of a model draw on all idle shares. @param {api.ProjectView[]} projects */
export function loansPanel(projects) {
  const stakes = projects.flatMap((each) =>
    each.cards.map((of) => ({ ...of, project: each.name })),
  );
  const rows = [...Map.groupBy(stakes, (each) => each.model)]
    .filter(([, all]) => all.some((each) => each.borrowed > 0))
    .sort(([a], [b]) => naturally(a, b))
    .map(([model, all]) => [
      model,
      side(
        `${model} borrowers`,
        all.map((each) => [toProject(each.project), each.borrowed]),
      ),
      side(`${model} lenders`, lendersOf(all)),
    ]);
  const headings = ["Model", "Cards borrowed by", "From the idle shares of"];
  return panel(
    "Who borrows from whom",
    rows.length ? table(headings, rows) : quiet("Nobody borrows."),
  );
}

/** @param {Stake[]} stakes @returns {[Child, number][]} */
function lendersOf(stakes) {
  const { own = [], rest = [] } = Object.groupBy(stakes, (each) =>
    each.has_own_share ? "own" : "rest",
  );
  /** @type {[Child, number][]} */
  const lenders = own.map((each) => [toProject(each.project), each.share - each.held]);
  return [
    ...lenders,
    ["the rest of the fleet", (rest[0]?.share ?? 0) - sum(rest.map((each) => each.held))],
  ];
}

/** @param {string} key @param {[Child, number][]} amounts */
function side(key, amounts) {
  const items = amounts
    .filter(([, amount]) => amount > 0)
    .sort(([, a], [, b]) => b - a)
    .map(([who, amount]) => h("li", {}, who, " ", h("b", {}, cards(amount))));
  return fewOf(key, items, MOST_SIDES, (some) => h("ul.names", {}, some));
}
