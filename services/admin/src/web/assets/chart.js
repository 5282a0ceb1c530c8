// Charts of a node or the cluster over time. The tasks' use is stacked from the bottom, and the use of other programs
// hangs from the machine's size. The gap between the two is what is free.

/** @import { View } from "./source.js" */

import { chosen } from "./address.js";
import { el, withAttributes } from "./dom.js";
import { amount, clock, cpus, memory } from "./format.js";
import { ticks } from "./scale.js";

/** @typedef {{time: number, cpu: number[], mem: number[]}} Point */
/** @typedef {{seconds: number, points: Point[], changes: View[]}} Series The last point is the present. */
/** @typedef {{name: "cpu" | "mem", field: string, title: string, format: (value: number) => string}} Axis */
/** @typedef {(levels: number[]) => number} Height */

const NAMES = ["physical", "capacity", "foreign", "allocated", "used", "harvested"];
const [PHYSICAL, CAPACITY, FOREIGN, ALLOCATED, USED, HARVESTED] = NAMES.keys();

/** @type {Axis[]} */
const AXES = [
  { name: "cpu", field: "cpu_millis", title: "CPUs", format: cpus },
  { name: "mem", field: "mem_bytes", title: "Memory", format: memory },
];

const LEGEND = [
  ["used", "li.used", "What guaranteed tasks use"],
  ["harvested", "li.harvested", "What opportunistic tasks use"],
  ["foreign", "li.foreign", "What the machine's other programs use"],
  ["allocated", "li.allocated.line", "Promised to guaranteed tasks"],
  ["capacity", "li.capacity.line", "What the node lends now"],
  ["changed", "li.capacity.change", "The capacity changed here"],
  ["physical", "li.physical.line", "The size of the machine"],
];

/** @type {() => HTMLElement[]} */
export const legend = () => LEGEND.map(([text, name, title]) => withAttributes(el(name, text), { title }));

/** @type {(series: Series) => HTMLElement} */
export function charts(series) {
  const latest = series.changes.at(-1);
  // A finger cannot hover over a mark, so the latest one is spelt out.
  const caption = latest && el("small.latest-change", describeChange(latest));
  return el("div.charts", ...AXES.map((axis) => chart(series, axis)), caption);
}

/** @type {(change: View) => string} */
function describeChange({ time, node, cause, from, to }) {
  return `${clock(time)} ${node}, ${cause}: from ${amount(from)} to ${amount(to)}`;
}

/** @type {(series: Series, axis: Axis) => HTMLElement} */
function chart(series, axis) {
  const { points, seconds } = series;
  const { format } = axis;
  const { time: end, [axis.name]: present } = points[points.length - 1];
  const figures = ticks(highest(points, axis), axis.name);
  const top = figures[figures.length - 1] || 1;
  const times = [end - seconds, end - seconds / 2, end];
  return el(
    "figure",
    el(
      "figcaption",
      el("b", axis.title),
      el(
        "span",
        el("b", format(present[USED])),
        ` used, ${format(present[ALLOCATED])} allocated of ${format(present[CAPACITY])}`,
      ),
    ),
    el("div.y-axis", ...figures.map((figure) => el("span", format(figure)))),
    el("div.frame", plot(series, axis, figures, top), ...marks(series, axis)),
    el("div.x-axis", ...times.map((time) => el("span", clock(1000 * time)))),
    el("small.machine", `machine ${format(present[PHYSICAL])}, other programs ${format(present[FOREIGN])}`),
  );
}

/**
 * The most that the chart has to show. That is what is lent, or used beyond that, unless the reader asks for the machine.
 * @type {(points: Point[], axis: Axis) => number}
 */
function highest(points, axis) {
  const levels = [CAPACITY, ALLOCATED, USED];
  if (chosen("scale") === "machine") levels.push(PHYSICAL);
  let most = 0;
  for (const point of points) {
    for (const level of levels) most = Math.max(most, point[axis.name][level]);
  }
  return most;
}

/**
 * How far across the chart a time is, in percent.
 * @type {(series: Series, time: number) => number}
 */
const across = ({ points, seconds }, time) => 100 - (100 * (points[points.length - 1].time - time)) / seconds;

/** @type {(tag: string, attributes: Record<string, string>) => SVGElement} */
const shape = (tag, attributes) =>
  withAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);

/** @type {(series: Series, axis: Axis, figures: number[], top: number) => SVGElement} */
function plot(series, axis, figures, top) {
  const { points } = series;
  /** @type {(value: number) => number} */
  const down = (value) => 100 - (100 * Math.min(value, top)) / top;
  /** @type {(height: Height) => string[]} */
  const trace = (height) => points.map((point) => `${across(series, point.time)},${down(height(point[axis.name]))}`);
  /** @type {(name: string, low: Height, high: Height) => SVGElement} */
  const area = (name, low, high) =>
    shape("polygon", { class: `area ${name}`, points: [...trace(high), ...trace(low).reverse()].join(" ") });
  /** @type {(level: number) => SVGElement} */
  const line = (level) =>
    shape("polyline", { class: `line ${NAMES[level]}`, points: trace((levels) => levels[level]).join(" ") });
  /** @type {Height} */
  const guaranteed = (levels) => levels[USED] - levels[HARVESTED];
  /**
   * Foreign use is a recent peak, so it can seem to overlap the tasks' use. It is drawn no lower than that.
   * @type {Height}
   */
  const belowForeign = (levels) => Math.max(levels[PHYSICAL] - levels[FOREIGN], levels[USED]);

  const present = points[points.length - 1][axis.name];
  const tip = shape("title", {});
  tip.textContent = NAMES.map((name, level) => `${name} ${axis.format(present[level])}`).join("\n");
  const svg = shape("svg", { class: "plot", viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" });
  svg.append(
    tip,
    shape("path", { class: "grid", d: figures.map((figure) => `M0,${down(figure)}H100`).join("") }),
    area("foreign", belowForeign, (levels) => levels[PHYSICAL]),
    area("used", () => 0, guaranteed),
    area("harvested", guaranteed, (levels) => levels[USED]),
  );
  if (points.every((point) => point[axis.name][PHYSICAL] <= top)) svg.append(line(PHYSICAL));
  svg.append(line(ALLOCATED), line(CAPACITY));
  return svg;
}

/**
 * A mark for each change of the capacity on this axis.
 * @type {(series: Series, axis: Axis) => HTMLElement[]}
 */
function marks(series, { field }) {
  const elements = [];
  for (const change of series.changes) {
    if (change.from[field] === change.to[field]) continue;
    const text = describeChange(change);
    const mark = withAttributes(el("i.mark"), { title: text, role: "img", "aria-label": text });
    mark.style.left = `${Math.min(across(series, Date.parse(change.time) / 1000), 100)}%`;
    elements.push(mark);
  }
  return elements;
}
