// Refusals are not in the ledger. They are read page by page, from the newest, as far as needed.

import { inPageTerms } from "../actions/terms.js";
import { h } from "../kit/dom.js";
import { ask } from "../kit/gateway.js";
import { button, panel, quiet } from "../kit/parts.js";
import { redraw } from "../kit/view.js";
import { time } from "../kit/words.js";

const FIRST_SHOWN = 4;
const MORE_SHOWN = 20;

/** @type {api.RefusalPage} */
let read = { items: [], next: null };
let wanted = FIRST_SHOWN;

/** @param {api.Refusal | undefined} each */
const keyOf = (each) => `${each?.time} ${each?.request_id}`;

/** Resolves to whether there are new ones. */
export async function pollRefusals() {
  const page = await ask("GET /v1/refusals", {});
  const known = page.items.findIndex((each) => keyOf(each) === keyOf(read.items[0]));
  const isNews = keyOf(page.items[0]) !== keyOf(read.items[0]);
  read = known < 0 ? page : { ...read, items: [...page.items.slice(0, known), ...read.items] };
  return isNews;
}

/** A refusal came after the record that it saw, so that moment does not have it yet. @param {number} seq @param {boolean} isLive */
export async function refusalsUpTo(seq, isLive) {
  const past = () => read.items.filter((each) => isLive || each.saw < seq);
  while (past().length <= wanted && read.next !== null) {
    /** @type {number} */
    const next = read.next;
    const page = await ask("GET /v1/refusals", { before: next });
    if (read.next === next) read = { items: [...read.items, ...page.items], next: page.next };
  }
  return { all: past(), shown: past().slice(0, wanted) };
}

/** @param {{shown: api.Refusal[], hasMore: boolean}} refusals */
export function refusalsPanel({ shown, hasMore }) {
  const older = () => {
    wanted += MORE_SHOWN;
    redraw();
  };
  return panel(
    "Recent refusals",
    shown.length ? shown.map(refusalOf) : quiet("None."),
    hasMore && button("refusals", "Show older ones", older),
  );
}

/** @param {api.Refusal} refusal */
export function refusalOf({ time: when, actor, asked, code, message, request_id: id }) {
  const [headline, ...reasons] = inPageTerms(message).split("\n");
  return h(
    "div.refusal",
    {},
    h("p", {}, headline),
    reasons.map((reason) => quiet(reason.trim())),
    h("small", { title: `request ${id}` }, `${time(when)} · ${asked.verb} by ${actor} · ${code}`),
  );
}
