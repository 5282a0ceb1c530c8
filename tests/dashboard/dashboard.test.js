// The dashboard of a real cluster, in headless Chromium. NEAP_PROGRAM names the binary.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";

import { chromium } from "playwright-core";

const HOSTILE = '<img src=x onerror="window.pwned=1">';
const state = mkdtempSync(join(tmpdir(), "neap-dashboard-"));
const env = { PATH: process.env.PATH, NEAP_NATS_SERVER: process.env.NEAP_NATS_SERVER, NEAP_DIR: state };
const neap = (words, ...more) =>
  execFileSync(process.env.NEAP_PROGRAM, [...words.split(" "), ...more], { env, encoding: "utf8" }).trim();

let browser, page, address;
const problems = [];
const shows = (selector, text) => page.locator(selector, { hasText: text }).first().waitFor();

before(async () => {
  address = JSON.parse(neap("up --json --nodes 13 --cpu 2 --mem 1G --yield off")).dashboard;
  browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium" });
  page = await browser.newPage();
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
  page.on("request", (request) => request.url().startsWith(address) || problems.push(request.url()));
  await page.goto(address);
});

after(async () => {
  await browser?.close();
  neap("down");
  rmSync(state, { recursive: true });
});

test("a node's chart has every level, and follows a change of capacity", async () => {
  await page.fill("#find", "NODE-13");
  await shows("#nodes article:only-child", "node-13");
  const levels = await page
    .locator("#nodes .plot")
    .first()
    .locator("[points]")
    .evaluateAll((all) => all.map((it) => it.classList[1]));
  assert.deepEqual(levels.sort(), ["allocated", "capacity", "foreign", "harvested", "physical", "used"]);
  await page.locator('#nodes .line.capacity[points*=" "]').first().waitFor({ state: "attached" });
  neap("node set node-13 --cpu 1.5");
  await shows("#nodes figcaption", "of 1.5");
  const line = await page.locator("#nodes .line.capacity").first().getAttribute("points");
  assert.equal(new Set(line.split(" ").map((point) => point.split(",")[1])).size, 2);
});

test("nodes come a page at a time", async () => {
  await page.fill("#find", "");
  await shows("#page", "1 of 2");
  assert.equal(await page.locator("#nodes article").count(), 12);
  await page.click("#next");
  await shows("#nodes article:only-child", "node-9");
});

test("a job says why it waits, and a task's use stands against its size", async () => {
  neap("submit --cpu 64 -- true");
  await shows("#jobs tr", "too small in CPU");
  const id = neap("submit --mem 128M -- sh -c", "dd if=/dev/zero bs=50M count=1 | sleep 1000");
  await page.click(`#jobs a[href="#job-${id}"]`);
  await shows("#job td", /5\d(\.\d)?M of 128M/);
  assert.doesNotMatch(await page.content(), /dev\/zero/);
});

test("what users write stays text", async () => {
  const id = neap("submit --name", HOSTILE, "--", "true");
  neap("node drain node-1 --no-wait --why", HOSTILE);
  await page.click(`#jobs a[href="#job-${id}"]`);
  await Promise.all(["#jobs a", "#job h2", "#events li"].map((selector) => shows(selector, HOSTILE)));
  assert.equal(await page.locator("main img").count(), 0);
});

test("it is light or dark as the system is, and loads nothing from elsewhere", async () => {
  const background = async (colorScheme) => {
    await page.emulateMedia({ colorScheme });
    return page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  };
  assert.notEqual(await background("light"), await background("dark"));
  assert.deepEqual(problems, []);
});

test("it says so when the cluster has gone", async () => {
  neap("down");
  await shows("#health", "does not answer");
});
