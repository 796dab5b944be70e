// Asking the gateway. The token goes in a header: there is no cookie for another site to ride on.

const TOKEN = "moorage.token";
const PATIENCE_MS = 20_000;

export class Refused extends Error {
  constructor(status, { code, message }) {
    super(message);
    Object.assign(this, { status, code });
  }
}

export const hasToken = () => TOKEN in sessionStorage;
export const signIn = (token) => sessionStorage.setItem(TOKEN, token.replace(/[^!-~]/g, ""));
export const signOut = () => sessionStorage.removeItem(TOKEN);

export async function ask(path, query = {}, signal = AbortSignal.timeout(PATIENCE_MS)) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  const silence = { code: "unavailable", message: "the gateway does not answer" };
  let response, body;
  try {
    response = await fetch(`${path}?${new URLSearchParams(query)}`, { headers, signal });
    body = await response.json();
  } catch {
    throw new Refused(0, silence);
  }
  // An error of any other shape is a proxy's.
  if (!response.ok) throw new Refused(response.status, body?.error?.message ? body.error : silence);
  return body;
}
