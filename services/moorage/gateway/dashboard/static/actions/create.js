// The form that creates instances. It offers what the cell has, and keeps a draft through a reload.

import { h } from "../kit/dom.js";
import { ask, list } from "../kit/gateway.js";
import { folded, title } from "../kit/parts.js";
import { link, open } from "../kit/view.js";
import { count, fullName, naturally } from "../kit/words.js";
import { imagesOf } from "./disks.js";
import { verdictOf } from "./effects.js";
import { amount, box, choice, field, input, NAME, valuesOf } from "./fields.js";
import { ActionForm } from "./form.js";
import { HINTS, LEASES } from "./settings.js";

const DRAFT = "moorage.draft";
const GIB = 1024;

/** @param {string} project */
async function choicesIn(project) {
  const [hosts, images] = await Promise.all([
    list("GET /v1/hosts", {}),
    imagesOf(project),
    ask("GET /v1/projects/{name}", { name: project }),
  ]);
  /** @param {(host: api.HostView) => string[]} of */
  const anywhere = (of) => [...new Set(hosts.flatMap(of))].sort(naturally);
  return {
    images,
    profiles: anywhere((host) => Object.keys(host.fits)),
    networks: anywhere((host) => host.networks),
    pools: anywhere((host) => host.storage.map((pool) => pool.name)),
  };
}

/** @param {Awaited<ReturnType<typeof choicesIn>>} choices */
function fieldsOf({ images, profiles, networks, pools }) {
  /** @param {Child[]} fields */
  const row = (...fields) => h("div.row", {}, fields);
  const gib = { min: 0.25, step: "any" };
  const keys = h("textarea", { name: "ssh_keys", rows: 2, spellcheck: "false" });
  return [
    row(
      field(
        "Name",
        input("name", { ...NAME, required: true }),
        "Lower-case letters, digits and hyphens.",
      ),
      field("Image", choice("image", [...images, ["", "None"]])),
    ),
    row(
      field("GPU", choice("profile", [["", "None"], ...profiles])),
      field("vCPUs", amount("vcpus", 2)),
      field("Memory in GiB", amount("memory", 8, gib)),
    ),
    row(
      field(
        "Boot disk in GiB",
        input("boot", { type: "number", ...gib, placeholder: "As the image" }),
      ),
      field("Network", choice("network", [...networks, ["", "None"]], "default")),
      field("Lease", choice("lease", [["", "None"], ...LEASES])),
    ),
    field("SSH keys", keys, "Public keys, one on each line, as in ~/.ssh/id_ed25519.pub."),
    box("queue", HINTS.queue),
    box("preemptible", HINTS.preemptible),
    box("make_room", "Only instances that have agreed to it are moved."),
    folded(
      "more",
      "More",
      row(
        field("How many", amount("count", 1, { max: 1000 })),
        field("GPUs for each", amount("gpus", 1, { max: 16 })),
        field("Data disk in GiB", input("disk", { type: "number", ...gib, placeholder: "None" })),
      ),
      row(
        field("Storage", choice("storage", [["", "Any"], ...pools])),
        field("Owner", input("owner", NAME), "A user who may start, stop and see just this."),
      ),
      box("restartable", HINTS.restartable),
      box("protect", HINTS.protect),
    ),
  ];
}

/** @param {string} project @param {Values} values @returns {RequestOf<"POST /v1/instances">} */
function requestOf(project, values) {
  /** @param {string | undefined} gib */
  const mib = (gib) => Math.round(GIB * Number(gib));
  return {
    project,
    name: values.name ?? "",
    count: Number(values.count) > 1 ? Number(values.count) : null,
    vcpus: Number(values.vcpus),
    memory_mib: mib(values.memory),
    gpus: values.profile ? [{ profile: values.profile, count: Number(values.gpus) }] : [],
    image: values.image || null,
    boot_size_mib: values.boot ? mib(values.boot) : null,
    disks_mib: values.disk ? [mib(values.disk)] : [],
    storage: values.storage || null,
    networks: values.network ? [values.network] : [],
    ssh_keys: (values.ssh_keys ?? "")
      .split("\n")
      .map((key) => key.trim())
      .filter(Boolean),
    lease_s: Number(values.lease) || null,
    owner: values.owner || null,
    queue: Boolean(values.queue),
    preemptible: Boolean(values.preemptible),
    make_room: Boolean(values.make_room),
    restartable: Boolean(values.restartable),
    protect: Boolean(values.protect),
  };
}

/** @param {HTMLFormElement} form @param {Values} values */
function refill(form, values) {
  for (const [name, value = ""] of Object.entries(values)) {
    const control = /** @type {HTMLInputElement | null} */ (form.elements.namedItem(name));
    if (control?.type === "checkbox") control.checked = true;
    else if (control) control.value = value;
  }
}

/** @param {string} project */
export async function createPage(project) {
  const kept = `${DRAFT} ${project}`;
  /** @type {Changes} */
  let next = { project };
  /** @type {Action} */
  const action = {
    title: `New instance in ${project}`,
    verb: "Create",
    fields: fieldsOf(await choicesIn(project)),
    plan: async (values) =>
      verdictOf(await ask("POST /v1/instances", { ...requestOf(project, values), dry_run: true })),
    async run(values, request_id) {
      const { instances } = await ask("POST /v1/instances", {
        ...requestOf(project, values),
        request_id,
      });
      if (instances.length > 1) return `Created ${count(instances.length, "instance")}.`;
      next = { instance: fullName(instances[0]) };
      return `Created ${instances[0].name}.`;
    },
  };
  const forget = () => sessionStorage.removeItem(kept);
  const form = new ActionForm(action, {
    cancel: link("a.button", { project }, { on: { click: forget } }, "Cancel"),
    done() {
      forget();
      open(next);
    },
  });
  refill(form.node, JSON.parse(sessionStorage.getItem(kept) ?? "{}"));
  form.node.addEventListener("input", () =>
    sessionStorage.setItem(kept, JSON.stringify(valuesOf(form.node))),
  );
  // The browser cannot point at a wrong field that is folded away.
  form.node.addEventListener(
    "invalid",
    () => form.node.querySelector("details:has(:invalid)")?.setAttribute("open", ""),
    true,
  );
  form.replan();
  return h("div.sheet.create", {}, title(action.title), form.node);
}
