import { expect, test } from "vitest";
import { buildReport } from "../../cli/report/model.ts";
import { renderPage } from "../../cli/report/page.ts";
import type { FleetEvent, Phase } from "../../fleet/events.ts";

const minute = 60_000;
const at = (minutes: number, kind: string, fields = {}): FleetEvent => ({
  ...{ version: 1, at: minutes * minute, kind, message: kind },
  ...fields,
});
/** Sixty chips, so that a minute is a chip-hour. */
const phase = (minutes: number, phase: Phase, slice = "vm-1") =>
  at(minutes, "phase", {
    ...{ slice, phase, zone: "z", hosts: 1 },
    chips: phase === "working" || phase === "idle" ? 60 : 0,
    usefulChips: phase === "working" ? 60 : 0,
  });
const runsOf = (cells: readonly unknown[]) => cells.filter((cell, i) => i === 0 || cell !== cells[i - 1]);

test("chip-hours, losses and the timeline follow a slice's phases", () => {
  const report = buildReport([
    at(0, "started"),
    phase(0, "working"),
    at(10, "preempted", { slice: "vm-1", zone: "z" }),
    phase(10, "repairing"),
    phase(12, "waiting"),
    phase(20, "idle"),
    phase(25, "released"),
    at(30, "stopped"),
  ]);
  expect(report).toMatchObject({ hosts: 1, held: 15, useful: 10, unwatchedMs: 0, beginsMidWatch: false });
  expect(report.zones).toEqual([{ zone: "z", held: 15, useful: 10, heldMs: 15 * minute, preempted: 1, vanished: 0 }]);
  expect(runsOf(report.rows[0].cells)).toEqual(["working", "repairing", "waiting", "idle", undefined]);
});

test.each([
  ["was stopped", [at(5, "stopped"), at(10, "started"), phase(10, "working"), at(15, "alive")], 5],
  ["was killed", [at(5, "alive"), at(10, "started"), phase(10, "working"), at(15, "alive")], 5],
  ["slept", [at(5, "alive"), at(65, "alive"), at(70, "alive")], 60],
])("the time for which the watchdog %s is unknown, and is not counted", (_, later, minutes) => {
  const report = buildReport([at(0, "started"), phase(0, "working"), ...later]);
  expect(report).toMatchObject({ held: 10, useful: 10, unwatchedMs: minutes * minute });
  expect(runsOf(report.rows[0].cells)).toEqual(["working", "unknown", "working"]);
});

test("a clock that is set back counts no time twice", () => {
  const events = [at(0, "started"), phase(0, "working"), at(10, "alive"), phase(4, "idle"), at(12, "stopped")];
  expect(buildReport(events)).toMatchObject({ held: 12, useful: 10 });
});

test("a repair too brief for its column is marked, and the share is not rounded up to hide a loss", () => {
  const blip = [phase(5, "idle"), phase(5.001, "repairing"), phase(5.002, "working")];
  const report = buildReport([at(0, "started"), phase(0, "working"), ...blip, at(10, "stopped")]);
  expect(runsOf(report.rows[0].cells)).toEqual(["working"]);
  expect(report.rows[0].marks.filter(Boolean)).toEqual(["repairing"]);
  expect(renderPage("", report)).toContain("<b>99.9%</b>");
});

test("times to recover are given by cause", () => {
  const times = [10, 1, 9, 2, 8, 3, 7, 4, 6, 5].map((downMs) => at(1, "recovered", { downMs, cause: "crashed" }));
  expect(buildReport([at(0, "recovered", { downMs: 99, cause: "preempted" }), ...times]).recoveries).toEqual([
    { cause: "crashed", count: 10, medianMs: 5, p90Ms: 9, longestMs: 10 },
    { cause: "preempted", count: 1, medianMs: 99, p90Ms: 99, longestMs: 99 },
  ]);
});

test("a log of one event makes a page, which says if its start is missing", () => {
  const [whole, cut] = [at(0, "started"), phase(0, "working")].map((event) => renderPage("", buildReport([event])));
  expect(whole + cut).not.toMatch(/NaN|undefined|Infinity/);
  expect([whole, cut].map((page) => page.includes("Older events have been dropped"))).toEqual([false, true]);
});
