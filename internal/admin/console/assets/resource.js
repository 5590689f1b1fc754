// An answer of the API, for a page to draw from.

import { get } from "./api.js";
import { redraw } from "./dom.js";
import { live } from "./live.js";

/**
 * Has a value or an error, or neither while it first loads. One that got no answer asks again whenever the
 * bridge has answered a poll, and one that follows always does.
 */
export class Resource {
  #follows;
  #loading = false;
  #latest = 0;
  #answers = 0; // live.answers, when it last asked

  constructor({ follow = false } = {}) {
    this.#follows = follow;
  }

  /** Is called in each drawing. A new path leaves the old value in place until its own has come. */
  at(path) {
    const worthAsking = this.#follows || (this.error && !(this.error.status < 500 && this.error.status !== 401));
    if (path !== this.path || (worthAsking && !this.#loading && live.answers > this.#answers)) this.load(path);
    return this;
  }

  async load(path = this.path) {
    const turn = ++this.#latest;
    [this.path, this.#loading, this.#answers] = [path, true, live.answers];
    const { value, error } = await get(path).then((value) => ({ value }), (error) => ({ error }));
    if (turn !== this.#latest) return;
    [this.#loading, this.error] = [false, error];
    if (!error || error.status || !this.#follows) this.value = value;
    redraw();
  }
}
