// What stands around every page: who is there, the tabs, the connection, and the theme.

import { arrange, byId, h, inputById, keepingFocus, update } from "./dom.js";
import { ask, hasToken, refusal, signIn, signOut } from "./gateway.js";
import { link, view } from "./view.js";

const THEME = "moorage.theme";
const TOLD_MS = 8000;

/** @type {api.Visitor} */
export let visitor;
/** Why the last request failed, until one succeeds. @type {Error | null} */
export let lost = null;
/** @type {string | null} */
let place = null;
let telling = 0;

export async function identify() {
  visitor = await ask("GET /dashboard/visitor", {});
  byId("cell").textContent = `cell ${visitor.cell}`;
  byId("sign-out").hidden = !visitor.name;
  byId("sign-out").textContent = `Sign out ${visitor.name}`;
}

/** Viewers change nothing, and nobody changes the past. */
export const mayAct = () => visitor.role !== "viewer" && !(view().at && visitor.role !== "member");
export const isOperating = () => visitor.role === "operator" && mayAct();
export const isAwake = () => !document.hidden && byId("sign-in").hidden;

/**
 * Run `work` once at a time. Calls that come meanwhile make one more run, with the newest view.
 * @param {() => Promise<unknown>} work
 */
export function coalesced(work) {
  let [isRunning, isWanted] = [false, false];
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isWanted) {
        isWanted = false;
        await work().catch(fail);
      }
    } finally {
      isRunning = false;
    }
  };
}

/** @param {unknown} error */
export function fail(error) {
  const refused = refusal(error);
  if (refused.status === 401) return askForToken(refused);
  lost = refused;
  drawStatus("Disconnected", `Disconnected: ${refused.message}. Trying again…`);
}

/** @param {string} [trouble] */
export function connected(trouble = "") {
  lost = null;
  drawStatus(view().at && visitor.role !== "member" ? "In the past" : "Live", trouble);
}

/** @param {string} mode @param {string} trouble */
function drawStatus(mode, trouble) {
  document.body.dataset.mode = mode;
  update(byId("mode"), mode, () => mode);
  update(byId("trouble"), trouble, () => trouble).hidden = !trouble;
}

/** @param {Error} error */
function askForToken(error) {
  if (!byId("sign-in").hidden) return;
  byId("sign-in-problem").textContent = hasToken() ? `Sorry, ${error.message}.` : "";
  signOut();
  document.querySelector("dialog")?.close();
  document.body.dataset.mode = "Signed out";
  byId("sign-in").hidden = false;
  byId("token").focus();
}

/** @param {string} name of the page, or empty for the first @param {Node[]} parts */
export function show(name, parts) {
  const main = byId("main");
  keepingFocus(main, () => arrange(main, parts));
  document.title = [name, visitor.cell, "Moorage"].filter(Boolean).join(" · ");
  if (place !== null && place !== name) {
    scrollTo(0, 0);
    if (document.activeElement === document.body) main.focus({ preventScroll: true });
  }
  place = name;
}

/** A page with nothing but a message. @param {string} heading @param {Child[]} lines */
export const blank = (heading, ...lines) =>
  h(
    "div.blank",
    {},
    h("h1", {}, heading),
    lines.map((line) => h("p", {}, line)),
  );

/** @param {[text: string, to: Changes][]} tabs @param {string} current */
export function drawTabs(tabs, current) {
  update(byId("tabs"), [tabs, current], () =>
    tabs.map(([text, to]) => link("a", to, { "aria-current": text === current && "page" }, text)),
  ).hidden = tabs.length < 2;
}

/** Say for a moment what has been done. @param {string} text */
export function tell(text) {
  byId("told").textContent = text;
  clearTimeout(telling);
  telling = setTimeout(() => byId("told").replaceChildren(), TOLD_MS);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(inputById("token").value);
  location.reload();
});

byId("sign-out").addEventListener("click", () => {
  signOut();
  location.replace("./");
});

const { style } = document.documentElement;
style.colorScheme = localStorage.getItem(THEME) ?? "";
byId("theme").addEventListener("click", () => {
  const other = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  // Two clicks lead back to following the system.
  style.colorScheme = style.colorScheme ? "" : other;
  localStorage.setItem(THEME, style.colorScheme);
});
