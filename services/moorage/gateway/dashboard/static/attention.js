// "Worth a look": the hosts and the instances with which something is amiss, the worst first.

import { byId, fewOf, h, panel, quiet, update } from "./dom.js";
import { link, toHost, toInstance } from "./view.js";
import { badge, conditionOf, count, number, problemsOf } from "./words.js";

const MOST_HOSTS = 6;
const CLOSED = ["cordoned", "draining", "maintenance"];

export function drawAttention(picture) {
  const hosts = picture.hosts.flatMap(troubleOf).sort((a, b) => a.rank - b.rank);
  const { rows, total } = picture.troubled;
  update(byId("attention"), [hosts, rows, total], () => attention(hosts, rows, total));
}

function troubleOf(host) {
  const condition = conditionOf(host);
  const sick = host.cards.filter((card) => card.problem);
  const cordoned = host.cards.filter((card) => card.cordon);
  const badges = [
    condition !== "ready" && [condition],
    host.cordoned && !CLOSED.includes(condition) && ["cordoned"],
    sick.length > 0 && ["failed", count(sick.length, "unhealthy card")],
    cordoned.length > 0 && ["cordoned", count(cordoned.length, "cordoned card")],
  ].filter(Boolean);
  const details = [
    ...problemsOf(host),
    ...sick.map((card) => `${card.id}: ${card.problem}`),
    host.cordon_reason,
    ...cordoned.map((card) => `${card.id} is ${card.cordon}`),
  ].filter(Boolean);
  const rank = host.state !== "ready" ? 0 : sick.length || condition === "unwell" ? 1 : 2;
  return badges.length ? [{ name: host.name, badges, detail: details.join("; "), rank }] : [];
}

function attention(hosts, instances, total) {
  if (!hosts.length && !total) return null;
  const item = (name, badges, detail) =>
    h("li", {}, h("div.heading", {}, name, badges), detail && quiet(detail));
  const ofHost = ({ name, badges, detail }) =>
    item(
      toHost(name),
      badges.map((each) => badge(...each)),
      detail,
    );
  // Those that one card or one shortage has hit share its words.
  const alike = Map.groupBy(instances, ({ state, detail }) => `${state} ${detail}`).values();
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
