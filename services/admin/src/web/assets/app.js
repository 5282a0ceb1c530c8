// Asks for one screenful every two seconds, and draws it.

import { charts } from "./chart.js";
import { amount, bar, clock, counted, cpus, el, link, memory, number, state, table } from "./text.js";

/** @typedef {Record<string, any>} View As `neap --json` prints it. */

const STATES = ["succeeded", "failed", "cancelled", "running", "pending"];
const REFRESH_MS = 2000;
const PATIENCE_MS = 5000;

/** @type {(id: string) => HTMLInputElement} */
const part = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

let page = 0;
let round = 0;
let timer = 0;

/** @type {(path: string, query: Record<string, string>) => Promise<View>} */
const ask = async (path, query) =>
  (await fetch(`ui/${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(PATIENCE_MS) })).json();

/** @returns {Promise<void>} */
async function refresh() {
  const mine = ++round;
  clearTimeout(timer);
  const [seconds, id] = [part("seconds").value, location.hash.match(/^#job-(\d+)$/)?.[1]];
  try {
    const query = { find: part("find").value, busiest: part("order").value, page: String(page), seconds };
    const [cluster, job] = await Promise.all([ask("cluster", query), id ? ask("job", { id }) : undefined]);
    if (mine !== round) return;
    drawCluster(cluster.ok, Number(seconds));
    drawJob(job);
  } catch (error) {
    if (mine !== round) return;
    console.warn(error);
    part("health").replaceChildren(state("failed", "neap does not answer: this is how it last stood"));
  }
  timer = setTimeout(refresh, REFRESH_MS);
}

/** @type {(cluster: View, seconds: number) => void} */
function drawCluster(cluster, seconds) {
  const { trouble, overview, nodes, jobs, queues, events } = cluster;
  part("health").replaceChildren(trouble ? state("failed", trouble) : state("ready", "live"));
  part("totals").replaceChildren(tiles(overview), el("div.card", charts(cluster.points, seconds)));
  const cards = nodes.map((/** @type {View} */ node) => nodeCard(node.view, charts(node.points, seconds)));
  part("nodes").replaceChildren(...(cards.length ? cards : [el("p.faint", "No nodes.")]));
  page = cluster.page;
  part("pager").hidden = cluster.pages === 1;
  part("page").textContent = `${page + 1} of ${cluster.pages}`;
  [part("previous").disabled, part("next").disabled] = [page === 0, page + 1 === cluster.pages];
  const header = ["Job", "Owner", "Queue", "State", "Tasks", "Why it waits"];
  part("jobs").replaceChildren(
    jobs.length ? table(header, jobs.map(jobRow)) : el("p.faint", "None yet: try neap run -- echo hello"),
  );
  part("queues").replaceChildren(table(["Queue", "Jobs", "CPUs", "Memory", "Demand"], queues.map(queueRow)));
  part("events").replaceChildren(...events.reverse().map(eventLine));
}

/** @type {(overview: View) => HTMLElement} */
function tiles({ nodes, jobs, tasks, harvested }) {
  const all = Object.values(nodes).reduce((sum, count) => sum + count, 0);
  /** @type {(name: string, figure: string, caption: string) => HTMLElement} */
  const tile = (name, figure, caption) => el(name, el("b", figure), el("small", caption));
  return el(
    "div.card.tiles",
    tile(nodes.lost ? "p.lost" : "p", number(nodes.ready ?? 0), `ready of ${counted(all, "node")}`),
    tile("p", number(tasks.running), `running, in ${counted(jobs, "job")}`),
    tile("p.harvested", cpus(harvested.cpu_millis), `CPUs and ${memory(harvested.mem_bytes)} harvested`),
    tile("p", number(tasks.pending), "tasks waiting"),
  );
}

/** @type {(node: View, drawn: HTMLElement) => HTMLElement} */
function nodeCard(node, drawn) {
  const holds = node.holds.map((/** @type {View} */ hold) => `${hold.name} holds ${amount(hold.size)}`);
  const remarks = [...holds, node.set_aside && `set aside: ${node.set_aside}`, node.file_problem].filter(Boolean);
  const title = el("div.title", el("h3", node.name), el("small", counted(node.containers, "task")), state(node.state));
  return el("article.card", title, drawn, ...remarks.map((remark) => el("p.remark", remark)));
}

/** @type {(job: View) => import("./text.js").Child[]} */
function jobRow({ view, why }) {
  const { id, name, counts } = view;
  const total = STATES.reduce((sum, name) => sum + counts[name], 0);
  const done = total - counts.pending - counts.running;
  const caption = `${number(done)} of ${number(total)} done${counts.running ? `, ${number(counts.running)} running` : ""}`;
  const progress = bar(
    STATES.slice(0, -1).map((name) => [name, counts[name]]),
    total,
    caption,
  );
  return [
    link(`#job-${id}`, `${id} ${name ?? ""}`),
    view.owner,
    view.queue,
    state(view.state),
    progress,
    el("span.faint", why),
  ];
}

/** @type {(queue: View) => import("./text.js").Child[]} */
function queueRow({ name, jobs, share, allocated, opportunistic, demand }) {
  /** @type {(axis: string, words: (value: number) => string) => HTMLElement} */
  const gauge = (axis, words) =>
    bar(
      [
        ["used", allocated[axis]],
        ["harvested", opportunistic[axis]],
      ],
      Math.max(share[axis], allocated[axis] + opportunistic[axis]),
      [
        share[axis] + allocated[axis] && `${words(allocated[axis])} of a share of ${words(share[axis])}`,
        opportunistic[axis] && `${words(opportunistic[axis])} opportunistic`,
      ]
        .filter(Boolean)
        .join(", ") || "none",
    );
  return [name, number(jobs), gauge("cpu_millis", cpus), gauge("mem_bytes", memory), amount(demand)];
}

/** @type {(event: View) => HTMLElement} */
function eventLine({
  time,
  kind,
  job,
  index,
  node,
  name,
  queue,
  leader,
  by,
  reason,
  state: outcome,
  size,
  capacity,
  why,
}) {
  const task = job && (index === undefined || index === null ? `job ${job}` : `${job}/${index}`);
  const details = [
    task,
    name,
    node,
    queue,
    leader,
    reason,
    outcome,
    (size?.resources ?? capacity) && amount(size ?? capacity),
    by && `by ${by}`,
    why,
  ];
  const what = el("span", `${kind.replaceAll("_", " ")} `, el("span.faint", details.filter(Boolean).join(" · ")));
  return el("li", el("small", clock(time)), what);
}

/** @type {(reply: View | undefined) => void} */
function drawJob(reply) {
  const [section, wasHidden] = [part("job"), part("job").hidden];
  section.hidden = !reply;
  if (!reply) return;
  const { job, tasks } = reply.ok ?? {};
  const title = job ? `Job ${job.view.id} ${job.view.name ?? ""}` : reply.error.message;
  section.replaceChildren(
    el("div.title", el("h2", title), link("#", "close")),
    el("p.faint", job?.why),
    job ? table(["Task", "State", "Node", "Class", "CPUs", "Memory", "Last end"], tasks.map(taskRow)) : "",
  );
  if (wasHidden) section.scrollIntoView({ block: "nearest" });
}

/** @type {(task: View) => import("./text.js").Child[]} */
function taskRow(task) {
  /** @type {(axis: string, words: (value: number) => string) => HTMLElement} */
  const gauge = (axis, words) => {
    const [used, peak, size] = [task.use, task.peak, task.size].map((figures) => figures?.[axis] ?? 0);
    const caption = `${task.use ? `${words(used)} of ` : ""}${words(size)}${task.peak ? `, peak ${words(peak)}` : ""}`;
    return bar(
      [
        [task.class === "opportunistic" ? "harvested" : "used", used],
        ["peak", Math.min(peak, size) - used],
      ],
      size,
      caption,
    );
  };
  return [
    String(task.index),
    state(task.state),
    task.node,
    task.class,
    gauge("cpu_millis", cpus),
    gauge("mem_bytes", memory),
    task.reason,
  ];
}

/** @type {(to: number) => Promise<void>} */
function turn(to) {
  page = Math.max(to, 0);
  return refresh();
}

part("find").oninput = part("order").onchange = () => turn(0);
part("previous").onclick = () => turn(page - 1);
part("next").onclick = () => turn(page + 1);
part("seconds").onchange = window.onhashchange = refresh;
refresh();
