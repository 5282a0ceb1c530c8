// The page's address, which holds all that the reader has chosen. The query has the filters and pages, and the
// fragment has the open job with its own: `?user=ada&page=2#job-10?state=failed`.

/** @typedef {{id: string, state: string, page: string}} OpenJob */

/** @type {(key: string) => string} */
export const chosen = (key) => new URLSearchParams(location.search).get(key) ?? "";

/**
 * The present address with these changes to its query. An empty value takes its key away.
 * @type {(changes: Record<string, string>) => string}
 */
export function addressWith(changes) {
  const address = new URL(location.href);
  for (const [key, value] of Object.entries(changes)) {
    if (value) address.searchParams.set(key, value);
    else address.searchParams.delete(key);
  }
  return address.href;
}

/** @type {() => OpenJob | undefined} */
export function openJob() {
  const match = location.hash.match(/^#job-(\d+)(\?.*)?$/);
  if (!match) return undefined;
  const query = new URLSearchParams(match[2]);
  return { id: match[1], state: query.get("state") ?? "", page: query.get("page") ?? "" };
}

/** @type {(id: string | number, choices?: {state?: string, page?: string}) => string} */
export function addressOfJob(id, choices = {}) {
  const query = queryOf(choices);
  return query ? `#job-${id}?${query}` : `#job-${id}`;
}

/**
 * A query string, without the empty values.
 * @type {(values: Record<string, string>) => string}
 */
export function queryOf(values) {
  const query = new URLSearchParams();
  for (const [key, value] of Object.entries(values)) {
    if (value) query.set(key, value);
  }
  return query.toString();
}
