// Asking the gateway. The token goes in a header: there is no cookie for another site to ride on.

const TOKEN = "moorage.token";
const PATIENCE_MS = 25_000;
const SILENCE = { code: "outcome_unknown", message: "the gateway does not answer" };

export class Refused extends Error {
  /** @param {number} status @param {{code: string, message: string}} error */
  constructor(status, { code, message }) {
    super(message);
    this.status = status;
    this.code = code;
  }

  /** The same request may well succeed in a moment. */
  get isPassing() {
    return ["busy", "unavailable", "outcome_unknown"].includes(this.code);
  }
}

/** The error, unless it is a bug of the page's, which is thrown on. @param {unknown} error */
export function refusal(error) {
  if (error instanceof Refused) return error;
  throw error;
}

/** For a `catch` that takes a missing thing for null. @param {unknown} error */
export function orNull(error) {
  if (refusal(error).code !== "not_found") throw error;
  return null;
}

export const hasToken = () => TOKEN in sessionStorage;
/** @param {string} token */
export const signIn = (token) => sessionStorage.setItem(TOKEN, token.replace(/[^!-~]/g, ""));
/** A draft goes with its author. */
export const signOut = () => sessionStorage.clear();

/** A request id. `randomUUID` is missing from pages that came over plain HTTP. */
export const newKey = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");

/**
 * `ask("GET /v1/hosts/{name}", {name})`. Fields that the path lacks go in the body or the query.
 * @template {Route} R
 * @param {R} route @param {RequestOf<R>} request @param {RequestInit} [options]
 * @returns {Promise<ReplyOf<R>>}
 */
export async function ask(route, request, options = {}) {
  const fields = new Map(Object.entries(request).filter(([, value]) => value != null));
  const [method, template] = route.split(" /");
  const path = template.replace(/\{(\w+)\}/g, (_, name) => {
    const value = encodeURIComponent(String(fields.get(name)));
    fields.delete(name);
    return value;
  });
  const headers = new Headers(method === "POST" ? { "Content-Type": "application/json" } : {});
  if (hasToken()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(TOKEN)}`);
  const query = new URLSearchParams([...fields].map(([name, value]) => [name, String(value)]));
  const [url, body] =
    method === "POST"
      ? [path, JSON.stringify(Object.fromEntries(fields))]
      : [`${path}?${query}`, null];
  const signal = AbortSignal.timeout(PATIENCE_MS);
  let response, reply;
  try {
    response = await fetch(url, { method, headers, body, signal, ...options });
    reply = await response.json();
  } catch {
    throw new Refused(0, SILENCE);
  }
  // An error of any other shape is a proxy's.
  if (!response.ok)
    throw new Refused(response.status, reply?.error?.message ? reply.error : SILENCE);
  return reply;
}

/**
 * The items of all pages.
 * @template {ListRoute} R
 * @param {R} route @param {RequestOf<R>} request
 * @returns {Promise<ReplyOf<R>["items"]>}
 */
export async function list(route, request) {
  const items = [];
  /** @type {string | null} */
  let after = null;
  do {
    /** @type {{items: unknown[], next: string | null}} */
    const page = await ask(route, { ...request, after });
    items.push(...page.items);
    after = page.next;
  } while (after !== null);
  return /** @type {ReplyOf<R>["items"]} */ (items);
}

/** For the `catch` of an import. The browser does not try that one again. @param {unknown} cause @returns {never} */
export function unloaded(cause) {
  const message = "a part of the page could not be loaded, so reload it";
  throw Object.assign(new Refused(0, { code: "unavailable", message }), { cause });
}
