// A console's bytes in each direction, over the routes that docs/programming.md describes.

import { ask, newKey, refusal } from "../kit/gateway.js";

const MOST_WRITTEN = 32 * 1024;
const PATIENCE_MS = 45_000;
const RETRY_MS = 500;

/** @param {string} base64 */
const decoded = (base64) => Uint8Array.from(atob(base64), (each) => each.charCodeAt(0));
/** @param {number[]} bytes */
const encoded = (bytes) => btoa(String.fromCharCode(...bytes));

/**
 * A session outlasts a restart of the gateway or of the supervisor. Offsets make a repeat safe.
 * @template Reply
 * @param {() => Promise<Reply>} request
 */
async function patiently(request) {
  for (const began = performance.now(); ; ) {
    try {
      return await request();
    } catch (error) {
      if (!refusal(error).isPassing || performance.now() - began > PATIENCE_MS) throw error;
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

export class Session {
  #in;
  /** @type {number[]} */
  #unsent = [];
  #sent = 0;
  #isWriting = false;
  #isClosed = false;
  /** @type {unknown} */
  #failure;

  /** @param {InstanceRef} ref @param {"serial" | "vnc"} kind */
  static async open(ref, kind) {
    const request = { ...ref, kind, request_id: newKey() };
    const { session } = await patiently(() => ask("POST /v1/instances/{name}/console", request));
    return new Session({ ...ref, session });
  }

  /** @param {InstanceRef & {session: string}} address */
  constructor(address) {
    this.#in = address;
  }

  /** The guest's bytes, until the session is closed. If anything else ends it, this throws why. */
  async *output() {
    for (let offset = 0; !this.#isClosed; ) {
      if (this.#failure) throw this.#failure;
      const request = { ...this.#in, offset };
      const text = await patiently(() => ask("POST /v1/instances/{name}/console/read", request));
      offset = text.offset;
      if (text.data) yield decoded(text.data);
    }
  }

  /** @param {Iterable<number>} bytes */
  write(bytes) {
    for (const byte of bytes) this.#unsent.push(byte);
    if (!this.#isWriting) this.#drain();
  }

  async #drain() {
    this.#isWriting = true;
    try {
      while (this.#unsent.length && !this.#isClosed) {
        const request = {
          ...this.#in,
          offset: this.#sent,
          data: encoded(this.#unsent.slice(0, MOST_WRITTEN)),
        };
        const { offset } = await patiently(() =>
          ask("POST /v1/instances/{name}/console/write", request),
        );
        this.#unsent.splice(0, offset - this.#sent);
        this.#sent = offset;
      }
      this.#isWriting = false;
    } catch (error) {
      this.#failure = error;
    }
  }

  /** If this is lost, the host lets go by itself. */
  close() {
    if (this.#isClosed) return;
    this.#isClosed = true;
    ask("POST /v1/instances/{name}/console/close", this.#in, { keepalive: true }).catch(refusal);
  }
}
