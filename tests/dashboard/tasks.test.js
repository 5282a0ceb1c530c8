// The open job says what `neap status` and `neap why` say, and nothing that a monitor may not see.

import assert from "node:assert/strict";
import { test } from "node:test";

import {
  WIDTHS,
  eventually,
  neap,
  open,
  shows,
  showsExactly,
  status,
  textsCutOff,
  useCluster,
  waitFor,
} from "./harness.js";

const HOSTILE = '<img src=x onerror="window.pwned=1">';
const INDICES = "#job td[data-label=Task]";

/** The selector of a task's cell in the open job. */
const cell = (index, label) => `#job tbody[data-key="${index}"] td[data-label="${label}"]`;
const notes = (index) => `#job tbody[data-key="${index}"] .note`;

let array;

useCluster("--nodes 3 --cpu 2 --mem 1G", async () => {
  const script = "case $NEAP_INDEX in 59) exit 3;; 60) kill -SEGV $$;; [1-9]) ;; *) exec sleep 1000;; esac";
  array = neap("submit --node node-1 --array 1-60 --cpu 0.01 --mem 12M -- sh -c", script);
  neap(`cancel ${array}/10`);
  const settled = { pending: 0, running: 48, succeeded: 9, failed: 2, cancelled: 1 };
  await eventually(() => assert.deepEqual(status(array).counts, settled));
});

for (const [width, viewport] of WIDTHS) {
  test(`${width}: an array lists its failures first, in the words and counts of status and why`, async () => {
    const page = await open(`#job-${array}`, viewport);
    const counts = "48 running, 9 succeeded, 2 failed, 1 cancelled";
    assert.ok(neap(`status ${array}`).includes(`(${counts})`));
    await shows(page, "#job .facts", counts);
    await shows(page, "#job-list", counts);
    assert.deepEqual((await page.locator(INDICES).allTextContents()).slice(0, 3), ["59", "60", "11"]);
    await showsExactly(page, cell(59, "Last end"), ["exited 3"]);
    await showsExactly(page, cell(60, "Last end"), ["SIGSEGV"]);
    const sentences = JSON.parse(neap(`why --json ${array}`)).tasks.map((task) => task.message);
    assert.equal(sentences.length, 2);
    await showsExactly(page, `${notes(59)}, ${notes(60)}`, sentences);
    assert.deepEqual(await textsCutOff(page), []);
  });
}

test("an array's tasks come a page at a time, and by state", async () => {
  const page = await open(`#job-${array}`);
  await shows(page, "#job .pager", "1–40 of 60");
  const indices = await page.locator(INDICES).allTextContents();
  await page.click('#job [aria-label="Next page"]');
  await shows(page, "#job .pager", "41–60 of 60");
  indices.push(...(await page.locator(INDICES).allTextContents()));
  assert.equal(new Set(indices).size, 60);
  await page.click("#job .choices >> text=1 cancelled");
  await showsExactly(page, INDICES, ["10"]);
  await page.reload();
  await showsExactly(page, INDICES, ["10"]);
});

test("the events say how a task failed, however many succeed after it", async () => {
  neap("run --array 1-220 --cpu 0.1 --mem 12M -- true");
  const page = await open(`?events=failures&about=${array}`);
  await shows(page, "#event-list li", `task ended ${array}/59 node-1 · exited 3`);
  await shows(page, "#event-list li", `task ended ${array}/60 node-1 · SIGSEGV`);
  assert.equal(await page.locator("#event-list li").count(), 2);
});

test("a paused task says so, with its range and the size that it wants", async () => {
  // A task with a promised top stays paused for as long as the other one has the room.
  const submit = (megabytes) =>
    neap(
      "submit --node node-2 --cpu 0.1 --mem 32M..900M --requeue off -- sh -c",
      `dd if=/dev/zero bs=${megabytes}M count=1 iflag=fullblock | sleep 1000`,
    );
  const first = submit(500);
  await eventually(() => assert.ok(status(first).tasks[0].use.mem_bytes >= 500 * 2 ** 20));
  const second = submit(700);
  for (const [, viewport] of WIDTHS) {
    const page = await open(`#job-${second}`, viewport);
    await showsExactly(page, cell(0, "State"), ["running, paused"]);
    await shows(page, cell(0, "Size"), "range 0.1 CPUs, 32M..900M");
    await shows(page, notes(0), "it is paused with");
    await eventually(async () => {
      const wanted = (await page.textContent(cell(0, "Size"))).match(/wants (.*)range/)[1];
      assert.match(neap(`status ${second}`), new RegExp(`running, paused .*M  +${wanted}`));
    });
    assert.deepEqual(await textsCutOff(page), []);
  }
  neap(`cancel --force ${first} ${second}`);
});

test("a warned task says until when it runs, and comes before the other running ones", async () => {
  const id = neap("submit --node node-3 --array 1-3 --cpu 0.1 --mem 300M -- sleep 1000");
  await eventually(() => assert.equal(status(id).counts.running, 3));
  neap("node set node-3 --mem 700M --grace 1h");
  const [, index, words] = await eventually(() => [...neap(`status ${id}`).match(/^(\d) +(running until \S+)/m)]);
  for (const [, viewport] of WIDTHS) {
    const page = await open(`#job-${id}`, viewport);
    await showsExactly(page, cell(index, "State"), [words]);
    assert.equal(await page.locator(INDICES).first().textContent(), index);
    assert.deepEqual(await textsCutOff(page), []);
  }
  neap(`cancel ${id}`);
});

test("a task's use stands against its size", async () => {
  const id = neap("submit --mem 128M -- sh -c", "dd if=/dev/zero bs=50M count=1 iflag=fullblock | sleep 1000");
  const page = await open(`#job-${id}`);
  await shows(page, cell(0, "Memory"), /5\d(\.\d)?M of 128M/);
  neap(`cancel ${id}`);
});

test("no command, variable, line or log reaches the browser, even of a task that could not be started", async () => {
  const unstartable = neap("submit --node node-1 --retries 1 -- /no/such/secret-program");
  const script = "echo secret-log >&2; exit 1";
  const failing = neap(
    "submit --retries 1 --env KEY=secret-value --each-line",
    import.meta.filename,
    "--",
    "sh",
    "-c",
    script,
  );
  await eventually(() => assert.ok(status(failing).counts.failed > 0));
  neap(`cancel ${failing}`);
  waitFor(unstartable, failing);
  assert.match(neap(`why ${unstartable}`), /secret-program/);
  const [{ line }] = status(failing).tasks;

  const page = await open(`#job-${unstartable}`);
  await shows(page, notes(0), "could not be started");
  for (const question of [
    `job?id=${unstartable}`,
    `job?id=${failing}`,
    "jobs",
    "events",
    "events?group=failures",
    "cluster",
  ]) {
    const answer = await page.evaluate(async (url) => (await fetch(url)).text(), `ui/${question}`);
    assert.match(answer, /^\{"ok"/);
    assert.doesNotMatch(answer, /secret-/, question);
    assert.ok(!answer.includes(line), question);
  }
});

test("what users write stays text", async () => {
  const id = neap("submit --name", HOSTILE, "--", "true");
  neap("node drain node-3 --no-wait --why", HOSTILE);
  const page = await open(`?events=nodes&user=${encodeURIComponent(HOSTILE)}#job-${id}`);
  await shows(page, "#job-list .problem", "is not a user name");
  await page.click("text=Clear filters");
  for (const selector of ["#job-list a", "#job h2", "#event-list li"]) await shows(page, selector, HOSTILE);
  assert.equal(await page.locator("main img").count(), 0);
});
