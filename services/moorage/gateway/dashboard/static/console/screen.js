// The screen, in noVNC.

import { offer } from "../actions/dialog.js";
import { box, field, input } from "../actions/fields.js";
import { h } from "../kit/dom.js";
import { Refused } from "../kit/gateway.js";
import { paragraph } from "../kit/parts.js";
import { noVnc } from "./libraries.js";

const SHIFTED = /[A-Z~!@#$%^&*()_+{}|:"<>?]/;
const [SHIFT, ENTER] = [0xffe1, 0xff0d];
/** A guest's keyboard holds only a few keys. */
const KEY_MS = 20;

/** @typedef {import("@novnc/novnc/lib/rfb").default} Viewer */
/** @typedef {import("./session.js").Session} Session */

/** noVNC takes whatever has the properties of a WebSocket. @param {Session} session */
const channelOf = (session) => ({
  binaryType: "arraybuffer",
  protocol: "",
  readyState: "open",
  onopen() {},
  onerror() {},
  /** @type {(event: {data: ArrayBuffer}) => void} */
  onmessage() {},
  /** @param {Uint8Array} bytes */
  send: (bytes) => session.write(bytes),
  close: () => session.close(),
});

/**
 * Runs until the session ends.
 * @param {() => Promise<Session>} open @param {HTMLElement} stage @param {HTMLElement} tools @param {string} name
 */
export async function showScreen(open, stage, tools, name) {
  const { default: RFB } = await noVnc();
  const session = await open();
  const channel = channelOf(session);
  const viewer = new RFB(stage, /** @type {WebSocket} */ (/** @type {unknown} */ (channel)));
  viewer.scaleViewport = true;
  viewer.background = "black";
  viewer.addEventListener("connect", () => viewer.focus());
  stage.querySelector("canvas")?.setAttribute("aria-label", `The screen of ${name}`);
  stage.querySelector("canvas")?.setAttribute("tabindex", "0");
  tools.replaceChildren(
    offer("Type text", name, () => typing(viewer, name)),
    offer("Ctrl+Alt+Del", name, () => ctrlAltDel(viewer, name)),
    h(
      "button",
      { on: { click: () => stage.requestFullscreen() }, hidden: !document.fullscreenEnabled },
      "Full screen",
    ),
  );
  try {
    for await (const bytes of session.output()) channel.onmessage({ data: bytes.buffer });
    throw new Refused(502, { code: "failed", message: "the viewer could not read the screen" });
  } finally {
    viewer.viewOnly = true;
  }
}

/** For phones, which show no keyboard for a picture, and for pasting. @param {Viewer} viewer @param {string} name @returns {Action} */
const typing = (viewer, name) => ({
  title: `Type into ${name}`,
  verb: "Type it",
  fields: [
    field(
      "Text",
      input("text", {
        pattern: "[ -~]*",
        title: "Only ASCII",
        maxlength: 1000,
        autofocus: true,
        autocomplete: "off",
        autocapitalize: "none",
      }),
    ),
    box("enter", "", true),
  ],
  plan: () => paragraph("It is typed as on a US keyboard."),
  async run({ text = "", enter }) {
    for (const key of text) {
      if (!document.querySelector("dialog[open]")) return "Stopped typing.";
      const isShifted = SHIFTED.test(key);
      if (isShifted) viewer.sendKey(SHIFT, null, true);
      viewer.sendKey(key.charCodeAt(0), null);
      if (isShifted) viewer.sendKey(SHIFT, null, false);
      await new Promise((resolve) => setTimeout(resolve, KEY_MS));
    }
    if (enter) viewer.sendKey(ENTER, null);
    return "Typed.";
  },
});

/** @param {Viewer} viewer @param {string} name @returns {Action} */
const ctrlAltDel = (viewer, name) => ({
  title: `Send Ctrl+Alt+Del to ${name}`,
  verb: "Send",
  isGrave: true,
  plan: () => paragraph(`Windows asks for a login. Linux may restart ${name} at once.`),
  async run() {
    viewer.sendCtrlAltDel();
    return "Sent.";
  },
});
