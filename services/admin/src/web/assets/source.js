// Asks admin for what one part of the page shows, and remembers the last answer for when there is none.

import { queryOf } from "./address.js";
import { span } from "./format.js";

/** @typedef {Record<string, any>} View A part of an answer. `web/api` has the fields. */

/**
 * @typedef {object} Reading
 * @property {View} [view] The latest answer to this question, which is an old one if there is a problem.
 * @property {string} [problem] Why there is no new answer, with the age of the old one.
 * @property {boolean} [isOutage] Whether the problem is with the cluster, and not with the question.
 */

const TIMEOUT_MS = 5000;
const NO_ANSWER = { error: { code: "unavailable", message: "neap does not answer" } };

export class Source {
  #path;
  /** @type {{query: string, view: View, time: number} | undefined} */
  #last;

  /** @param {string} path */
  constructor(path) {
    this.#path = path;
  }

  /** @type {(question: Record<string, string>, superseded: AbortSignal) => Promise<Reading>} */
  async read(question, superseded) {
    const query = queryOf(question);
    const { ok, error } = await ask(`ui/${this.#path}?${query}`, superseded);
    if (ok) {
      this.#last = { query, view: ok, time: Date.now() };
      return { view: ok };
    }
    const isOutage = error.code === "unavailable";
    if (this.#last?.query !== query) return { problem: error.message, isOutage };
    const age = span(Date.now() - this.#last.time);
    return { view: this.#last.view, problem: `${error.message}. This view is ${age} old`, isOutage };
  }
}

/** @type {(url: string, superseded: AbortSignal) => Promise<View>} */
async function ask(url, superseded) {
  try {
    const response = await fetch(url, { signal: AbortSignal.any([superseded, AbortSignal.timeout(TIMEOUT_MS)]) });
    return await response.json();
  } catch {
    return NO_ANSWER;
  }
}
