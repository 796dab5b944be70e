// A form that shows an action's plan as it is filled in, and carries the action out once.

import { h } from "../kit/dom.js";
import { coalesced, fail, tell } from "../kit/frame.js";
import { newKey, refusal } from "../kit/gateway.js";
import { notice, quiet } from "../kit/parts.js";
import { redraw } from "../kit/view.js";
import { problem, valuesOf, whatIsWrong } from "./fields.js";

const TYPING_MS = 250;
const UNSURE = "It may have been done. You can try again: nothing is done twice.";

export class ActionForm {
  #action;
  #key;
  #plan = h("div.plan", { role: "status", tabindex: 0 }, quiet("Working out what would happen…"));
  #alert = h("div", { role: "alert" });
  #submit;
  /** The plan that is on show, as text, unless the cell would refuse. @type {string | null} */
  #shown = null;
  #isSending = false;
  /** The values of a command that got no answer. A new plan might only find it done. */
  #unsure = "";
  #typing = 0;

  /**
   * @param {Action} action
   * @param {{cancel: HTMLElement, done: () => void, key?: string}} around
   */
  constructor(action, { cancel, done, key = newKey() }) {
    this.#action = action;
    this.#key = key;
    this.#submit = h(
      `button.${action.isGrave ? "grave" : "primary"}`,
      { disabled: true },
      action.verb,
    );
    const buttons = h("div.buttons", {}, cancel, this.#submit);
    const outcome = h("div.outcome", {}, this.#plan, this.#alert, buttons);
    this.node = h("form.action", {}, h("div.fields", {}, action.fields), outcome);
    this.node.addEventListener("input", () => {
      clearTimeout(this.#typing);
      this.#typing = setTimeout(this.replan, TYPING_MS);
      this.#submit.disabled = false;
    });
    this.node.addEventListener("submit", async (event) => {
      event.preventDefault();
      if (await this.#send()) done();
    });
  }

  replan = coalesced(async () => {
    if (this.#state !== this.#unsure) await this.#showPlan();
  });

  get #state() {
    return JSON.stringify(valuesOf(this.node));
  }

  async #showPlan() {
    const state = this.#state;
    const [plan, refused] = await this.#planFor(valuesOf(this.node));
    if (state !== this.#state) return;
    const next = h("div", {}, refused ? problem(refused) : plan);
    if (next.textContent !== this.#plan.textContent) this.#plan.replaceChildren(next);
    this.#shown = refused ? null : next.textContent;
    this.#submit.disabled = Boolean(refused && !refused.isPassing);
  }

  /** @param {Values} values @returns {Promise<[Child, ReturnType<typeof refusal>?]>} */
  async #planFor(values) {
    const wrong = /** @type {HTMLInputElement | null} */ (this.node.querySelector("input:invalid"));
    if (wrong) return [quiet(whatIsWrong(wrong))];
    try {
      return [await this.#action.plan(values)];
    } catch (error) {
      return [null, refusal(error)];
    }
  }

  /** Resolves to whether it is done. */
  async #send() {
    if (this.#isSending) return false;
    this.#isSending = true;
    this.#submit.ariaBusy = "true";
    this.#alert.replaceChildren();
    const state = this.#state;
    try {
      if (state !== this.#unsure && !(await this.#isStillAgreed(state))) return false;
      tell(await this.#action.run(valuesOf(this.node), this.#key));
      redraw();
      return true;
    } catch (error) {
      this.#report(refusal(error), state);
      return false;
    } finally {
      this.#isSending = false;
      this.#submit.ariaBusy = "false";
    }
  }

  /** The cell may have changed since the plan was read, and the user may yet cancel. @param {string} state */
  async #isStillAgreed(state) {
    const seen = this.#shown;
    await this.#showPlan();
    if (!this.node.checkVisibility() || this.#shown === null) return false;
    if (this.#shown === seen && state === this.#state) return true;
    this.#alert.append(notice("Nothing is done yet. Look at the plan, and then go on."));
    return false;
  }

  /** @param {ReturnType<typeof refusal>} refused @param {string} state */
  #report(refused, state) {
    if (refused.status === 401) fail(refused);
    if (refused.code === "outcome_unknown") this.#unsure = state;
    const isUnsure = this.#unsure !== "" && refused.isPassing;
    this.#alert.append(problem(refused), isUnsure ? quiet(UNSURE) : "");
    if (!this.node.checkVisibility()) tell(`${this.#action.title}: ${this.#alert.textContent}`);
  }
}
