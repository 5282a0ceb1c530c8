// What each queue has, against its share.

/** @import { Child } from "./dom.js" */
/** @import { View } from "./source.js" */
/** @import { Row } from "./widgets.js" */

import { addressWith } from "./address.js";
import { byId, el, link } from "./dom.js";
import { amount, cpus, memory, number } from "./format.js";
import { redraw } from "./redraw.js";
import { bar, countOf, pager, table } from "./widgets.js";

/** @type {(page: View) => void} */
export function drawQueues(page) {
  const hasCounted = page.items.some((/** @type {View} */ queue) => countedNames(queue).length > 0);
  const header = ["Queue", "Jobs", "CPUs", "Memory", "Demand"];
  if (hasCounted) header.push("Other resources");
  const rows = page.items.map((/** @type {View} */ queue) => queueRow(queue, hasCounted));
  redraw(byId("queue-pager"), ...pager(page, (to) => addressWith({ queue_page: to })));
  redraw(byId("queue-list"), table(header, rows));
}

/** @type {(queue: View) => string[]} */
const countedNames = ({ demand }) => Object.keys(demand.resources ?? {});

/** @type {(queue: View, hasCounted: boolean) => Row} */
function queueRow(queue, hasCounted) {
  const { name, jobs, share, allocated, opportunistic, demand } = queue;
  const itsJobs = new URL(addressWith({ queue: name, page: "" }));
  itsJobs.hash = "jobs";
  /** @type {Child[]} */
  const cells = [
    link(itsJobs.href, name),
    number(jobs),
    gauge(allocated.cpu_millis, opportunistic.cpu_millis, share.cpu_millis, cpus),
    gauge(allocated.mem_bytes, opportunistic.mem_bytes, share.mem_bytes, memory),
    amount(demand),
  ];
  const gauges = countedNames(queue).map((resource) => countedGauge(queue, resource));
  if (hasCounted) cells.push(gauges.length > 0 && el("div", ...gauges));
  return { key: name, cells };
}

/** @type {(queue: View, resource: string) => HTMLElement} */
function countedGauge({ allocated, share }, resource) {
  return gauge(countOf(allocated, resource), 0, countOf(share, resource), (count) => `${number(count)} ${resource}`);
}

/** @type {(allocated: number, opportunistic: number, share: number, format: (value: number) => string) => HTMLElement} */
function gauge(allocated, opportunistic, share, format) {
  const captions = [];
  if (share || allocated) captions.push(`${format(allocated)} of a share of ${format(share)}`);
  if (opportunistic) captions.push(`${format(opportunistic)} opportunistic`);
  return bar(
    [
      ["used", allocated],
      ["harvested", opportunistic],
    ],
    Math.max(share, allocated + opportunistic),
    captions.join(", ") || "none",
  );
}
