// "Worth a look": the hosts and the instances with which something is amiss, the worst first.

import { inPageTerms } from "../actions/terms.js";
import { byId, h, update } from "../kit/dom.js";
import { badge, fewOf, panel, quiet } from "../kit/parts.js";
import { link, toHost, toInstance } from "../kit/view.js";
import { conditionOf, count, number, problemsOf } from "../kit/words.js";

const MOST_HOSTS = 6;
const CLOSED = ["cordoned", "draining", "maintenance"];

/** @param {FleetPicture} picture */
export function drawAttention(picture) {
  const hosts = picture.hosts.flatMap(troubleOf).sort((a, b) => a.rank - b.rank);
  const { troubled: rows, in_trouble: total } = picture;
  update(byId("attention"), [hosts, rows, total], () => attention(hosts, rows, total));
}

/** @param {MapHost} host */
function troubleOf(host) {
  const condition = conditionOf(host);
  const sick = host.cards.filter((card) => card.problem);
  const cordoned = host.cards.filter((card) => card.cordon);
  const badges = [
    condition !== "ready" && [condition],
    host.cordoned && !CLOSED.includes(condition) && ["cordoned"],
    sick.length > 0 && ["failed", count(sick.length, "unhealthy card")],
    cordoned.length > 0 && ["cordoned", count(cordoned.length, "cordoned card")],
  ].filter((each) => each !== false);
  const details = [
    ...problemsOf(host),
    ...sick.map((card) => `${card.id}: ${card.problem}`),
    host.cordon_reason,
    ...cordoned.map((card) => `${card.id} is ${card.cordon}`),
  ].filter(Boolean);
  const rank = host.state !== "ready" ? 0 : sick.length || condition === "unwell" ? 1 : 2;
  return badges.length ? [{ name: host.name, badges, detail: details.join("; "), rank }] : [];
}

/** @param {ReturnType<typeof troubleOf>} hosts @param {api.Row[]} instances @param {number} total */
function attention(hosts, instances, total) {
  if (!hosts.length && !total) return null;
  /** @param {Child} name @param {Child} badges @param {string} detail */
  const item = (name, badges, detail) =>
    h("li", {}, h("div.heading", {}, name, badges), detail && quiet(inPageTerms(detail)));
  /** @param {(typeof hosts)[number]} host */
  const ofHost = ({ name, badges, detail }) =>
    item(
      toHost(name),
      badges.map(([state, text]) => badge(state, text)),
      detail,
    );
  // Those that one card or one shortage has hit share its words.
  const alike = Map.groupBy(instances, ({ state, detail }) => `${state} ${detail}`).values();
  /** @param {api.Row[]} group */
  const ofInstances = (group) =>
    item(
      h(
        "span.names",
        {},
        group.map(({ name }) => toInstance(name)),
      ),
      badge(group[0].state),
      group[0].detail,
    );
  const more = total - instances.length;
  return panel(
    "Worth a look",
    hosts.length > 0 &&
      fewOf("hosts", hosts, MOST_HOSTS, (some) => h("ul.attention", {}, some.map(ofHost))),
    total > 0 && h("ul.attention", {}, [...alike].map(ofInstances)),
    more > 0 && h("p", {}, link("a", { find: "worth a look" }, {}, `and ${number(more)} more`)),
  );
}
