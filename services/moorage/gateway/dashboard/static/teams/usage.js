// The cards that projects have held, period by period.

import { h, update } from "../kit/dom.js";
import { list, orNull, refusal } from "../kit/gateway.js";
import { folded, panelWith, quiet, table } from "../kit/parts.js";
import { redraw } from "../kit/view.js";
import { cards, clock, count, day, deadline, share, sum } from "../kit/words.js";

const MINUTE_MS = 60_000;
const MOST_SERIES = 5;
const OTHERS = "all others";
const RANGES = {
  Hour: { periods: 12, minutes: 5, label: clock },
  Day: { periods: 12, minutes: 120, label: clock },
  Fortnight: { periods: 14, minutes: 24 * 60, label: day },
  Quarter: { periods: 13, minutes: 7 * 24 * 60, label: day },
};

/** @typedef {keyof typeof RANGES} RangeName */
/** @typedef {{since: number, hours: number, rows: api.UsageRow[] | null}} Period */

const node = h("div", {});
/** @type {RangeName} */
let range = "Day";
/** @type {{of?: string, at?: number, periods?: Period[], problem?: string}} */
let read = {};
/** Periods that have ended never change. @type {Map<string, Period>} */
const ended = new Map();

/** Adding up can take long, so the panel is drawn without it, and again when it has come. @param {string} [project] */
export function usagePanel(project) {
  const [of, at] = [`${range} ${project}`, Math.floor(Date.now() / MINUTE_MS)];
  if (read.of !== of || (read.at !== at && (read.periods || read.problem))) {
    read = { ...(read.of === of && read), of, at };
    periodsOf(range, project)
      .then(
        (periods) => ({ periods }),
        (error) => ({ problem: refusal(error).message }),
      )
      .then((found) => {
        if (read.of === of) read = { of, at, ...found };
        redraw();
      });
  }
  const { periods, problem } = read;
  const waiting = quiet(problem ? `Its use cannot be read: ${problem}.` : "Adding up…");
  return update(node, [of, periods, problem], () =>
    panelWith("Cards held over time", switches(), periods ? chart(periods, project) : waiting),
  );
}

/** @param {RangeName} name @param {string} [project] */
async function periodsOf(name, project) {
  const { periods: amount, minutes } = RANGES[name];
  const [now, length] = [Date.now(), minutes * MINUTE_MS];
  const last = now - ((now - new Date().getTimezoneOffset() * MINUTE_MS) % length);
  const periods = [];
  for (let since = last - (amount - 1) * length; since <= last; since += length) {
    const [key, until] = [`${project} ${since} ${length}`, since < last && since + length];
    const span = {
      since: new Date(since).toISOString(),
      until: until ? new Date(until).toISOString() : null,
    };
    const period = ended.get(key) ?? {
      since,
      hours: ((until || now) - since) / 60 / MINUTE_MS,
      rows: await list("GET /v1/usage", { project, ...span }).catch(orNull),
    };
    if (until) ended.set(key, period);
    periods.push(period);
  }
  return periods;
}

function switches() {
  const names = /** @type {RangeName[]} */ (Object.keys(RANGES));
  const buttons = names.map((name) => {
    const click = () => {
      range = name;
      redraw();
    };
    return h(
      "button",
      { "aria-pressed": String(name === range), "data-key": name, on: { click } },
      name,
    );
  });
  return h("div.switch", { role: "group", "aria-label": "Period" }, buttons);
}

/** Card-hours by project; or of one project, its own and those borrowed. @param {Period} period @param {string} [project] @returns {[string, number][]} */
const partsOf = ({ rows }, project) =>
  (rows ?? []).flatMap((row) =>
    project
      ? [
          ["own", row.own_card_hours],
          ["borrowed", row.borrowed_card_hours],
        ]
      : /** @type {[string, number][]} */ ([[row.project ?? "", row.card_hours]]),
  );

/** @param {Period[]} periods @param {string} [project] */
function chart(periods, project) {
  const parts = periods.map((period) => partsOf(period, project));
  /** @param {[string, number][]} some */
  const hoursOf = (some) => sum(some.map(([, hours]) => hours));
  const totals = [...Map.groupBy(parts.flat(), ([name]) => name)].filter(
    ([, all]) => hoursOf(all) > 0,
  );
  if (!project) totals.sort(([, a], [, b]) => hoursOf(b) - hoursOf(a));
  if (!totals.length) return quiet("No cards were held in this time.");
  const named = totals.slice(0, MOST_SERIES).map(([name]) => name);
  const series = totals.length > named.length ? [...named, OTHERS] : named;
  const hours = parts.map((some) =>
    series.map((wanted) =>
      hoursOf(some.filter(([name]) => wanted === (named.includes(name) ? name : OTHERS))),
    ),
  );
  const held = hours.map((row, n) => row.map((amount) => amount / periods[n].hours));
  const most = Math.ceil(Math.max(...held.map(sum)));
  const bars = periods.map(({ since, rows }, n) => {
    const says = rows ? series.map((name, k) => `${name}: ${cards(held[n][k])}`) : ["compacted"];
    const stack = held[n].map((amount, k) =>
      h(`i.series-${k}`, { style: { height: share(amount, most) } }),
    );
    const label = h("small", {}, RANGES[range].label(since));
    return h(
      "div",
      { title: [deadline(since), ...says].join("\n") },
      h("div.stack", {}, stack),
      label,
    );
  });
  const legend = series.map((name, k) =>
    h(
      "li",
      {},
      h(`i.swatch.series-${k}`, {}),
      `${name}, ${cards(sum(hours.map((row) => row[k])))} card-hours`,
    ),
  );
  const figures = periods.map(({ since, rows }, n) => [
    deadline(since),
    ...held[n].map((each) => (rows ? cards(each) : "compacted")),
  ]);
  return [
    h(
      "div.chart",
      { "aria-hidden": true },
      h("small.most", {}, `${count(most, "card")}, on average`),
      bars,
    ),
    h("ul.legend", {}, legend),
    folded("figures", "The averages, in a table", table(["From", ...series], figures)),
  ];
}
