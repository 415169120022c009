// `tpu-fleet report` on an event log, and its page in Chromium.
import { mkdirSync, mkdtempSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import type { Browser, Page } from "playwright-core";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import type { FleetEvent } from "../../fleet/events.ts";
import { packageRoot } from "../../host/package-root.ts";
import { ensureEngine } from "../../sandbox/engine.ts";
import { run } from "../sandbox/support.ts";
import { allowRouteProbes } from "../support/offline/attempts.ts";
import { needs } from "../support/programs.ts";
import { launchBrowser } from "./browser.ts";
import { multiplied, simulatedEvents } from "./simulated.ts";

const dir = mkdtempSync(join(tmpdir(), "fleet-report-"));
writeFileSync(join(dir, "Pulumi.yaml"), "name: lab\nruntime: nodejs");
afterAll(() => rmSync(dir, { recursive: true }));

const engine = await ensureEngine();
const report = (...args: string[]) =>
  run("env", ["-C", dir, "node", join(packageRoot, "bin/tpu-fleet.js"), "report", ...args], {
    PATH: `${dirname(engine)}:${process.env.PATH}`,
    PULUMI_SKIP_UPDATE_CHECK: "true",
    PULUMI_BACKEND_URL: `file://${dir}`,
  });

test("with no event log, it says where it looked", async () => {
  const stderr = expect.stringMatching(/^error: There is no event log in \S+\/lab\/never\. tpu-fleet watch/);
  expect(await report("--stack", "never")).toMatchObject({ code: 1, stderr });
});

describe.runIf(needs("chromium"))("in Chromium", () => {
  let browser: Browser;
  let events: FleetEvent[];
  beforeAll(async () => {
    events = await simulatedEvents({ pods: 1, vms: 1, hours: 24 });
    // Chromium finds out whether IPv6 works. `open` checks what the page itself asks for.
    allowRouteProbes();
    browser = await launchBrowser();
  });
  afterAll(() => browser?.close());

  async function open(stack: string, log: FleetEvent[]) {
    const home = join(dir, ".tpu-fleet/lab", stack);
    mkdirSync(home, { recursive: true });
    writeFileSync(join(home, "events.jsonl"), `${log.map((event) => JSON.stringify(event)).join("\n")}\n{"cut sho`);
    const { code, stdout, stderr } = await report("--stack", stack, "-o", `${stack}.html`);
    expect(code, stderr).toBe(0);
    const file = stdout.trim();
    // Without the page's own policy, so that the escaping stands alone.
    const page = await browser.newPage({ bypassCSP: true });
    const requests: string[] = [];
    page.on("request", (request) => requests.push(request.url()));
    await page.goto(`file://${file}`, { timeout: 0 });
    expect(requests).toEqual([`file://${file}`]);
    return { page, bytes: statSync(file).size };
  }

  /** At a desk and on a phone: nothing sticks out, no time labels collide, and the bars lie under their axis. */
  async function expectTidy(page: Page) {
    for (const width of [1200, 390]) {
      await page.setViewportSize({ width, height: 800 });
      expect(await page.evaluate("document.documentElement.scrollWidth")).toBeLessThanOrEqual(width);
      const boxesOf = (selector: string) =>
        page
          .locator(selector)
          .evaluateAll((all) => all.slice(0, 20).map((each) => each.getBoundingClientRect().toJSON()));
      const labels = await boxesOf("#timeline .axis span:visible");
      expect(labels.length).toBeGreaterThan(1);
      expect(labels.filter(({ left }, i) => left < labels[i - 1]?.right)).toEqual([]);
      const [axis] = await boxesOf("#timeline .axis");
      for (const { left, right, height } of await boxesOf("#timeline svg, #chips svg")) {
        expect([left, right]).toEqual([axis.left, axis.right]);
        expect(height).toBeGreaterThan(8);
      }
    }
  }

  test("5 hosts have a row for each slice, with a colour for each phase", async () => {
    const { page } = await open("small", events);
    await expectTidy(page);
    expect(await page.locator("h1 + p").innerText()).toMatch(/^2 slices, 5 hosts, from/);
    expect(await page.locator(".lanes .lane > :first-child").allInnerTexts()).toEqual(["pod-1", "vm-1"]);
    const drawn = await page
      .locator(".lanes path")
      .evaluateAll((paths) => paths.map((path) => [path.getAttribute("class"), getComputedStyle(path).stroke]));
    const colours = Object.fromEntries(drawn);
    expect(Object.keys(colours)).toEqual(expect.arrayContaining(["working", "repairing"]));
    expect(new Set(Object.values(colours)).size).toBe(Object.keys(colours).length);
  });

  test("1,000 hosts fit a small file and a few screens, and the last slice can be reached", async () => {
    const vms = events.filter(({ slice }) => slice !== "pod-1");
    const { page, bytes } = await open("large", multiplied(vms, 1000));
    expect(bytes).toBeLessThan(1e6);
    expect(await page.locator("h1 + p").innerText()).toMatch(/^1,000 slices, 1,000 hosts, from/);
    expect((await page.locator("#incidents").boundingBox()).y).toBeLessThan(2000);
    expect(await page.locator("#unused td:first-child").count()).toBe(10);
    await expectTidy(page);
    const last = page.locator(".lanes .lane").last();
    await last.scrollIntoViewIfNeeded();
    expect(await last.innerText()).toMatch(/^lab1000-vm-1\b/);
    expect((await last.boundingBox()).y).toBeLessThan(800);
  });

  test("markup in a job's output, or in any other field, stays text", async () => {
    const markup = `</pre></title>"'><script>document.title="run"</script><img src=x.png>&amp;`;
    const named = { version: 1, at: events.at(-1).at, slice: markup, zone: markup, message: markup } as const;
    const { page } = await open("markup", [
      ...events,
      { ...named, kind: "phase", phase: "working", chips: 4 },
      { ...named, kind: "recovered", cause: markup, downMs: 1 },
      { ...named, kind: "crashed", incident: true, log: `\x1b[31m${markup}\x1b[0m\n${"wide".repeat(500)}` },
    ]);
    expect(await page.locator("script, img").count()).toBe(0);
    expect(await page.title()).toBe("lab/markup: tpu-fleet report");
    await page.locator("summary").first().click();
    expect((await page.locator("pre").first().innerText()).split("\n")[0]).toBe(markup);
    await expectTidy(page);
  });
});
