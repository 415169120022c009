import { mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { folderNamer, renameFolders } from "../../cli/fetch/folder-names.ts";
import { pointsOf } from "../../fleet/matrix.ts";

function namesOf(grid) {
  const points = Object.fromEntries([...pointsOf([grid])].map(([number, point]) => [`lab/sweep/${number}`, point]));
  const nameOf = folderNamer(points);
  return new Map(Object.keys(points).map((replica) => [replica, nameOf(replica)]));
}

test("every point gets a folder of its own, inside the one that was asked for, whatever its values", () => {
  const long = "x".repeat(300);
  const names = [...namesOf({ A: ["a/b", "a_b", "../..", "Adam", "adam", `${long}1`, `${long}2`, ""] }).values()];
  expect(new Set(names.map((name) => name.toLowerCase())).size).toBe(8);
  for (const name of names) expect(name).toMatch(/^lab\.sweep\.A=[\w.]{0,140}$/);
});

test("a point's folder follows its name when the sweep grows, and a person's own folders stay", async () => {
  const dir = mkdtempSync(join(tmpdir(), "fetched-"));
  onTestFinished(() => rmSync(dir, { recursive: true }));
  const before = [...namesOf({ LR: ["0.1"], SEED: ["1", "2"] })];
  for (const [replica, name] of [before[0], [before[1][0], "best"]]) {
    mkdirSync(join(dir, name));
    writeFileSync(join(dir, name, "tpu-fleet-run.json"), JSON.stringify({ replica }));
  }
  expect(readdirSync(dir)).toEqual(["best", "lab.sweep.SEED=1"]);
  await renameFolders(dir, namesOf({ LR: ["0.1", "0.2"], SEED: ["1", "2"] }));
  expect(readdirSync(dir)).toEqual(["best", "lab.sweep.LR=0.1,SEED=1"]);
});
