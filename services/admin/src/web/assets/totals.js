// The whole cluster: its figures and its charts.

/** @import { View } from "./source.js" */

import { charts } from "./chart.js";
import { byId, el } from "./dom.js";
import { counted, cpus, memory, number } from "./format.js";
import { redraw } from "./redraw.js";
import { countedBars } from "./widgets.js";

/** @type {(cluster: View) => void} */
export function drawTotals({ overview, series }) {
  redraw(byId("totals"), tiles(overview), el("div.card", charts(series)));
}

/** @type {(overview: View) => HTMLElement} */
function tiles({ nodes, jobs, tasks, harvested, allocated, capacity }) {
  let all = 0;
  for (const count of Object.values(nodes)) all += count;
  /** @type {(name: string, figure: string, caption: string) => HTMLElement} */
  const tile = (name, figure, caption) => el(name, el("b", figure), el("small", caption));
  return el(
    "div.card.tiles",
    tile(nodes.lost ? "p.lost" : "p", number(nodes.ready ?? 0), `ready of ${counted(all, "node")}`),
    tile("p", number(tasks.running), `running, in ${counted(jobs, "job")}`),
    tile("p.harvested", cpus(harvested.cpu_millis), `CPUs and ${memory(harvested.mem_bytes)} harvested`),
    tile("p", number(tasks.pending), "tasks waiting"),
    ...countedBars(allocated, capacity),
  );
}
