// Charts of a node or the cluster over time. The tasks' use is stacked from the bottom, and the use of other programs
// hangs from the top. The gap between the two is what is free.

import { clock, cpus, el, memory } from "./text.js";

/** @typedef {{time: number, cpu: number[], mem: number[]}} Point */

const NAMES = ["physical", "capacity", "foreign", "allocated", "used", "harvested"];
const [PHYSICAL, CAPACITY, FOREIGN, ALLOCATED, USED, HARVESTED] = NAMES.keys();
// The plot is a little taller than its highest value, so that the top line is not cut off.
const TOP_MARGIN = 1.06;

/** @type {(tag: string, attributes: Record<string, string>) => SVGElement} */
function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** @type {(points: Point[], seconds: number) => HTMLElement} */
export const charts = (points, seconds) =>
  el("div.charts", chart(points, seconds, "cpu", "CPUs", cpus), chart(points, seconds, "mem", "Memory", memory));

/**
 * @param {Point[]} points The last point is the present.
 * @param {number} seconds
 * @param {"cpu" | "mem"} axis
 * @param {string} title
 * @param {(value: number) => string} format
 * @returns {HTMLElement}
 */
function chart(points, seconds, axis, title, format) {
  const { time: end, [axis]: present } = points[points.length - 1];
  const top = TOP_MARGIN * Math.max(1, ...points.flatMap((point) => point[axis]));
  /** @typedef {(levels: number[]) => number} Height */
  /** @type {(height: Height) => string[]} */
  const trace = (height) =>
    points.map((point) => `${100 - (100 * (end - point.time)) / seconds},${100 - (100 * height(point[axis])) / top}`);
  /** @type {(name: string, low: Height, high: Height) => SVGElement} */
  const area = (name, low, high) =>
    shape("polygon", { class: `area ${name}`, points: [...trace(high), ...trace(low).reverse()].join(" ") });
  /** @type {(level: number) => SVGElement} */
  const line = (level) =>
    shape("polyline", { class: `line ${NAMES[level]}`, points: trace((levels) => levels[level]).join(" ") });
  /** @type {Height} */
  const guaranteed = (levels) => levels[USED] - levels[HARVESTED];
  /** @type {(levels: number[]) => string} */
  const tooltipText = (levels) => NAMES.map((name, level) => `${name} ${format(levels[level])}`).join("\n");

  const plot = shape("svg", { class: "plot", viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" });
  const tip = shape("title", {});
  tip.textContent = tooltipText(present);
  plot.append(
    tip,
    area(
      "foreign",
      // Foreign use is a recent peak, so it can seem to overlap the tasks' use. It is drawn no lower than that.
      (levels) => Math.max(levels[PHYSICAL] - levels[FOREIGN], levels[USED]),
      (levels) => levels[PHYSICAL],
    ),
    area("used", () => 0, guaranteed),
    area("harvested", guaranteed, (levels) => levels[USED]),
    ...[PHYSICAL, CAPACITY, ALLOCATED].map(line),
  );
  return el(
    "figure",
    el("figcaption", el("b", title), el("span", el("b", format(present[USED])), ` used of ${format(present[CAPACITY])}`)),
    plot,
    el("div.axis", el("span", clock(1000 * (end - seconds))), el("span", `${format(present[ALLOCATED])} allocated`)),
  );
}
