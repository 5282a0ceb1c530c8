// What the page shows while the cluster is away, and when it comes back.

import assert from "node:assert/strict";
import { test } from "node:test";

import { WIDTHS, eventually, isInView, neap, open, shows, showsExactly, useCluster, waitFor } from "./harness.js";

let id;

useCluster("--cpu 2 --mem 1G", () => {
  id = neap("submit --name keepsake -- sh -c", "exit 3");
  waitFor(id);
});

const ageShown = async (page) => Number((await page.textContent("#job .problem")).match(/This view is (\d+)s old/)[1]);

for (const [width, viewport] of WIDTHS) {
  test(`${width}: through a restart, an open job keeps its last known view, with its age`, async () => {
    const page = await open(`#job-${id}`, viewport);
    await shows(page, "#job td", "exited 3");
    neap("down");
    await shows(page, "#health", /does not answer. This view is \d+s old/);
    const age = await eventually(() => ageShown(page));
    await eventually(async () => assert.ok((await ageShown(page)) > age));
    assert.ok(await isInView(page, "#job .problem"));
    await shows(page, "#job td", "exited 3");
    await shows(page, "#job-list", "keepsake");

    neap("up --yield off");
    await showsExactly(page, "#health", ["live"]);
    await page.locator("#job .problem").waitFor({ state: "detached" });
    await shows(page, "#job td", "exited 3");
  });
}

test("an admin that is starting never says that a job does not exist", async () => {
  const page = await open();
  neap("down");
  // The page asks only every two seconds, and would mostly miss the moment before the journal has been read.
  const answers = page.evaluate(async (url) => {
    const statuses = new Set();
    while (!statuses.has(200)) {
      const response = await fetch(url).catch(() => undefined);
      statuses.add(response?.status);
    }
    return [...statuses];
  }, `ui/job?id=${id}`);
  await page.waitForEvent("requestfailed", (request) => request.url().includes("ui/job?"));
  neap("up --yield off");
  assert.ok(!(await answers).includes(404));
});

test("while the cluster is away, one job's view is not passed off as another's", async () => {
  const page = await open(`#job-${id}`);
  await shows(page, "#job td", "exited 3");
  neap("down");
  await page.evaluate(() => (location.hash = "#job-77"));
  await showsExactly(page, "#job h2", ["Job 77"]);
  await showsExactly(page, "#job .problem", ["neap does not answer"]);
  assert.equal(await page.locator("#job td").count(), 0);
});
