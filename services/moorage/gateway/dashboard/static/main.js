// Finds out who is there, and starts their application.
//
//   kit/      elements, words, the address bar and the gateway; it knows no page
//   actions/  all that changes the cell, each with its plan shown first
//   teams/    the pages of projects, their instances and the queue, for every role
//   fleet/    the map, hosts and the past, for operators and viewers
//   portal/   for members and owners
//   console/  a guest's screen and serial port

import { byId } from "./kit/dom.js";
import { fail, identify, visitor } from "./kit/frame.js";
import { unloaded } from "./kit/gateway.js";

const RETRY_MS = 1000;

async function start() {
  try {
    await identify();
  } catch (error) {
    fail(error);
    return byId("sign-in").hidden && setTimeout(start, RETRY_MS);
  }
  application().catch(unloaded).catch(fail);
}

function application() {
  if (location.pathname.endsWith("/console")) return import("./console/app.js");
  return visitor.role === "member" ? import("./portal/app.js") : import("./fleet/app.js");
}

start();
