// The list of jobs.

/** @import { Reading, View } from "./source.js" */
/** @import { Row } from "./widgets.js" */

import { addressOfJob, addressWith, chosen } from "./address.js";
import { offer } from "./controls.js";
import { byId, el, keyed, link } from "./dom.js";
import { date, spanBetween } from "./format.js";
import { redraw } from "./redraw.js";
import { pager, problemOf, progress, state, table } from "./widgets.js";

const FILTERS = ["name", "state", "user", "queue", "since"];
const HEADER = ["Job", "State", "Tasks", "Owner", "Queue", "Submitted"];

/** @type {() => Record<string, string>} */
export const jobsQuestion = () => Object.fromEntries([...FILTERS, "page"].map((key) => [key, chosen(key)]));

/** @type {(reading: Reading) => void} */
export function drawJobs(reading) {
  const { view } = reading;
  if (!view) {
    redraw(byId("job-pager"), clearFilters());
    redraw(byId("job-list"), problemOf(reading));
    return;
  }
  const { jobs, users, queues, now } = view;
  offer("users", users);
  offer("queue-names", queues);
  redraw(byId("job-pager"), clearFilters(), ...pager(jobs, (to) => addressWith({ page: to })));
  if (jobs.total === 0) {
    redraw(byId("job-list"), el("p.faint", isFiltered() ? "No job matches." : "None yet: try neap run -- echo hello"));
    return;
  }
  const rows = jobs.items.map((/** @type {View} */ job) => jobRow(job, now));
  redraw(byId("job-list"), table(HEADER, rows));
}

/** @type {() => boolean} */
const isFiltered = () => FILTERS.some((key) => chosen(key) !== "");

/** @type {() => HTMLElement | undefined} */
function clearFilters() {
  if (!isFiltered()) return undefined;
  const nothing = Object.fromEntries([...FILTERS, "page"].map((key) => [key, ""]));
  return keyed("clear", link(addressWith(nothing), "Clear filters"));
}

/** @type {(job: View, now: string) => Row} */
function jobRow(job, now) {
  const { id, name, owner, queue, submitted, ended } = job.view;
  const took = ended ? `took ${spanBetween(submitted, ended)}` : `${spanBetween(submitted, now)} ago`;
  const cells = [
    link(addressOfJob(id), name ? `${id} ${name}` : String(id)),
    state(job.view.state, job.words.state),
    progress(job),
    owner,
    queue,
    el("div", el("time", date(submitted)), el("small", took)),
  ];
  return { key: id, cells, notes: job.words.why };
}
