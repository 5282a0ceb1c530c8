// Brings what the address names into view.

import { addressOfJob, openJob } from "./address.js";
import { byId } from "./dom.js";

/** @type {string | undefined} */
let shownJob;
/** @type {string | undefined} */
let shownFragment;

/**
 * The header stays at the top, and its height varies with the width and the cluster's health. Scrolling stops below it.
 * @type {() => void}
 */
export function keepClearOfHeader() {
  const header = /** @type {HTMLElement} */ (document.querySelector("header"));
  const measure = () => document.documentElement.style.setProperty("--header", `${header.offsetHeight}px`);
  new ResizeObserver(measure).observe(header);
}

/**
 * To be called after each redraw, since only then is everything in its place. It scrolls only if the address has changed.
 * @type {() => void}
 */
export function followAddress() {
  const job = openJob()?.id;
  const closedJob = job ? undefined : shownJob;
  const hasMoved = job ? job !== shownJob : location.hash !== shownFragment;
  shownJob = job;
  shownFragment = location.hash;
  if (!hasMoved) return;

  // Whoever closes a job is taken back to its row.
  const isBackAtList = closedJob && ["", "#jobs"].includes(location.hash);
  const row = isBackAtList && byId("job-list").querySelector(`a[href="${addressOfJob(closedJob)}"]`);
  if (row instanceof HTMLElement) {
    row.scrollIntoView({ block: "center" });
    row.focus();
  } else {
    showTarget();
  }
}

/** @type {() => void} */
export function showTarget() {
  const target = document.getElementById(openJob() ? "job" : location.hash.slice(1));
  target?.scrollIntoView();
  target?.focus({ preventScroll: true });
}
