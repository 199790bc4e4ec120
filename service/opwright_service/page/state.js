// What a screen shows follows from one State. A result lasts only as long as the state that it was worked out from.

import { busy, el, empty, failure, fill } from "./dom.js";

export class State {
  #listeners = [];
  #reading = Promise.resolve();

  /** A state outlives its screen, so each new screen starts by dropping the listeners of the last. */
  detach() {
    this.#listeners = [];
  }

  /** `listener(source)` is called after every change. */
  subscribe(listener) {
    this.#listeners.push(listener);
  }

  /** The one way to change the state. `source` is the control that did so, if any. */
  update(change, source) {
    change();
    for (const listener of this.#listeners) listener(source);
  }

  /** Files are taken in the order in which they came, however long each takes to read. */
  inTurn(read) {
    const reading = this.#reading.then(read);
    this.#reading = reading.catch(() => {});
    return reading;
  }

  get settled() {
    return this.#reading;
  }
}

/** A place for a result. It is emptied when the state changes, or with `dependsOn`, when something in that list does. */
export class Result {
  element = el("div.stack");
  #turn = 0;

  /** `onEmpty(result)` is called at first and after each such change, and may show a new result. */
  constructor(state, { placeholder = () => "", dependsOn = () => [{}], onEmpty = () => {} }) {
    this.state = state;
    let before = [];
    const follow = () => {
      const now = dependsOn();
      if (now.every((it, index) => it === before[index])) return;
      before = now;
      this.#turn++;
      fill(this.element, placeholder() && empty(placeholder()));
      onEmpty(this);
    };
    state.subscribe(follow);
    follow();
  }

  /** `work(isCurrent)` gives the content. With `reveal`, the content's first line is scrolled into view. */
  async show(text, work, { reveal = false } = {}) {
    await this.state.settled;
    const turn = ++this.#turn;
    const isCurrent = () => turn === this.#turn;
    fill(this.element, busy(text));
    const content = await work(isCurrent).catch(failure);
    if (!isCurrent()) return;
    fill(this.element, content);
    if (reveal) this.element.firstElementChild?.scrollIntoView({ block: "nearest" });
  }
}

/** An element that `render()` fills anew after each change, keeping the focus on the field that had it. */
export function derived(state, render, element = el("div.stack")) {
  const refresh = (source) => {
    // A field must stay as it is under the user's hands.
    if (source?.matches("input, textarea") && element.contains(source)) return;
    const focused = element.contains(document.activeElement) && document.activeElement.name;
    fill(element, render());
    if (focused) element.querySelector(`[name="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  };
  state.subscribe(refresh);
  refresh();
  return element;
}
