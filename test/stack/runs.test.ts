// What surrounds a Pulumi run: its folder, its config, the watchdog's claim, and the mending of its state.
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  rmSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { parse } from "yaml";
import { claimWatch, watcherOf } from "../../cli/shared/claim.ts";
import { Journal } from "../../control/journal.ts";
import { mendState } from "../../stack/mend.ts";
import { homeOf } from "../../stack/project.ts";
import { withProviderSettings } from "../../stack/repair-config.ts";
import { endOrphanedRuns, makeRunFolder } from "../../stack/run-folder.ts";

let dir: string;
beforeEach(() => {
  dir = mkdtempSync(join(tmpdir(), "runs-"));
  vi.stubEnv("TPU_FLEET_HOME", dir);
});
afterEach(() => {
  vi.useRealTimers();
  vi.unstubAllEnvs();
  rmSync(dir, { recursive: true });
});

test("a run and a claim outlast a step of the clock, and not their process", () => {
  const home = homeOf("p", "s");
  const folder = makeRunFolder(dir, {});
  utimesSync(folder, 0, 0);
  const stale = join(dir, "runs", `tpu-fleet-run.${process.pid}.anotherbirth.x`);
  mkdirSync(stale);
  writeFileSync(home.prepare(`watchers/1.${process.ppid}.anotherbirth`), "");
  expect(claimWatch(home)).toBeDefined();

  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + 86_400_000 });
  endOrphanedRuns(dir);
  expect([existsSync(folder), existsSync(stale), watcherOf(home)]).toEqual([true, false, process.pid]);
});

test("events that a full disk refuses are written once there is room", async () => {
  const journal = new Journal(homeOf("p", "s"));
  const log = homeOf("p", "s").prepare("events.jsonl");
  const event = (message: string) => ({ version: 1, at: 1, kind: "repair", message }) as const;
  symlinkSync("/dev/full", log);
  await journal.append([event("first")]);
  expect(journal.trouble).toContain("ENOSPC");
  rmSync(log);
  await journal.append([event("second")]);
  expect([journal.trouble, await journal.readEvents()]).toEqual([undefined, [event("first"), event("second")]]);
});

test("a repair has the provider's last settings, this machine's login, and no secret in plain text", () => {
  const file = "encryptionsalt: x\nconfig:\n  gcp:zone: old\n  gcp:credentials: {secure: v1}\n  mine:key: 1.10\n";
  const stored = {
    project: "p",
    defaultLabels: { a: "b" },
    accessToken: "t",
    region: { plaintext: '"r"' },
    version: "1",
  };
  const text = withProviderSettings(file, stored);
  const config = { "gcp:project": "p", "gcp:defaultLabels": '{"a":"b"}', "gcp:credentials": { secure: "v1" } };
  expect(parse(text)).toEqual({ encryptionsalt: "x", config: { ...config, "mine:key": 1.1 } });
  expect(text).toContain("1.10");
});

test.each([
  ["no run", undefined, false, true],
  ["a run that holds the lock", "someone", false, false],
  ["a run that has just ended", undefined, true, false],
])("mending the state beside %s", async (_, holder, writes, mends) => {
  const state = join(dir, "state.json");
  const script = `#!/bin/sh\nif [ "$2" = export ]; then cat "${state}"; else cat > "${state}"; fi\n`;
  writeFileSync(join(dir, "pulumi"), script, { mode: 0o755 });
  vi.stubEnv("PATH", `${dir}:${process.env.PATH}`);
  const [cutShort, finished] = [{ resources: [], pending_operations: [{}] }, { resources: [{ type: "t", urn: "u" }] }];
  writeFileSync(state, JSON.stringify({ deployment: cutShort }));
  const lockHolder = async () => {
    if (writes) writeFileSync(state, JSON.stringify({ deployment: finished }));
    return holder;
  };
  expect(await mendState("s", { lockHolder })).toBe(mends);
  const expected = mends ? { resources: [] } : writes ? finished : cutShort;
  expect(JSON.parse(readFileSync(state, "utf8")).deployment).toEqual(expected);
});
