// A guest's screen or serial port. It is a page of its own, since its libraries need a wider policy.

import { problem } from "../actions/fields.js";
import { h } from "../kit/dom.js";
import { blank, connected, fail, show, visitor } from "../kit/frame.js";
import { refusal } from "../kit/gateway.js";
import { code, quiet } from "../kit/parts.js";
import { view } from "../kit/view.js";
import { refOf } from "../kit/words.js";
import { showScreen } from "./screen.js";
import { showSerial } from "./serial.js";
import { Session } from "./session.js";

const KINDS = { vnc: "Screen", serial: "Serial console" };

const { instance = "", console: wanted } = view();
const [ref, kind] = [refOf(instance), wanted === "serial" ? wanted : /** @type {const} */ ("vnc")];

const stage = h("div.stage", {});
const tools = h("div.buttons", {});
const ending = h("div", { role: "alert" });
const back = h("a", { href: `./?${new URLSearchParams({ instance })}` }, ref.name);

/** @type {Session | undefined} */
let session;

function heading() {
  const links = Object.entries(KINDS).map(([console, text]) =>
    h(
      "a",
      { href: `?${new URLSearchParams({ instance, console })}`, "aria-current": console === kind },
      text,
    ),
  );
  const hint = `${kind === "serial" ? "Press Enter for a prompt. " : ""}Ctrl+] takes the keyboard back.`;
  const switches = h("nav.switch", { "aria-label": "Console" }, links);
  return h("div.title", {}, h("h1", {}, back), switches, quiet(hint), tools);
}

async function open() {
  session = await Session.open(ref, kind);
  return session;
}

async function run() {
  show(ref.name, [heading(), ending, stage]);
  try {
    await (kind === "serial" ? showSerial(open, stage) : showScreen(open, stage, tools, ref.name));
  } catch (error) {
    session?.close();
    const refused = refusal(error);
    if (refused.status === 401) return fail(refused);
    const again = h("button.primary", { on: { click: () => location.reload() } }, "Connect again");
    ending.append(problem(refused));
    tools.replaceChildren(again);
    stage.classList.add("ended");
  }
}

// A console takes every other key, Tab among them.
stage.addEventListener(
  "keydown",
  (event) => {
    if (!(event.ctrlKey && event.key === "]")) return;
    event.preventDefault();
    event.stopPropagation();
    back.focus();
  },
  { capture: true },
);
addEventListener("pagehide", () => session?.close());
// The browser may bring the page back from its cache, without its session.
addEventListener("pageshow", (event) => event.persisted && location.reload());

connected();
if (visitor.has_consoles) {
  document.body.classList.add("console");
  run();
} else {
  const cure = [
    "This gateway lacks noVNC and xterm.js. On its machine, run ",
    code("moorage serve gateway fetch-consoles"),
  ];
  show(ref.name, [blank("Consoles are not installed", cure, ["Back to ", back])]);
}
