// The cell words its cures for the command line. These are the controls that stand for them here.

import { visitor } from "../kit/frame.js";

export const LABELS = {
  queue: "Wait in the queue",
  preemptible: "Borrow idle cards",
  make_room: "Move others to make room",
  restartable: "May be restarted to make room",
  protect: "Protect from deletion",
  release: "Give back its GPU and memory",
  force: "Cut the power at once",
  already_off: "It is already off",
  enter: "Then press Enter",
};

/** @param {string} words the command's, after `moorage`, with * for its arguments */
const command = (words) =>
  new RegExp(`(?:run |with )?\`moorage ${words.replaceAll("*", "[^`]*")}\``, "g");

/** @type {[RegExp, string][]} */
const TERMS = [
  [command("instance update * --no-protect"), "under Settings"],
  [
    /`moorage instance update NAME --restartable` agrees/g,
    `“${LABELS.restartable}” in its settings agrees`,
  ],
  [command("instance update * --lease DURATION"), "extend it"],
  [command("instance stop*--release"), `stop it with “${LABELS.release}”`],
  [command("project update *"), "more"],
  [command("host fence *"), "fence its host"],
  [command("host maintain * --done"), "with “End maintenance”"],
  [/; `moorage (?:host list|host show|instance logs)[^`]*` (?:shows|lists) [^;\n]*/g, ""],
  [/; or (?:name a|create one with) --host[^;\n]*|, or name a --host/g, ""],
  [/, or number the batch with --first| with --project/g, ""],
  [/; name one with --image/g, "; choose one"],
  [/try --min-count (\d+)/g, "ask for $1"],
  [/add --no-preemptible/g, `clear “${LABELS.preemptible}”`],
  [/(?:and then )?add --already-off/g, `and then tick “${LABELS.already_off}”`],
  [/request id \S+ was used for another request.*/g, "your first try was carried out after all"],
  [/\bmemory_mib\b/g, "the memory"],
  [/\bboot_size_mib\b/g, "the boot disk"],
  [/\b(?:add_)?lease_s\b/g, "the lease"],
  [/\bssh_keys\b/g, "the SSH keys"],
];

/** For what the page has no control. An operator is shown the command. @type {[RegExp, string][]} */
const FOR_MEMBERS = [
  [/(?:run|try) `moorage \w+ (\w+)[^`]*`/g, "ask an operator to $1 it"],
  [/with `moorage [^`]*`/g, "with an operator's help"],
  [/ \(see `volume show`\)/g, ""],
];

/** @param {string} message */
export function inPageTerms(message) {
  const terms = visitor.role === "member" ? [...TERMS, ...FOR_MEMBERS] : TERMS;
  const text = terms.reduce((said, [words, own]) => said.replace(words, own), message);
  return text.replace(/`[^`]*`|(?<= )--([a-z-]+)/g, (all, flag) => {
    const label = new Map(Object.entries(LABELS)).get(flag?.replaceAll("-", "_"));
    return label ? `“${label}”` : all;
  });
}
