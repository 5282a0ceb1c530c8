// Finding one job among 300, and reading it.

import assert from "node:assert/strict";
import { test } from "node:test";

import {
  WIDTHS,
  credentialsOf,
  eventually,
  isInView,
  neap,
  open,
  shows,
  showsExactly,
  status,
  textsCutOff,
  useCluster,
  waitFor,
} from "./harness.js";

const JOBS = 300;
const LONG_QUEUE = `research.${"w".repeat(55)}`;
const LONG_NAME = "n".repeat(200);
const LINKS = "#job-list td a";

useCluster("--cpu 8 --mem 2G", () => {
  neap("queue set research");
  neap(`queue set ${LONG_QUEUE}`);
  waitFor(neap("submit --name Nightly-Backup -- false"));
  const ids = [neap("submit --name survey --queue research -- true")];
  for (let id = 3; id <= JOBS - 2; id++) ids.push(neap(`submit --name filler-${id} --mem 16M -- true`));
  waitFor(...ids);
  neap(`submit --name ${LONG_NAME} --queue ${LONG_QUEUE} --array 1-3 --mem 32M..1G -- sleep 1000`);
  neap("submit --name huge --cpu 64 --creds", credentialsOf("ada"), "--", "true");
});

const submit = (name) => neap(`submit --name ${name} --mem 16M -- sleep 1000`);
const focusedText = (page) => page.evaluate(() => document.activeElement.textContent);
const selectedText = (page) => page.evaluate(() => getSelection().toString());

for (const [width, viewport] of WIDTHS) {
  test(`${width}: the list says that it is cut, and its pages lead to the oldest job`, async () => {
    const page = await open("", viewport);
    await shows(page, "#job-pager", "1–25 of 300");
    assert.equal(await page.locator(LINKS).count(), 25);
    await page.click('#job-pager [aria-label="Next page"]');
    await shows(page, "#job-pager", "26–50 of 300");
    await page.click('#job-pager [aria-label="Last page"]');
    await shows(page, LINKS, "1 Nightly-Backup");
    await page.reload();
    await shows(page, "#job-pager", "276–300 of 300");
    await page.goBack();
    await shows(page, "#job-pager", "26–50 of 300");
  });

  test(`${width}: a failed job is found by its state, and the address keeps the filter`, async () => {
    const page = await open("?page=3", viewport);
    await page.selectOption("[name=state]", "failed");
    await showsExactly(page, LINKS, ["1 Nightly-Backup"]);
    assert.equal(new URL(page.url()).search, "?state=failed");
    await page.reload();
    await showsExactly(page, LINKS, ["1 Nightly-Backup"]);
    assert.equal(await page.inputValue("[name=state]"), "failed");
    await page.click("text=Clear filters");
    await shows(page, "#job-pager", "1–25 of 300");
    assert.equal(await page.inputValue("[name=state]"), "");
  });

  test(`${width}: a job opened from low on the page comes into view, and closing it leads back`, async () => {
    const page = await open("", viewport);
    const row = '#job-list a[href="#job-276"]';
    await page.click(row);
    await shows(page, "#job h2", "Job 276 filler-276");
    assert.ok(await isInView(page, "#job h2"));
    await page.click('#job-list a[href="#job-277"]');
    await shows(page, "#job h2", "Job 277");
    assert.ok(await isInView(page, "#job h2"), "a second job comes into view too");
    await page.click(row);
    await shows(page, "#job h2", "Job 276");
    await page.click("#job >> text=Close");
    await page.locator("#job").waitFor({ state: "hidden" });
    assert.ok(await isInView(page, row));
    assert.equal(await focusedText(page), "276 filler-276");
  });

  test(`${width}: an address of the form #job-10 opens the job, with its dates`, async () => {
    const page = await open("#job-10", viewport);
    await shows(page, "#job h2", "Job 10 filler-10");
    assert.ok(await isInView(page, "#job h2"));
    const { submitted, ended } = status(10);
    const asShown = (time) => time.slice(0, 19).replace("T", " ");
    await shows(page, "#job .facts div", `Submitted${asShown(submitted)}`);
    await shows(page, "#job .facts div", `Ended${asShown(ended)}`);
    await shows(page, "#job-list tbody:has(a[href='#job-300']) time", asShown(status(300).submitted));
  });

  test(`${width}: with the longest names, every column can be read`, async () => {
    const page = await open("#job-299", viewport);
    await shows(page, "#job td", "peak");
    await shows(page, "#job-list td", LONG_QUEUE);
    await shows(page, "#queue-list td", LONG_QUEUE);
    assert.deepEqual(await textsCutOff(page), []);
  });
}

test("every column can be read at the widths between those two", async () => {
  const page = await open("#job-299");
  await shows(page, "#job td", "peak");
  for (let width = 400; width < 1400; width += 30) {
    await page.setViewportSize({ width, height: 900 });
    assert.deepEqual(await textsCutOff(page), [], `at ${width} px`);
  }
});

test("a job is found by a part of its name, by a pattern, and by its id", async () => {
  const page = await open();
  await page.locator("[name=name]").pressSequentially("backup");
  await showsExactly(page, LINKS, ["1 Nightly-Backup"]);
  await page.fill("[name=name]", "filler-?5");
  await shows(page, "#job-pager", "1–9 of 9");
  await page.fill("[name=name]", "2");
  await shows(page, "#job-list tbody:first-of-type a", "2 survey");
  await page.fill("[name=name]", "no such name");
  await shows(page, "#job-list", "No job matches");
});

test("jobs are filtered by user, by a queue with those below it, and by several filters at once", async () => {
  const page = await open();
  await page.selectOption("[name=user]", "ada");
  await showsExactly(page, LINKS, ["300 huge"]);
  await shows(page, "#job-list .note", "too small in cpu");
  await page.selectOption("[name=user]", "");
  await page.selectOption("[name=queue]", "research");
  await showsExactly(page, LINKS, [`299 ${LONG_NAME}`, "2 survey"]);
  await page.selectOption("[name=state]", "unfinished");
  await showsExactly(page, LINKS, [`299 ${LONG_NAME}`]);
});

test("jobs are filtered by when they were submitted", async () => {
  const since = status(298).submitted;
  const page = await open(`?since=${since}`);
  await showsExactly(page, LINKS, ["300 huge", `299 ${LONG_NAME}`, "298 filler-298"]);
  assert.equal(await page.inputValue("[name=since]"), since);
  await page.selectOption("[name=since]", "Last hour");
  await shows(page, "#job-pager", "of 300");
  const recent = await open("?since=1ms");
  await shows(recent, "#job-list", "No job matches");
});

test("a bad filter or job in the address is named, and the rest of the page works", async () => {
  const page = await open("?since=teatime#job-9999");
  await shows(page, "#job-list .problem", '"teatime" is not a length of time');
  await shows(page, "#job .problem", "job 9999 does not exist");
  await showsExactly(page, "#health", ["live"]);
  await shows(page, "#node-list h3", "node-1");
});

// The tests below add jobs.

for (const [width, viewport] of WIDTHS) {
  test(`${width}: the focus stays while rows come and change places, and Tab goes on from there`, async () => {
    const mover = submit("mover");
    const newer = submit("newer");
    const page = await open("", viewport);
    await page.focus(`#job-list a[href="#job-${newer}"]`);
    await page.keyboard.press("Tab");
    assert.equal(await focusedText(page), `${mover} mover`);
    // A job that ends moves below the unfinished ones.
    neap(`cancel ${mover}`);
    const newest = submit("newest");
    await shows(page, `#job-list tbody:has(a[href="#job-${mover}"]) .state`, "cancelled");
    await shows(page, LINKS, `${newest} newest`);
    assert.equal(await focusedText(page), `${mover} mover`);
    await page.keyboard.press("Shift+Tab");
    assert.equal(await focusedText(page), `299 ${LONG_NAME}`);
    neap(`cancel ${newer} ${newest}`);
    waitFor(newer, newest);
  });
}

test("selected text stays while the list around it changes", async () => {
  const page = await open();
  await page.locator("#job-list tbody:has(a[href='#job-300']) .note td").selectText();
  const selected = await selectedText(page);
  assert.match(selected, /too small in cpu/);
  const id = neap("submit --name latecomer -- true");
  await shows(page, LINKS, `${id} latecomer`);
  assert.equal(await selectedText(page), selected);
});

test("a selected row is not pushed off the page until it is let go", async () => {
  const page = await open();
  const last = await page.locator(LINKS).last().textContent();
  await page.locator(LINKS).last().selectText();
  const id = neap("submit --name pusher -- true");
  await shows(page, "#job-pager", `of ${id}`);
  await shows(page, "#health", "except for the selected text");
  assert.equal(await selectedText(page), last);
  await page.evaluate(() => getSelection().removeAllRanges());
  await shows(page, LINKS, `${id} pusher`);
});

test("a row that is pushed off the page passes the focus on", async () => {
  const page = await open();
  await page.locator(LINKS).last().focus();
  const id = neap("submit --name pusher -- true");
  await shows(page, LINKS, `${id} pusher`);
  await eventually(async () => assert.equal(await focusedText(page), await page.locator(LINKS).last().textContent()));
});
