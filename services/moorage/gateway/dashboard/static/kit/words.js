// Numbers, sizes, times and states, for people.

const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
/** @type {Intl.DateTimeFormatOptions} */
const MINUTE = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
/** @type {Intl.DateTimeFormatOptions} */
const DAY = { month: "short", day: "numeric" };
const TODAY = new Intl.DateTimeFormat(undefined, { ...MINUTE, second: "2-digit" });
const DATED = new Intl.DateTimeFormat(undefined, { ...DAY, ...MINUTE, second: "2-digit" });
const MOST_NAMED = 12;

export const naturally = new Intl.Collator("en", { numeric: true }).compare;
export const number = NUMBER.format;

/** A vGPU may be a sixteenth of its card. @param {number} amount */
export const cards = (amount) => amount.toLocaleString("en", { maximumFractionDigits: 2 });
/** @param {string | number} when */
export const clock = (when) => new Date(when).toLocaleTimeString(undefined, MINUTE);
/** @param {string | number} when */
export const day = (when) => new Date(when).toLocaleDateString(undefined, DAY);

/** @param {number} amount @param {string} noun */
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** As a length, for styles. @param {number} part @param {number} whole */
export const share = (part, whole) => `${whole ? (100 * part) / whole : 0}%`;

/** @param {number[]} amounts */
export const sum = (amounts) => amounts.reduce((total, each) => total + each, 0);

/** @param {string} text */
export const sentence = (text) => `${text}${/[.?]$/.test(text) ? "" : "."}`;

/** @param {string[]} names */
export function some(names) {
  const more = names.length - MOST_NAMED;
  const named = more > 1 ? [...names.slice(0, MOST_NAMED), `${number(more)} more`] : names;
  return new Intl.ListFormat("en-GB").format(named);
}

/** Only nothing is 0%, and only all is 100%. @param {number} part @param {number} whole */
export function percent(part, whole) {
  const exact = whole ? (100 * part) / whole : 0;
  if (exact > 0.001 && exact < 1) return "<1%";
  return exact > 99 && exact < 99.999 ? ">99%" : `${Math.round(exact)}%`;
}

/** @param {number} mib */
export function size(mib) {
  const power = [3, 2, 1].find((each) => Math.abs(mib) >= 1024 ** each) ?? 0;
  return `${number(mib / 1024 ** power)} ${["MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** In the reader's own zone. @param {string} text */
export function time(text) {
  const date = new Date(text);
  return (date.toDateString() === new Date().toDateString() ? TODAY : DATED).format(date);
}

/** @param {string | number} when */
export const deadline = (when) => `${day(when)}, ${clock(when)}`;

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds >= 86_400) return count(seconds / 86_400, "day");
  return seconds >= 3600 ? count(seconds / 3600, "hour") : count(seconds / 60, "minute");
}

/** @param {string[]} names */
export const tally = (names) =>
  [...Map.groupBy(names, String)].map(([name, all]) => `${all.length} × ${name}`).join(", ");

/** @param {{vcpus: number, memory_mib: number, gpu_requests: api.GpuRequest[]}} instance */
export const shapeOf = ({ vcpus, memory_mib, gpu_requests }) =>
  [
    ...gpu_requests.map((gpu) => (gpu.count > 1 ? `${gpu.count} × ${gpu.profile}` : gpu.profile)),
    count(vcpus, "vCPU"),
    size(memory_mib),
  ].join(", ");

/** As the cell writes it wherever projects stand side by side. @param {InstanceRef} instance */
export const fullName = ({ project, name }) =>
  project === "default" ? name : `${project}/${name}`;

/** @param {string} full @returns {InstanceRef} */
export function refOf(full) {
  const slash = full.indexOf("/");
  return { project: slash < 0 ? "default" : full.slice(0, slash), name: full.slice(slash + 1) };
}

/** @type {Record<string, [tone: string, sign: string]>} */
const STATES = {
  running: ["good", "●"],
  ready: ["good", "●"],
  attached: ["good", "●"],
  stopped: ["idle", "■"],
  deleted: ["idle", "–"],
  cordoned: ["idle", "‖"],
  maintenance: ["idle", "‖"],
  draining: ["idle", "↓"],
  queued: ["doubtful", "…"],
  borrowing: ["doubtful", "⇄"],
  paused: ["doubtful", "‖"],
  suspect: ["doubtful", "?"],
  unknown: ["doubtful", "?"],
  quarantined: ["doubtful", "Q"],
  unwell: ["doubtful", "!"],
  fencing: ["bad", "✕"],
  fenced: ["bad", "✕"],
  failed: ["bad", "✕"],
  missing: ["bad", "✕"],
};

/** Each state has a sign of its own, so that none depends on colour. @param {string} state */
export const lookOf = (state) => STATES[state] ?? ["changing", "◌"];

/** What is wrong with a host, a sentence each. @param {api.HostView | api.Tile} host */
export const problemsOf = (host) =>
  [host.problem, host.rival && `${host.rival}, and is refused`, ...host.mismatches].filter(Boolean);

/** The most that there is to say against a host, in a word. @param {api.HostView | api.Tile} host */
export function conditionOf(host) {
  if (host.state !== "ready") return host.state;
  if (problemsOf(host).length) return "unwell";
  if (host.maintenance) return "maintenance";
  return host.draining ? "draining" : host.cordoned ? "cordoned" : "ready";
}
