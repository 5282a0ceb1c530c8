// The table of the open job's tasks.

/** @import { Child } from "./dom.js" */
/** @import { View } from "./source.js" */
/** @import { Row } from "./widgets.js" */

import { el } from "./dom.js";
import { cpus, date, memory, spanBetween } from "./format.js";
import { bar, state, table } from "./widgets.js";

const HEADER = ["Task", "State", "Last end", "Node", "Size", "CPUs", "Memory", "Started"];

/** @type {(tasks: View[], now: string) => HTMLElement} */
export function taskTable(tasks, now) {
  const rows = tasks.map((task) => taskRow(task, now));
  return table(HEADER, rows);
}

/** @type {(task: View, now: string) => Row} */
function taskRow({ view: task, words }, now) {
  const cells = [
    el("b", String(task.index)),
    withDetails(state(task.state, words.state), task.class === "opportunistic" && task.class),
    words.last_end,
    task.node && withDetails(task.node, words.address, task.attempt > 1 && `attempt ${task.attempt}`),
    withDetails(words.size, words.wanted && `wants ${words.wanted}`, words.range && `range ${words.range}`),
    gauge(task, "cpu_millis", cpus),
    gauge(task, "mem_bytes", memory),
    task.started && withDetails(el("time", date(task.started)), `for ${spanBetween(task.started, task.ended ?? now)}`),
  ];
  return { key: task.index, cells, notes: words.why };
}

/** @type {(main: Child, ...details: (string | false | null)[]) => HTMLElement} */
const withDetails = (main, ...details) => el("span", main, ...details.map((detail) => detail && el("small", detail)));

/**
 * The task's use and its peak against its size, if either has been measured.
 * @type {(task: View, axis: string, format: (value: number) => string) => Child}
 */
function gauge(task, axis, format) {
  if (!task.use && !task.peak) return undefined;
  const used = task.use?.[axis] ?? 0;
  const peak = task.peak?.[axis] ?? 0;
  const size = task.size[axis];
  const captions = [];
  if (task.use) captions.push(`${format(used)} of ${format(size)}`);
  if (task.peak) captions.push(`peak ${format(peak)}`);
  return bar(
    [
      [task.class === "opportunistic" ? "harvested" : "used", used],
      ["peak", Math.min(peak, size) - used],
    ],
    size,
    captions.join(", "),
  );
}
