// The open job: what `neap status` and `neap why` say of it.

/** @import { OpenJob } from "./address.js" */
/** @import { Child } from "./dom.js" */
/** @import { Reading, View } from "./source.js" */

import { addressOfJob } from "./address.js";
import { byId, el, keyed, link, withAttributes } from "./dom.js";
import { date, number, spanBetween } from "./format.js";
import { redraw } from "./redraw.js";
import { taskTable } from "./tasks.js";
import { pager, problemOf, progress, state } from "./widgets.js";

const STATES = ["failed", "running", "pending", "cancelled", "succeeded"];

/** @type {(open: OpenJob, reading: Reading) => void} */
export function drawJob(open, reading) {
  const name = reading.view?.job.view.name;
  const title = el("div.title", el("h2", name ? `Job ${open.id} ${name}` : `Job ${open.id}`), link("#jobs", "Close"));
  byId("job").hidden = false;
  redraw(byId("job"), title, problemOf(reading), ...(reading.view ? details(open, reading.view) : []));
}

/** @type {() => void} */
export function closeJob() {
  byId("job").hidden = true;
  byId("job").replaceChildren();
}

/** @type {(open: OpenJob, answer: View) => Child[]} */
function details(open, { job, incidents, tasks, now }) {
  const sentences = [...job.words.why, ...incidents];
  const pages = pager(tasks, (page) => addressOfJob(open.id, { state: open.state, page }));
  return [
    facts(job, now),
    sentences.length > 0 && el("ul.sentences", ...sentences.map((sentence) => el("li", sentence))),
    el("div.title", stateLinks(open, job.view.counts), el("nav.pager", ...pages)),
    el("div.list", tasks.total > 0 ? taskTable(tasks.items, now) : el("p.faint", "No tasks.")),
  ];
}

/** @type {(job: View, now: string) => HTMLElement} */
function facts(job, now) {
  const { view, words } = job;
  /** @type {(name: string, value: Child) => HTMLElement} */
  const fact = (name, value) => keyed(name, el("div", el("dt", name), el("dd", value)));
  return el(
    "dl.facts",
    fact("State", state(view.state, words.state)),
    fact("Tasks", progress(job)),
    fact("Owner", view.owner),
    fact("Queue", view.queue),
    fact("Size", words.size),
    view.priority !== 0 && fact("Priority", String(view.priority)),
    fact("Submitted", date(view.submitted)),
    view.ended && fact("Ended", date(view.ended)),
    fact("Time", spanBetween(view.submitted, view.ended ?? now)),
  );
}

/**
 * Links that narrow the tasks down to one state.
 * @type {(open: OpenJob, counts: Record<string, number>) => HTMLElement}
 */
function stateLinks(open, counts) {
  /** @type {(name: string, text: string) => HTMLElement} */
  const choice = (name, text) => {
    const element = link(addressOfJob(open.id, { state: name }), text);
    return keyed(name, withAttributes(element, { "aria-current": String(name === open.state) }));
  };
  const choices = [choice("", "All tasks")];
  for (const name of STATES) {
    if (counts[name] > 0 || name === open.state) choices.push(choice(name, `${number(counts[name])} ${name}`));
  }
  return withAttributes(el("nav.choices", ...choices), { "aria-label": "Tasks by state" });
}
