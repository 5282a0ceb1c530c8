// Fetches one screenful of data every two seconds, and has each part of the page draw its share.

/** @import { Reading } from "./source.js" */

import { chosen, openJob } from "./address.js";
import { legend } from "./chart.js";
import { watchControls } from "./controls.js";
import { byId } from "./dom.js";
import { drawEvents } from "./events.js";
import { closeJob, drawJob } from "./job.js";
import { drawJobs, jobsQuestion } from "./jobs.js";
import { drawNodes } from "./nodes.js";
import { drawQueues } from "./queues.js";
import { redraw, selectedRange } from "./redraw.js";
import { Source } from "./source.js";
import { drawTotals } from "./totals.js";
import { followAddress, keepClearOfHeader, showTarget } from "./viewport.js";
import { state } from "./widgets.js";

const REFRESH_MS = 2000;

const sources = {
  cluster: new Source("cluster"),
  jobs: new Source("jobs"),
  job: new Source("job"),
  events: new Source("events"),
};
let latestRefresh = new AbortController();
let timer = 0;

/** @returns {Promise<void>} */
async function refresh() {
  // A slow answer must not replace a newer one.
  latestRefresh.abort();
  latestRefresh = new AbortController();
  const { signal } = latestRefresh;
  clearTimeout(timer);
  const open = openJob();
  const [cluster, jobs, events, job] = await Promise.all([
    sources.cluster.read(clusterQuestion(), signal),
    sources.jobs.read(jobsQuestion(), signal),
    sources.events.read({ group: chosen("events"), about: chosen("about") }, signal),
    open && sources.job.read(open, signal),
  ]);
  if (signal.aborted) return;
  timer = setTimeout(refresh, REFRESH_MS);

  drawHealth(cluster, [jobs, events]);
  if (cluster.view) {
    drawTotals(cluster.view);
    drawNodes(cluster.view.nodes);
    drawQueues(cluster.view.queues);
  }
  drawJobs(jobs);
  drawEvents(events);
  if (open && job) drawJob(open, job);
  else closeJob();
  followAddress();
}

/** @type {() => Record<string, string>} */
function clusterQuestion() {
  const keys = ["seconds", "node", "busiest", "node_page", "queue_page"];
  return Object.fromEntries(keys.map((key) => [key, chosen(key)]));
}

/** @type {(cluster: Reading, others: Reading[]) => void} */
function drawHealth(cluster, others) {
  const outage = others.find((reading) => reading.isOutage);
  const trouble = cluster.problem ?? outage?.problem ?? cluster.view?.trouble;
  const live = selectedRange() ? "live, except for the selected text" : "live";
  redraw(byId("health"), trouble ? state("failed", trouble) : state("ready", live));
}

/** @type {() => void} */
function showAnotherAddress() {
  // Selected text holds its list still, and must not keep out what the reader has just asked for.
  if (selectedRange()) getSelection()?.removeAllRanges();
  refresh();
}

for (const list of document.querySelectorAll(".legend")) list.append(...legend());
keepClearOfHeader();
watchControls(showAnotherAddress, showTarget);
refresh();
