// The nodes' cards and charts, and the events about them.

import assert from "node:assert/strict";
import { test } from "node:test";

import { WIDTHS, eventually, neap, open, shows, showsExactly, textsCutOff, useCluster } from "./harness.js";

const NAMES = "#node-list h3";
const CPU_CHART = "#node-list figure:has-text('CPUs')";
const MEMORY_CHART = "#node-list figure:has-text('Memory')";

useCluster("--nodes 13 --cpu 2 --mem 1G", () => {
  neap("node set node-2 --resource gpu=4 --label rack=1");
  neap("node set node-3 --label rack=12");
});

/** How high a chart's line is at present, as a part of the chart's height. */
async function heightOf(page, chart, level) {
  const points = await page.locator(`${chart} .line.${level}`).getAttribute("points");
  return 1 - Number(points.split(",").at(-1)) / 100;
}

test("nodes come a page at a time", async () => {
  const page = await open();
  await shows(page, "#node-pager", "1–12 of 13");
  assert.equal(await page.locator(NAMES).count(), 12);
  await page.click('#node-pager [aria-label="Next page"]');
  await showsExactly(page, NAMES, ["node-9"]);
  await page.fill("[name=node]", "NODE-13");
  await showsExactly(page, NAMES, ["node-13"]);
});

for (const [width, viewport] of WIDTHS) {
  test(`${width}: a chart's scale fits what is lent, and has axes`, async () => {
    const id = neap("submit --node node-4 --mem 256M -- sleep 1000");
    const page = await open("?node=node-4", viewport);
    await showsExactly(page, `${MEMORY_CHART} .y-axis span`, ["0", "256M", "512M", "768M", "1G"]);
    await showsExactly(page, `${CPU_CHART} .y-axis span`, ["0", "0.5", "1", "1.5", "2"]);
    assert.match(await page.textContent(`${MEMORY_CHART} .x-axis`), /^(\d\d:\d\d:\d\d){3}$/);
    assert.equal(await heightOf(page, MEMORY_CHART, "capacity"), 1);
    await eventually(async () => assert.equal(await heightOf(page, MEMORY_CHART, "allocated"), 0.25));
    assert.deepEqual(await textsCutOff(page), []);
    neap(`cancel ${id}`);
  });

  test(`${width}: GPUs show on the node, the cluster, the queue and the job`, async () => {
    const id = neap("submit --resource gpu=3 -- sleep 1000");
    const page = await open(`?node=gpu#job-${id}`, viewport);
    await showsExactly(page, NAMES, ["node-2"]);
    await shows(page, "#node-list", "3 of 4 gpu allocated");
    await shows(page, "#totals", "3 of 4 gpu allocated");
    await shows(page, "#queue-list", "3 gpu of a share of");
    await shows(page, "#job .facts", "3 gpu");
    await shows(page, "#job td[data-label=Size]", "3 gpu");
    assert.deepEqual(await textsCutOff(page), []);
    neap(`cancel ${id}`);
  });

  test(`${width}: a node shows its labels, and each leads to the nodes that have it`, async () => {
    const page = await open("?node=rack", viewport);
    await showsExactly(page, "#node-list .labels li", ["rack=1", "rack=12"]);
    await page.click('#node-list .labels >> text="rack=1"');
    await showsExactly(page, NAMES, ["node-2"]);
    assert.equal(await page.inputValue("[name=node]"), "rack=1");
  });
}

test("on the scale of the whole machine, a chart has every level", async () => {
  const page = await open("?node=node-4");
  await page.selectOption("[name=scale]", "Whole machine");
  await eventually(async () => assert.ok((await heightOf(page, MEMORY_CHART, "capacity")) < 1));
  const shapes = page.locator(`${MEMORY_CHART} [points]`);
  const levels = await shapes.evaluateAll((all) => all.map((shape) => shape.classList[1]));
  assert.deepEqual(levels.sort(), ["allocated", "capacity", "foreign", "harvested", "physical", "used"]);
});

test("a change of capacity is marked on its chart, and is found among the events after many tasks", async () => {
  const before = await open("?node=node-13");
  await before.locator(`${CPU_CHART} .line.capacity[points*=" "]`).waitFor({ state: "attached" });
  neap("node set node-13 --cpu 1.5 --why maintenance");
  neap("node set node-13 --label rack=2");
  neap("run --node node-1 --array 1-250 --cpu 0.1 --mem 16M -- true");

  for (const [, viewport] of WIDTHS) {
    const page = await open("?node=node-13", viewport);
    const change = "node-13, settings changed: from 2 CPUs, 1G to 1.5 CPUs, 1G";
    await shows(page, "#node-list .latest-change", change);
    assert.ok((await page.getAttribute(`${CPU_CHART} .mark`, "title")).endsWith(change));
    assert.equal(await page.locator("#node-list .mark").count(), 1, "neither the memory nor the label has a mark");
    assert.equal(await page.locator(`#totals .mark[title$="${change}"]`).count(), 1);
    assert.equal(await heightOf(page, CPU_CHART, "capacity"), 0.75);

    await shows(page, "#event-list", "These are the latest 50");
    assert.doesNotMatch(await page.textContent("#event-list"), /maintenance/);
    await page.selectOption("[name=events]", "Capacity");
    await shows(page, "#event-list li", /node changed +node-13 · capacity 1.5 CPUs, 1G · by \S+ · maintenance/);
    assert.doesNotMatch(await page.textContent("#event-list"), /task/);
    await page.fill("[name=about]", "node-3");
    await eventually(async () => assert.doesNotMatch(await page.textContent("#event-list"), /node-13/));
    await shows(page, "#event-list li", "node-3");
  }
});

test("it is light or dark as the system is", async () => {
  const page = await open();
  const background = async (colorScheme) => {
    await page.emulateMedia({ colorScheme });
    return page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  };
  assert.notEqual(await background("light"), await background("dark"));
});
