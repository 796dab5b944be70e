// Building the page. Text only ever becomes text nodes and attribute values, never markup.

/** `h("a.tile.dim", {href}, ...children)`. What is null, false or empty is left out. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  return furnish(document.createElement(tag), classes, attributes, children);
}

export function svg(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return furnish(node, classes, attributes, children);
}

function furnish(node, classes, { style = {}, ...attributes }, children) {
  node.classList.add(...classes.filter(Boolean));
  // The content security policy allows styles through the object model alone.
  for (const [name, value] of Object.entries(style)) node.style.setProperty(name, value);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

const present = (children) =>
  [children].flat(Infinity).filter((child) => child != null && child !== false && child !== "");

export const byId = (id) => document.getElementById(id);

const shown = new WeakMap();

/** Fill `node` anew only if `facts` have changed, so that a live page keeps its selections. */
export function update(node, facts, build) {
  const key = JSON.stringify(facts);
  if (shown.get(node) !== key) {
    shown.set(node, key);
    const opened = [...node.querySelectorAll("details[open] > summary")].map(keyOf);
    keepingFocus(node, () => {
      node.replaceChildren(...present(build()));
      for (const summary of node.querySelectorAll("summary")) {
        summary.parentElement.open = opened.includes(keyOf(summary));
      }
    });
  }
  return node;
}

/** What tells a control from the others, also when it is made anew. */
const keyOf = (control) => control.dataset.to ?? control.dataset.key;

/** If the focused control is made anew its twin gets the focus, and if it goes its neighbour. */
export function keepingFocus(node, change) {
  const active = document.activeElement;
  if (active === node || !node.contains(active)) return change();
  const controls = () => [...node.querySelectorAll("[data-to], [data-key]")];
  const twins = (all) => all.filter((each) => keyOf(each) === keyOf(active));
  const before = controls();
  change();
  if (document.activeElement === active) return;
  const after = controls();
  const heirs = [
    twins(after)[twins(before).indexOf(active)],
    ...twins(after),
    after[before.indexOf(active)] ?? after.at(-1),
    byId("main"),
  ];
  for (const heir of active.isConnected ? [active] : heirs) {
    heir?.focus({ preventScroll: true });
    if (heir === document.activeElement) return;
  }
}

/** A button that is found again after an update. */
export function button(key, text, act) {
  const node = h("button.more", { "data-key": key }, text);
  node.addEventListener("click", act);
  return node;
}

export const folded = (key, text, ...children) =>
  h("details", {}, h("summary", { "data-key": key }, text), children);

/** The first few of some items, and the others behind a word. */
export const fewOf = (key, items, most, wrap) => [
  wrap(items.slice(0, most)),
  items.length > most && folded(key, `and ${items.length - most} more`, wrap(items.slice(most))),
];

/** Give `node` these children, and leave alone those that it has already. */
export function arrange(node, children) {
  const wanted = new Set(children);
  for (const child of [...node.childNodes]) if (!wanted.has(child)) child.remove();
  let place = node.firstChild;
  for (const child of children) {
    if (child === place) place = place.nextSibling;
    else node.insertBefore(child, place);
  }
  return node;
}

export const panel = (title, ...children) =>
  h("section.panel", { "aria-label": title }, h("h2", {}, title), children);

export const quiet = (...children) => h("p.quiet", {}, children);

export const table = (headings, rows) =>
  h(
    "div.scrolls",
    {},
    h(
      "table",
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          headings.map((text) => h("th", { scope: "col" }, text)),
        ),
      ),
      h(
        "tbody",
        {},
        rows.map((cells) =>
          h(
            "tr",
            {},
            cells.map((cell) => h("td", {}, cell)),
          ),
        ),
      ),
    ),
  );

export const facts = (pairs) =>
  h(
    "dl",
    {},
    Object.entries(pairs)
      .filter(([, value]) => present(value).length)
      .map(([term, value]) => [h("dt", {}, term), h("dd", {}, value)]),
  );
