// A question and its answer on the page.

import { button, element, setText } from "./dom.js";
import { PART_VIEWS } from "./parts.js";
import { timeline } from "./timeline.js";
import { canRetry, notice, statsLine } from "./wording.js";

export class TurnView {
  #conversation;
  #views = new Map();
  #parts = element("div.parts");
  #notice = element("span");
  #retry = button("Retry", () => this.#conversation.retry());
  #stats = element("p.stats");
  #timeline = timeline();
  #state;

  constructor(turn, conversation) {
    [this.turn, this.#conversation] = [turn, conversation];
    this.node = element(
      "article.turn",
      element("h2.question", turn.question),
      this.#parts,
      element("p.notice", this.#notice, this.#retry),
      element("footer", this.#timeline.node, this.#stats),
    );
  }

  /** Touches only the changed parts, unless the turn as a whole has moved on. */
  update(changedParts, isLast) {
    const { turn } = this;
    const state = `${turn.status} ${isLast}`;
    const movedOn = state !== this.#state;
    if (!movedOn && turn.status !== "running") return;
    this.#state = state;
    for (const key of movedOn
      ? [...this.#views.keys(), ...Object.keys(turn.parts)]
      : changedParts) {
      this.#updatePart(key, isLast);
    }
    this.node.dataset.status = turn.status;
    this.node.ariaBusy = String(turn.status === "running");
    this.#retry.hidden = !(isLast && canRetry(turn));
    setText(this.#notice, notice(turn));
    setText(this.#stats, statsLine(turn.stats));
    this.#timeline.update(turn);
  }

  #updatePart(key, isLast) {
    const part = this.turn.parts[key];
    let view = this.#views.get(key);
    if (!part) {
      view?.node.remove();
      return this.#views.delete(key);
    }
    if (!view) {
      this.#views.set(key, (view = PART_VIEWS[part.kind](part, this.#conversation)));
      this.#parts.append(view.node);
    }
    view.update?.(part, this.turn);
    const choices = view.node.closest("fieldset") ?? view.node.querySelector(":scope > fieldset");
    if (choices) choices.disabled = !isLast || this.turn.status === "running";
  }
}
