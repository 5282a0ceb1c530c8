// A real cluster, and its dashboard in headless Chromium. NEAP_PROGRAM names the binary.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, afterEach, before } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { chromium } from "playwright-core";

export const DESKTOP = { width: 1400, height: 900 };
export const PHONE = { width: 390, height: 844 };
export const WIDTHS = Object.entries({ desktop: DESKTOP, phone: PHONE });

const PATIENCE_MS = 30_000;
const POLL_MS = 100;

const folder = mkdtempSync(join(tmpdir(), "neap-dashboard-"));
const env = { PATH: process.env.PATH, NEAP_NATS_SERVER: process.env.NEAP_NATS_SERVER, NEAP_DIR: folder };
const problems = [];
let browser, address;

/** Runs neap with `words`, split at spaces, and then `more` as they are. */
export function neap(words, ...more) {
  const options = { env, encoding: "utf8", stdio: "pipe" };
  return execFileSync(process.env.NEAP_PROGRAM, [...words.split(" "), ...more], options).trim();
}

/** Waits for the jobs to end, whether or not they succeed. */
export function waitFor(...jobs) {
  spawnSync(process.env.NEAP_PROGRAM, ["wait", "--timeout", "60s", ...jobs], { env });
}

export const status = (job) => JSON.parse(neap(`status --json --all ${job}`));

/** The path of a credentials file for another user of the test's cluster. */
export function credentialsOf(user) {
  const own = readFileSync(join(folder, "run/local.creds"), "utf8");
  const path = join(folder, `${user}.creds`);
  writeFileSync(path, `name = "${user}"\n${own.replace(/^name = .*$/m, "")}`, { mode: 0o600 });
  return path;
}

/** Gives the tests of one file a cluster and a browser. Each test fails if its pages have thrown, or loaded from elsewhere. */
export function useCluster(options, prepare = () => {}) {
  before(async () => {
    address = JSON.parse(neap(`up --json --yield off ${options}`)).dashboard;
    browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium" });
    await prepare();
  });
  afterEach(async () => {
    for (const context of browser.contexts()) await context.close();
    assert.deepEqual(problems.splice(0), []);
  });
  after(async () => {
    await browser?.close();
    neap("down");
    rmSync(folder, { recursive: true });
  });
}

/** Opens the dashboard with this query and fragment, and waits until it has drawn. */
export async function open(rest = "", viewport = DESKTOP) {
  const page = await browser.newPage({ viewport, timezoneId: "UTC" });
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("console", (message) => {
    // The browser logs each refusal and outage, which the page expects. It asks for the icon again at each new address.
    const isExpected = /\/ui\/|icon\.svg/.test(message.location().url);
    if (message.type() === "error" && !isExpected) problems.push(message.text());
  });
  page.on("request", (request) => {
    if (!request.url().startsWith(address)) problems.push(request.url());
  });
  await page.goto(address + rest);
  await page.locator("#health .state").waitFor();
  return page;
}

export const shows = (page, selector, text) => page.locator(selector, { hasText: text }).first().waitFor();

/** Repeats `check` until it no longer throws, and returns what it returns. */
export async function eventually(check) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(POLL_MS);
    }
  }
}

/** Waits until the elements have exactly these texts. */
export function showsExactly(page, selector, texts) {
  return eventually(async () => assert.deepEqual(await page.locator(selector).allTextContents(), texts));
}

/** Whether the element is all on the screen, and below the header. */
export function isInView(page, selector) {
  return page.locator(selector).evaluate((element) => {
    const { top, bottom } = element.getBoundingClientRect();
    return top >= document.querySelector("header").getBoundingClientRect().bottom && bottom <= innerHeight;
  });
}

/** The texts that reach beyond their cell, their chart, their card or the screen. */
export function textsCutOff(page) {
  return page.evaluate(() => {
    const cutOff = [];
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
      const range = document.createRange();
      range.selectNode(texts.currentNode);
      const { left, right, width } = range.getBoundingClientRect();
      const box = texts.currentNode.parentElement.closest("td, figure, .card, body").getBoundingClientRect();
      const fits = left >= box.left - 1 && right <= Math.min(box.right, innerWidth) + 1;
      if (width > 0 && !fits) cutOff.push(texts.currentNode.data);
    }
    if (document.documentElement.scrollWidth > innerWidth) cutOff.push("the page scrolls sideways");
    return cutOff;
  });
}
