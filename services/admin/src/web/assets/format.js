// Numbers and times as text. The words for jobs and tasks come from admin, which shares them with the command line.

/** @typedef {{cpu_millis: number, mem_bytes: number, resources?: Record<string, number>}} Amount */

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
export const cpus = (millis) =>
  (millis / 1000).toLocaleString("en", { maximumFractionDigits: millis < 10_000 ? 2 : 1 });

const MEMORY_UNITS = ["", "K", "M", "G", "T", "P"];

/** @type {(bytes: number) => string} */
export function memory(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), MEMORY_UNITS.length - 1);
  return number(bytes / 1024 ** power) + MEMORY_UNITS[power];
}

/**
 * "2 CPUs, 1G, 1 gpu".
 * @type {(size: Amount) => string}
 */
export function amount(size) {
  const parts = [`${cpus(size.cpu_millis)} ${size.cpu_millis === 1000 ? "CPU" : "CPUs"}`, memory(size.mem_bytes)];
  for (const [name, count] of Object.entries(size.resources ?? {})) parts.push(`${number(count)} ${name}`);
  return parts.join(", ");
}

/** @type {(time: string | number) => string} */
export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");

/**
 * "2030-01-31 12:00:00", in the browser's time zone.
 * @type {(time: string) => string}
 */
export function date(time) {
  const local = new Date(time);
  const day = [local.getFullYear(), local.getMonth() + 1, local.getDate()];
  return `${day.map((part) => String(part).padStart(2, "0")).join("-")} ${clock(time)}`;
}

/**
 * A length of time in its two largest units: "45s", "3m20s", "2d4h".
 * @type {(millis: number) => string}
 */
export function span(millis) {
  const seconds = Math.floor(Math.max(millis, 0) / 1000);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (hours >= 24) return `${Math.floor(hours / 24)}d${hours % 24}h`;
  if (hours > 0) return `${hours}h${minutes % 60}m`;
  if (minutes > 0) return `${minutes}m${seconds % 60}s`;
  return `${seconds}s`;
}

/** @type {(from: string, to: string) => string} */
export const spanBetween = (from, to) => span(Date.parse(to) - Date.parse(from));
