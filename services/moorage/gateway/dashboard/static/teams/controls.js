// The buttons of an instance, and the ways into it.

import { actionButton, askFirst, offer } from "../actions/dialog.js";
import { imagesOf, rebuild, remove, snapshot } from "../actions/disks.js";
import { field, input } from "../actions/fields.js";
import { reboot, release, start, stop } from "../actions/power.js";
import { extend, settings } from "../actions/settings.js";
import { h } from "../kit/dom.js";
import { fail, mayAct, tell } from "../kit/frame.js";
import { panel, quiet } from "../kit/parts.js";
import { fullName } from "../kit/words.js";

const USER = "moorage.ssh-user";
const USER_NAME = /^\w[\w.-]*$/;

/** @param {api.InstanceView} instance */
export const addressesOf = (instance) => instance.nics.flatMap((nic) => nic.addresses);

/** @param {api.InstanceView} instance */
const isUp = ({ state }) => ["running", "paused"].includes(state);

/** @param {string} selector @param {api.InstanceView} instance @param {string} kind @param {string} text */
export function toConsole(selector, instance, kind, text) {
  const href = `console?${new URLSearchParams({ instance: fullName(instance), console: kind })}`;
  // Only a tab that has an opener inherits the token.
  return mayAct() && isUp(instance) && h(selector, { href, rel: "opener", "data-key": href }, text);
}

/** Start or stop, whichever would change something. @param {api.InstanceView} instance */
export function powerButton(instance) {
  const { id, state } = instance;
  if (!mayAct() || state === "deleting") return null;
  if (["stopped", "failed"].includes(state))
    return actionButton("Start", id, () => start(instance));
  return offer(state === "queued" ? "Leave the queue" : "Stop", id, () => stop(instance));
}

/** @param {api.InstanceView} instance @param {{isOnlyOwner: boolean}} rights */
export function buttonsOf(instance, { isOnlyOwner }) {
  const { id, state, disks, host } = instance;
  if (!mayAct() || state === "deleting") return null;
  const askToRebuild = () =>
    imagesOf(instance.project).then((all) => askFirst(rebuild(instance, all)), fail);
  return h(
    "div.buttons",
    {},
    powerButton(instance),
    isUp(instance) && offer("Reboot", id, () => reboot(instance)),
    !isOnlyOwner && [
      state === "stopped" && host && offer("Release", id, () => release(instance)),
      (instance.lease_s ?? instance.lease_ends) !== null &&
        offer("Extend", id, () => extend(instance)),
      disks.length > 0 && offer("Snapshot", id, () => snapshot(instance)),
      disks.length > 0 && actionButton("Rebuild…", id, askToRebuild),
      offer("Settings", id, () => settings(instance)),
      offer("Delete", id, () => remove(instance)),
    ],
  );
}

/**
 * An address passes to other guests, so ssh is told to keep the host's key under the guest's id.
 * @param {api.InstanceView} instance
 */
export function sshOf(instance) {
  const [address] = addressesOf(instance);
  if (!address) return null;
  const user = input("user", {
    value: localStorage.getItem(USER),
    autocapitalize: "none",
    "data-key": "user",
  });
  const line = h("code", {});
  const write = () => {
    const login = USER_NAME.test(user.value) ? `${user.value}@` : "";
    line.textContent = `ssh -o HostKeyAlias=moorage-${instance.seed_id ?? instance.id} ${login}${address}`;
  };
  user.addEventListener("input", () => {
    localStorage.setItem(USER, user.value);
    write();
  });
  write();
  const copy = () =>
    navigator.clipboard.writeText(line.textContent).then(
      () => tell("Copied."),
      () => tell("The browser does not allow that."),
    );
  return [
    field("Log in as", user, "The image's user, such as debian or ubuntu."),
    h("div.command", {}, line, navigator.clipboard && actionButton("Copy", instance.id, copy)),
  ];
}

/** @param {api.InstanceView} instance */
export function accessPanel(instance) {
  if (!mayAct()) return null;
  const consoles = h(
    "div.buttons",
    {},
    toConsole("a.button.primary", instance, "vnc", "Open its screen"),
    toConsole("a.button", instance, "serial", "Serial console"),
  );
  const unknown = instance.nics.length ? "Its address is not known yet." : "It is on no network.";
  return panel(
    "Connect",
    isUp(instance) ? consoles : quiet("It has consoles while it runs."),
    sshOf(instance) ?? quiet(unknown),
  );
}
