import { describe, expect, test } from "vitest";
import { keepSpellings } from "../../fleet/config/spelling.ts";

const name = "tpu-fleet:deployments.d.roles.r.env.X";
const unquoted = new Set([name, "tpu-fleet:deployments.d.roles.r.runId", "tpu-fleet:quota.a.env.X"]);
const config = (X, more = {}) => ({ deployments: { d: { roles: { r: { command: "train", env: { X }, ...more } } } } });

/** As it was typed, as 0.1.0 stored it from behind an alias, and as `pulumi config set` leaves it in the file. */
const spellings = [
  ["1.10", 1.1, 1.1],
  ["1.0", 1, 1],
  ["010", 8, 8],
  ["-010", -8, -8],
  ["089", 89, 89],
  ["0x1F", 31, 31],
  ["0b11", 3, 3],
  ["1_000", 1000, 1000],
  ["1e-4", 0.0001, 0.0001],
  ["3e-5", 0.00003, "3e-05"],
  ["1e10", 1e10, 1e10],
  ["1234567.50", 1234567.5, "1.2345675e+06"],
  ["0x7FFFFFFFFFFFFFFF", 2 ** 63, "9223372036854775807"],
  ["1234567890123456789012345", 1.2345678901234568e24, 1.2345678901234568e24],
  ["True", true, true],
  ["~", null, "null"],
  ["2026-01-02", "2026-01-02 00:00:00 +0000 UTC", "2026-01-02 00:00:00 +0000 UTC"],
  ["2026-01-02T03:04:05.10+02:00", "2026-01-02 03:04:05.1 +0200 +0200", "2026-01-02 03:04:05.1 +0200 +0200"],
];

describe.each(spellings)("%s", (typed, misread, rewritten) => {
  test("stays when Pulumi respells it in the file, unless that is then quoted", () => {
    const stored = { written: config(typed) };
    const notes = [expect.stringContaining(`stays "${typed}"`)];
    expect(keepSpellings(config(rewritten), stored, unquoted)).toEqual({ ...stored, notes });
    expect(keepSpellings(config(String(rewritten)), stored, new Set()).written).toEqual(config(String(rewritten)));
  });

  test("stays as 0.1.0 stored it, run after run, until it is quoted", () => {
    const lost = { written: config(misread), lostSpellings: true };
    const upgraded = keepSpellings(config(typed), lost, unquoted);
    expect(upgraded).toEqual({ ...lost, notes: [expect.stringContaining("Write the one that you mean in quotes")] });
    const resized = keepSpellings(config(typed, { count: 2 }), upgraded, unquoted);
    expect(resized.written).toEqual(config(misread, { count: 2 }));
    expect(keepSpellings(config(typed), resized, new Set())).toEqual({ written: config(typed), notes: [] });
  });
});

test.each([
  [1.1, "1.10"],
  ["1e-4", "1E-4"],
  ["1e-4", 0.001],
  ["123456789012345678", "123456789012345679"],
  ["~", null],
  ["2026-01-02", "2026-01-03 00:00:00 +0000 UTC"],
  [undefined, "null"],
])("a person's edit from %j to %j is made", (was, now) => {
  expect(keepSpellings(config(now), { written: config(was) }, unquoted).written).toEqual(config(now));
});

test("an empty value stays empty when Pulumi writes null for it", () => {
  expect(keepSpellings(config("null"), { written: config(null) }, unquoted).written).toEqual(config(null));
});

test("a new null, which may be an empty value that Pulumi has respelt, is pointed out", () => {
  expect(keepSpellings(config("null"), undefined, unquoted).notes).toEqual([expect.stringContaining("gets that word")]);
});

test("a runId, which names checkpoints, stays through an edit", () => {
  const { written } = keepSpellings(
    config("new", { runId: "010" }),
    { written: config("old", { runId: 8 }), lostSpellings: true },
    unquoted,
  );
  expect(written).toEqual(config("new", { runId: 8 }));
});

test("a stack of 0.1.0 that had no value misread takes a change of spelling from its second up on", () => {
  const upgraded = keepSpellings(config(3.1), { written: config(3.1), lostSpellings: true }, unquoted);
  expect(keepSpellings(config("3.10"), upgraded, unquoted).written).toEqual(config("3.10"));
});
