// Why an instance is where it is.

import { h } from "../kit/dom.js";
import { facts, folded, paragraph, quiet, table } from "../kit/parts.js";
import { link, toHost } from "../kit/view.js";
import { count, number, sum, time } from "../kit/words.js";

const MOST_NAMED = 5;

/** @param {string} part */
const spelled = (part) => part.replaceAll("_", " ");

/** @param {api.Placement} placement */
export function placement({ seq, time: when, asked, because, basis, recorded, surveys }) {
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

/** @param {[string, api.Survey]} entry */
function survey([name, { able, removed, best, verdict, meanings }]) {
  const hosts = able + sum(Object.values(removed).map((names) => names.length));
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
    paragraph(
      `${number(able)} of ${count(hosts, "host")} could take ${name}.`,
      verdict && ` ${verdict}.`,
    ),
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
