// The latest events, newest first.

/** @import { Child } from "./dom.js" */
/** @import { Reading, View } from "./source.js" */

import { addressOfJob } from "./address.js";
import { byId, el, keyed, link, withAttributes } from "./dom.js";
import { amount, clock, date, number } from "./format.js";
import { redraw } from "./redraw.js";
import { problemOf } from "./widgets.js";

/** @type {(reading: Reading) => void} */
export function drawEvents(reading) {
  if (!reading.view) {
    redraw(byId("event-list"), problemOf(reading));
    return;
  }
  const { events, more, now } = reading.view;
  const lines = events.map((/** @type {View} */ event) => eventLine(event, now));
  let footnote = "";
  if (events.length === 0) footnote = "No recent event matches.";
  if (more) footnote = `These are the latest ${number(events.length)}. neap events lists the others.`;
  redraw(byId("event-list"), el("ol", ...lines), footnote && el("p.faint", footnote));
}

/** @type {(event: View, now: string) => HTMLElement} */
function eventLine({ view: event, outcome, is_failure: isFailure }, now) {
  const details = [
    event.name,
    event.node,
    event.queue,
    event.leader,
    outcome,
    // The `size` of a requested resize is a change, and no amount.
    event.size?.resources && amount(event.size),
    event.capacity && `capacity ${amount(event.capacity)}`,
    event.by && `by ${event.by}`,
    event.why,
  ];
  const isToday = new Date(event.time).toDateString() === new Date(now).toDateString();
  const when = withAttributes(el("small", clock(event.time)), { title: date(event.time) });
  if (!isToday) when.textContent = date(event.time).replace(" ", "\n");
  const kind = el(isFailure ? "span.failure" : "span", event.kind.replaceAll("_", " "));
  const what = el("span", kind, " ", jobLink(event), " ", el("span.faint", details.filter(Boolean).join(" · ")));
  return keyed(event.seq, el("li", when, what));
}

/** @type {(event: View) => Child} */
function jobLink({ job, index }) {
  if (!job) return undefined;
  return link(addressOfJob(job), index === undefined || index === null ? String(job) : `${job}/${index}`);
}
