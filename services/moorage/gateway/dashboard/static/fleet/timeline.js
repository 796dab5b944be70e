// The slider, over a chart of GPU use. Records are evenly spaced, so quiet hours take no room.

import { byId, h, inputById, svg, update } from "../kit/dom.js";
import { go, link, view } from "../kit/view.js";
import { count, lookOf, number, time } from "../kit/words.js";

/** @type {Record<string, [state: string, words: string]>} */
const MARKS = {
  "host.suspected": ["suspect", "fell silent"],
  "host.fenced": ["fenced", "was fenced"],
  "host.drain-ordered": ["draining", "was told to drain"],
  "cell.restored": ["restored", "The cell was restored"],
  "cell.went-back": ["restored", "The store had lost records"],
};
const MARK_PX = 20;
const TICK_PX = 170;
const ADDRESS_MS = 150;

const slider = inputById("slider");
/** @type {api.Timeline} */
let past = { first: 1, samples: [], marks: [] };
let head = 1;
let isResting = false;
let isBehind = false;

/** @param {api.Timeline} fetched @param {number} last */
export function drawHistory(fetched, last) {
  [past, head] = [fetched, last];
  [slider.min, slider.max] = [String(past.first), String(head)];
  drawChart();
  drawMarked(past.marks);
}

/** @param {FleetPicture} picture @param {string | undefined} at */
export function drawMoment(picture, at) {
  const isLive = !at;
  // The hand on the slider may be ahead of the picture.
  if (!isBehind && at === view().at) slider.value = String(isLive ? head : picture.seq);
  const when = picture.time ? time(picture.time) : "before the beginning";
  const text = `${when} · record ${number(picture.seq)} of ${number(Math.max(head, picture.seq))}`;
  byId("moment").textContent = text;
  slider.ariaValueText = text;
  byId("live").ariaPressed = String(isLive);
}

function drawChart() {
  const { first, samples, marks } = past;
  const { width, height } = byId("chart").getBoundingClientRect();
  /** @param {number} seq */
  const x = (seq) => (width * (seq - first)) / Math.max(head - first, 1);
  const most = Math.max(...samples.map(({ usage }) => usage.cards), 1);
  /** @param {string} kind @param {(usage: api.Usage) => number} amount */
  const area = (kind, amount) => {
    const steps = samples.map(
      ({ seq, usage }) => `H${x(seq)}V${height * (1 - amount(usage) / most)}`,
    );
    return svg(`path.${kind}`, { d: `M0 ${height}${steps.join("")}H${width}V${height}z` });
  };
  // Each area is drawn over a larger one, which stacks them.
  byId("chart").replaceChildren(
    area("free", (usage) => usage.cards),
    area("unavailable", (usage) => usage.allocated + usage.stranded + usage.unavailable),
    area("stranded", (usage) => usage.allocated + usage.stranded),
    area("allocated", (usage) => usage.allocated),
  );

  const ticks = spaced(samples, x, TICK_PX)
    .filter(({ seq }) => x(seq) < width - TICK_PX / 2)
    .filter((each, index, all) => !index || time(each.time) !== time(all[index - 1].time));
  byId("ticks").replaceChildren(
    ...ticks.map((each) => h("span", { style: { left: `${x(each.seq)}px` } }, time(each.time))),
  );
  const shown = spread(marks, x);
  update(byId("marks"), shown, () => shown.map(mark));
}

/** A mark makes way for a later one, as long as that leaves it near its record. @param {api.Mark[]} marks @param {(seq: number) => number} x */
function spread(marks, x) {
  /** @type {(api.Mark & {left: number})[]} */
  const shown = [];
  for (const each of marks.toReversed()) {
    const left = Math.min(x(each.seq), (shown[0]?.left ?? Infinity) - MARK_PX);
    if (left >= 0 && x(each.seq) - left <= 2 * MARK_PX) shown.unshift({ ...each, left });
  }
  return shown;
}

/** @param {api.Mark} mark */
const labelOf = ({ time: when, kind, host }) =>
  `${host ?? ""} ${MARKS[kind][1]} at ${time(when)}`.trim();

/** @param {api.Mark & {left: number}} each */
function mark(each) {
  const [tone, sign] = lookOf(MARKS[each.kind][0]);
  const label = labelOf(each);
  const style = { left: `${each.left}px` };
  const look = { title: label, "aria-label": label, tabindex: -1, style };
  return link(`a.${tone}`, { at: each.seq }, look, sign);
}

/** The list has those too for which the chart has no room, and the keyboard reaches it. @param {api.Mark[]} marks */
function drawMarked(marks) {
  /** @param {api.Mark} each */
  const item = (each) => h("li", {}, link("a", { at: each.seq }, {}, labelOf(each)));
  byId("moments").hidden = !marks.length;
  byId("moments").textContent = count(marks.length, "mark");
  update(byId("marked"), marks, () => [
    h("h2", {}, "Marks"),
    h("ol", {}, marks.toReversed().map(item)),
  ]);
}

/** @param {api.Sample[]} items @param {(seq: number) => number} x @param {number} gap */
function spaced(items, x, gap) {
  let last = -Infinity;
  return items.filter(({ seq }) => {
    if (x(seq) - last < gap) return false;
    last = x(seq);
    return true;
  });
}

/** @param {number} records */
export function step(records) {
  slider.stepUp(records);
  slide();
}

/** Browsers limit how often the address may change, and a drag would pass that. */
function slide() {
  isBehind = isResting;
  if (isResting) return;
  isResting = true;
  const seq = slider.valueAsNumber;
  // Leaving the present is one step of the browser's history, however far the slider goes.
  go({ at: seq < head ? seq : null }, { replace: Boolean(view().at) });
  setTimeout(() => {
    isResting = false;
    if (isBehind) slide();
  }, ADDRESS_MS);
}

slider.addEventListener("input", slide);
byId("marked").addEventListener("click", () => byId("marked").hidePopover());
byId("back").addEventListener("click", () => step(-1));
byId("forth").addEventListener("click", () => step(1));
byId("live").addEventListener("click", () => go({ at: null }));
new ResizeObserver(drawChart).observe(byId("chart"));
