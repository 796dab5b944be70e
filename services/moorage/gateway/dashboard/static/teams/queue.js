// What waits, in order, and why.

import { offer } from "../actions/dialog.js";
import { makeRoomFor } from "../actions/room.js";
import { inPageTerms } from "../actions/terms.js";
import { h, update } from "../kit/dom.js";
import { isOperating } from "../kit/frame.js";
import { list } from "../kit/gateway.js";
import { fewOf, panel, quiet, table, title } from "../kit/parts.js";
import { toInstance } from "../kit/view.js";
import { count, fullName, naturally, number, shapeOf, time } from "../kit/words.js";

const MOST_PLACES = 50;

const sheet = h("div.sheet", {});

export async function queuePage() {
  const queued = await list("GET /v1/queue", {});
  return update(sheet, queued, () => [
    title("Queue", quiet(count(queued.length, "instance"))),
    queued.length ? queuePanel(queued, fullName) : h("p.blank.panel", {}, "Nothing waits."),
  ]);
}

/** @param {api.QueuedView[]} queued @param {(each: api.QueuedView) => string} nameOf */
export function queuePanel(queued, nameOf) {
  const inOrder = queued.toSorted((a, b) => a.position - b.position || naturally(a.name, b.name));
  const batches = [...Map.groupBy(inOrder, (each) => each.position).values()];
  /** @param {api.QueuedView[]} batch */
  const row = (batch) => {
    const [first] = batch;
    const lacksCards = first.waits_for === "room" && first.gpu_requests.length > 0;
    return [
      [
        h("b.place", {}, number(first.position)),
        toInstance(fullName(first), nameOf(first)),
        batch.length > 1 && quiet(`and ${number(batch.length - 1)} more`),
      ],
      [shapeOf(first), first.preemptible && quiet("may borrow")],
      time(first.since),
      h("span.prose", {}, inPageTerms(first.detail)),
      isOperating() &&
        lacksCards &&
        h(
          "div.buttons",
          {},
          offer("Make room", first.id, () => makeRoomFor(batch)),
        ),
    ];
  };
  const headings = ["Place", "Asks for", "Since", "Why", ""];
  return panel(
    "Waiting",
    fewOf("queue", batches, MOST_PLACES, (some) => table(headings, some.map(row))),
  );
}
