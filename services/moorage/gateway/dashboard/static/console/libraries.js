// noVNC and xterm.js, which `moorage serve gateway fetch-consoles` adds to an install.

import { h } from "../kit/dom.js";
import { unloaded } from "../kit/gateway.js";

/** @param {string} path */
const urlOf = (path) => new URL(`../libraries/${path}`, import.meta.url).href;

/** @returns {Promise<typeof import("@novnc/novnc/lib/rfb")>} */
export const noVnc = () => import(urlOf("@novnc/novnc/core/rfb.js")).catch(unloaded);

/** @returns {Promise<[typeof import("@xterm/xterm"), typeof import("@xterm/addon-fit"), unknown]>} */
export const xterm = () =>
  Promise.all([
    import(urlOf("@xterm/xterm/lib/xterm.mjs")),
    import(urlOf("@xterm/addon-fit/lib/addon-fit.mjs")),
    new Promise((load, error) => {
      const href = urlOf("@xterm/xterm/css/xterm.css");
      document.head.append(h("link", { rel: "stylesheet", href, on: { load, error } }));
    }),
  ]).catch(unloaded);
