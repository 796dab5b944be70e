// The instances and volumes that the finder's text stands for, also those that are on no host.

import { button, h, panel, quiet, table, update } from "./dom.js";
import { ask } from "./gateway.js";
import { redraw, toHost, toInstance } from "./view.js";
import { badge, number } from "./words.js";

const FIRST_SHOWN = 20;
const NOTHING = { rows: [], total: 0, hosts: [] };

const node = h("div", {});
let asked = { name: "", most: FIRST_SHOWN };

export async function findAt(seq, text = "") {
  const name = text.trim();
  if (name !== asked.name) asked = { name, most: FIRST_SHOWN };
  return name ? ask("dashboard/found", { ...asked, at: seq }) : NOTHING;
}

export const foundPanels = ({ rows, total }) =>
  total ? [update(node, [rows, total], () => foundPanel(rows, total))] : [];

function foundPanel(rows, total) {
  const cells = ({ kind, name, state, host, instance, detail }) => [
    kind === "instance"
      ? toInstance(name)
      : [name, h("small", {}, " volume", instance && [" of ", toInstance(instance)])],
    [badge(state), detail && quiet(detail)],
    host ? toHost(host) : "none",
  ];
  const more = () => {
    asked.most = Math.min(5 * asked.most, total);
    redraw();
  };
  return panel(
    "Found",
    table(["Name", "State", "Host"], rows.map(cells)),
    total > rows.length && button("found", `Show more of the ${number(total)}`, more),
  );
}
