// The serial port, in xterm.js.

import { xterm } from "./libraries.js";

/** Runs until the session ends. @param {() => Promise<import("./session.js").Session>} open @param {HTMLElement} stage */
export async function showSerial(open, stage) {
  const [{ Terminal }, { FitAddon }] = await xterm();
  const session = await open();
  const terminal = new Terminal({
    cursorBlink: true,
    fontFamily: "ui-monospace, monospace",
    minimumContrastRatio: 4.5,
    // A guest may print links, and they stay text.
    linkHandler: { activate() {} },
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  terminal.open(stage);
  const resizing = new ResizeObserver(() => fit.fit());
  resizing.observe(stage);
  terminal.onData((text) => session.write(new TextEncoder().encode(text)));
  terminal.onBinary((text) => session.write(Array.from(text, (each) => each.charCodeAt(0))));
  terminal.focus();
  try {
    for await (const bytes of session.output()) {
      await new Promise((resolve) => terminal.write(bytes, () => resolve(null)));
    }
  } finally {
    terminal.options.disableStdin = true;
    resizing.disconnect();
  }
}
