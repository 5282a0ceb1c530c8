// A card for each node on the page.

/** @import { View } from "./source.js" */

import { addressWith } from "./address.js";
import { charts } from "./chart.js";
import { byId, el, keyed, link } from "./dom.js";
import { amount, counted } from "./format.js";
import { redraw } from "./redraw.js";
import { countedBars, pager, state } from "./widgets.js";

/** @type {(page: View) => void} */
export function drawNodes(page) {
  redraw(byId("node-pager"), ...pager(page, (to) => addressWith({ node_page: to })));
  redraw(byId("node-list"), ...page.items.map(nodeCard), page.total === 0 && el("p.faint", "No nodes."));
}

/** @type {(node: View) => HTMLElement} */
function nodeCard({ view: node, series }) {
  const labels = Object.entries(node.labels).map(([key, value]) => label(`${key}=${value}`));
  const bars = countedBars(node.allocated, node.capacity);
  const card = el(
    "article.card",
    el("div.title", el("h3", node.name), el("small", counted(node.containers, "task")), state(node.state)),
    charts(series),
    bars.length > 0 && keyed("counted", el("div.counted", ...bars)),
    labels.length > 0 && el("ul.labels", ...labels),
    ...remarks(node).map((remark) => el("p.remark", remark)),
  );
  return keyed(node.name, card);
}

/** @type {(text: string) => HTMLElement} */
const label = (text) => el("li", link(addressWith({ node: text, node_page: "" }), text));

/** @type {(node: View) => string[]} */
function remarks(node) {
  const all = [];
  for (const hold of node.holds) all.push(`${hold.name} holds ${amount(hold.size)}`);
  if (node.set_aside) all.push(`set aside: ${node.set_aside}`);
  if (node.file_problem) all.push(node.file_problem);
  if (node.protection) all.push(...protectionRemarks(node.protection));
  return all;
}

/** @type {(protection: View) => string[]} */
function protectionRemarks({ back_offs: backOffs, held_back: isHeldBack, writes_slowed: isSlowed, missing }) {
  const all = [];
  for (const { stage, neighbour, resource, stalled_percent: percent } of backOffs) {
    all.push(`${stage} tasks: ${neighbour ?? "another program"} waited for ${resource} ${percent}% of the time`);
  }
  if (isHeldBack) all.push("tasks are held back: other programs keep the CPUs busy");
  if (isSlowed) all.push("tasks write slowly, to keep commits fast");
  for (const name of missing) all.push(`${name} is to be protected, but is not running`);
  return all;
}
