// The pieces that several parts of the page are made of.

/** @import { Child } from "./dom.js" */
/** @import { Amount } from "./format.js" */
/** @import { Reading, View } from "./source.js" */

import { el, keyed, link, withAttributes } from "./dom.js";
import { number } from "./format.js";

/** @typedef {{key: string | number, cells: Child[], notes?: string[]}} Row The notes go below the cells. */

/** @type {(name: string, text?: string) => HTMLElement} */
export const state = (name, text = name) => el(`span.state.${name}`, text);

/** @type {(reading: Reading) => Child} */
export const problemOf = ({ problem }) => problem && keyed("problem", el("p.problem", problem));

/** @type {(header: string[], rows: Row[]) => HTMLElement} */
export function table(header, rows) {
  const element = el("table", el("thead", el("tr", ...header.map((title) => el("th", title)))));
  for (const { key, cells, notes = [] } of rows) {
    // A narrow table has no header, and shows each cell's label instead.
    const labelled = cells.map((cell, column) => withAttributes(el("td", cell), { "data-label": header[column] }));
    const body = keyed(key, el("tbody", el("tr", ...labelled)));
    for (const note of notes) {
      body.append(el("tr.note", withAttributes(el("td", note), { colspan: String(header.length) })));
    }
    element.append(body);
  }
  return element;
}

/** @type {(parts: [string, number][], whole: number, caption: string) => HTMLElement} */
export function bar(parts, whole, caption) {
  const pieces = [];
  for (const [name, size] of parts) {
    if (size <= 0) continue;
    const piece = el(`i.${name}`);
    piece.style.width = `${(100 * size) / (whole || size)}%`;
    pieces.push(piece);
  }
  return el("div.gauge", el("div.bar", ...pieces), el("small", caption));
}

/**
 * A job's tasks by state. The pending ones are the empty part of the bar.
 * @type {(job: View) => HTMLElement}
 */
export function progress({ view: { counts }, words }) {
  const states = ["failed", "succeeded", "cancelled", "running"];
  let total = 0;
  for (const count of Object.values(counts)) total += count;
  return bar(
    states.map((name) => [name, counts[name]]),
    total,
    words.counts,
  );
}

/**
 * A bar for each counted resource, such as GPUs. Their use is not measured, so it shows what is allocated.
 * @type {(allocated: Amount, capacity: Amount) => HTMLElement[]}
 */
export function countedBars(allocated, capacity) {
  const bars = [];
  for (const name of Object.keys({ ...capacity.resources, ...allocated.resources })) {
    const taken = countOf(allocated, name);
    const all = countOf(capacity, name);
    bars.push(keyed(name, bar([["used", taken]], all, `${number(taken)} of ${number(all)} ${name} allocated`)));
  }
  return bars;
}

/** @type {(size: Amount, name: string) => number} */
export const countOf = ({ resources = {} }, name) => (Object.hasOwn(resources, name) ? resources[name] : 0);

/**
 * Says which part of a list is shown, with links to the pages beside it.
 * @param {View} page
 * @param {(page: string) => string} addressOf The first page is the default, and so is given as "".
 * @returns {Child[]}
 */
export function pager({ number: present, pages, first, last, total }, addressOf) {
  if (total === 0) return [];
  const place = el("span", `${number(first)}–${number(last)} of ${number(total)}`);
  if (pages === 1) return [place];
  /** @type {(text: string, label: string, to: number) => HTMLElement} */
  const step = (text, label, to) => {
    // At an end of the list the link stays a link, to the present page, or it would lose the focus.
    const target = Math.min(Math.max(to, 1), pages);
    const attributes = { "aria-label": label, "aria-disabled": String(target === present) };
    return withAttributes(link(addressOf(target === 1 ? "" : String(target)), text), attributes);
  };
  return [
    place,
    step("«", "First page", 1),
    step("‹", "Previous page", present - 1),
    step("›", "Next page", present + 1),
    step("»", "Last page", pages),
  ];
}
