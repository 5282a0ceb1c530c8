// Elements and phrases. Strings become text nodes, so nothing that a user wrote is ever parsed as markup.

/** @typedef {{cpu_millis: number, mem_bytes: number}} Amount */
/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @param {string} name A tag, and then any classes: "p.faint".
 * @param {...Child} children
 * @returns {HTMLElement}
 */
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const child of children) {
    if (child) element.append(child);
  }
  return element;
}

/** @type {(href: string, text: string) => HTMLElement} */
export const link = (href, text) => Object.assign(el("a", text), { href });

/** @type {(name: string, text?: string) => HTMLElement} */
export const state = (name, text = name) => el(`span.state.${name}`, text);

/** @type {(header: string[], rows: Child[][]) => HTMLElement} */
export const table = (header, rows) =>
  el(
    "table",
    el("tr", ...header.map((title) => el("th", title))),
    ...rows.map((row) => el("tr", ...row.map((cell) => el("td", cell)))),
  );

/** @type {(parts: [string, number][], whole: number, caption: string) => HTMLElement} */
export function bar(parts, whole, caption) {
  const pieces = parts.map(([name, size]) => {
    const piece = el(`i.${name}`);
    piece.style.width = `${(100 * Math.max(size, 0)) / (whole || 1)}%`;
    return piece;
  });
  return el("div", el("div.bar", ...pieces), el("small", caption));
}

/** @type {(value: number) => number} */
function decimalsFor(value) {
  if (value < 1) return 2;
  return value < 100 ? 1 : 0;
}

/** @type {(value: number) => string} */
export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: decimalsFor(value) });

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(millis: number) => string} */
export const cpus = (millis) => number(millis / 1000);

const MEMORY_UNITS = ["", "K", "M", "G", "T", "P"];

/** @type {(bytes: number) => string} */
export function memory(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), MEMORY_UNITS.length - 1);
  return number(bytes / 1024 ** power) + MEMORY_UNITS[power];
}

/** @type {(size: Amount) => string} */
export const amount = (size) => `${cpus(size.cpu_millis)} CPU, ${memory(size.mem_bytes)}`;

/** @type {(time: string | number) => string} */
export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
