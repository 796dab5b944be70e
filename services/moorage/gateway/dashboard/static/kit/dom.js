// Building the page. Text only ever becomes text nodes and attribute values, never markup.

/**
 * `h("a.tile.dim", {href}, ...children)`. What is null, false or empty is left out.
 * @template {string} Selector
 * @param {Selector} selector @param {Attributes} attributes @param {Child[]} children
 */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = furnish(document.createElement(tag), classes, attributes, children);
  return /** @type {ElementOf<Selector>} */ (node);
}

/** @param {string} selector @param {Attributes} attributes @param {Child[]} children */
export function svg(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return furnish(node, classes, attributes, children);
}

/**
 * @template {HTMLElement | SVGElement} Made
 * @param {Made} node @param {string[]} classes @param {Attributes} given @param {Child} children
 */
function furnish(node, classes, { style = {}, on = {}, ...attributes }, children) {
  node.classList.add(...classes.filter(Boolean));
  // The content security policy allows styles through the object model alone.
  for (const [name, value] of Object.entries(style)) node.style.setProperty(name, String(value));
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) node.setAttribute(name, String(value));
  }
  for (const [type, listener] of Object.entries(on)) {
    node.addEventListener(type, /** @type {EventListener} */ (listener));
  }
  node.append(...present(children));
  return node;
}

/** @param {Child} child @param {(Node | string)[]} found */
export function present(child, found = []) {
  if (Array.isArray(child)) for (const each of child) present(each, found);
  else if (typeof child === "number") found.push(String(child));
  else if (child) found.push(child);
  return found;
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @param {ParentNode} node @param {string} selector */
export const allIn = (node, selector) =>
  /** @type {HTMLElement[]} */ ([...node.querySelectorAll(selector)]);

/** What an event happened in. @param {Event} event @param {string} selector */
export const around = ({ target }, selector) =>
  target instanceof Element ? /** @type {HTMLElement | null} */ (target.closest(selector)) : null;

/** @type {WeakMap<Node, string>} */
const shown = new WeakMap();

/**
 * Fill `node` anew only if `facts` have changed, so that a live page keeps its selections.
 * @template {HTMLElement} Made
 * @param {Made} node @param {unknown} facts @param {() => Child} build
 */
export function update(node, facts, build) {
  const key = JSON.stringify(facts);
  if (shown.get(node) !== key) {
    shown.set(node, key);
    const opened = allIn(node, "details[open] > summary").map(keyOf);
    keepingFocus(node, () => {
      node.replaceChildren(...present(build()));
      for (const summary of allIn(node, "summary")) {
        summary.parentElement?.toggleAttribute("open", opened.includes(keyOf(summary)));
      }
    });
  }
  return node;
}

/** What tells a control from the others, also when it is made anew. @param {HTMLElement} control */
const keyOf = (control) => control.dataset.to ?? control.dataset.key;

/**
 * If the focused control is made anew its twin gets the focus, and if it goes its neighbour.
 * @param {HTMLElement} node @param {() => unknown} change
 */
export function keepingFocus(node, change) {
  const active = document.activeElement;
  if (!(active instanceof HTMLElement && active !== node && node.contains(active))) return change();
  const controls = () => allIn(node, "[data-to], [data-key]");
  /** @param {HTMLElement[]} all */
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
    if (heir !== document.activeElement) continue;
    if (heir instanceof HTMLInputElement && active instanceof HTMLInputElement) {
      heir.setSelectionRange(active.selectionStart, active.selectionEnd);
    }
    return;
  }
}

/**
 * Give `node` these children, and leave alone those that it has already.
 * @param {HTMLElement} node @param {Node[]} children
 */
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
