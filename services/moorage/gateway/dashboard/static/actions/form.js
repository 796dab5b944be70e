// A form that shows an action's plan as it is filled in, and carries the action out once.

import { h } from "../kit/dom.js";
import { coalesced, fail, tell } from "../kit/frame.js";
import { newKey, refusal } from "../kit/gateway.js";
import { notice, quiet } from "../kit/parts.js";
import { redraw } from "../kit/view.js";
import { problem, valuesOf } from "./fields.js";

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
  /** A command got no answer, so a new plan might only find that it has been done. */
  #isUnsure = false;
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
    if (!(this.#isSending || this.#isUnsure)) await this.#showPlan();
  });

  async #showPlan() {
    const values = valuesOf(this.node);
    const [plan, refused] = await this.#planFor(values);
    if (JSON.stringify(values) !== JSON.stringify(valuesOf(this.node))) return;
    const next = h("div", {}, refused ? problem(refused) : plan);
    if (next.textContent !== this.#plan.textContent) this.#plan.replaceChildren(next);
    this.#shown = refused ? null : next.textContent;
    this.#submit.disabled = Boolean(refused && !refused.isPassing);
  }

  /** @param {Values} values @returns {Promise<[Child, ReturnType<typeof refusal>?]>} */
  async #planFor(values) {
    if (this.node.matches(":invalid")) return [quiet("Fill in the form to see what would happen.")];
    try {
      return [await this.#action.plan(values)];
    } catch (error) {
      return [null, refusal(error)];
    }
  }

  /** Resolves to whether it is done. The cell may have changed since the plan was read. */
  async #send() {
    if (this.#isSending) return false;
    this.#isSending = true;
    this.#submit.ariaBusy = "true";
    this.#alert.replaceChildren();
    try {
      const [seen, values] = [this.#shown, valuesOf(this.node)];
      if (!this.#isUnsure) await this.#showPlan();
      if (this.#shown === null) return false;
      if (this.#shown !== seen) {
        this.#alert.append(notice("The plan has changed. Look at it, and then go on."));
        return false;
      }
      tell(await this.#action.run(values, this.#key));
      redraw();
      return true;
    } catch (error) {
      const refused = refusal(error);
      if (refused.status === 401) fail(refused);
      this.#isUnsure ||= refused.code === "outcome_unknown";
      this.#alert.append(
        problem(refused),
        this.#isUnsure && refused.isPassing ? quiet(UNSURE) : "",
      );
      return false;
    } finally {
      this.#isSending = false;
      this.#submit.ariaBusy = "false";
    }
  }
}
