// What surrounds a Pulumi run: its folder, its config, the watchdog's lease, and the mending of its state.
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
import { FolderStore } from "../../cloud/storage/folder.ts";
import { systemClock } from "../../control/clock.ts";
import { Journal } from "../../control/journal.ts";
import { mendState } from "../../stack/mend.ts";
import { thisMachine } from "../../stack/processes.ts";
import { withProviderSettings } from "../../stack/repair-config.ts";
import { endOrphanedRuns, makeRunFolder } from "../../stack/run-folder.ts";
import { readWatcher, takeLease } from "../../stack/watcher.ts";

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

test("a run and a lease outlast a step of the clock, and not their process", async () => {
  const store = new FolderStore(join(dir, "store"));
  const folder = makeRunFolder(dir, {});
  utimesSync(folder, 0, 0);
  const stale = join(dir, "runs", `tpu-fleet-run.${process.pid}.anotherbirth.x`);
  mkdirSync(stale);
  const holder = { id: "old", hostname: "here", machine: thisMachine(), pid: process.ppid, birth: "anotherbirth" };
  await store.put("lease.json", JSON.stringify({ version: 1, holder }));
  const lease = await takeLease(store, dir);
  expect([await readWatcher(store), await takeLease(store, dir)]).toEqual([lease.holder, undefined]);
  await lease.release();

  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + 86_400_000 });
  endOrphanedRuns(dir);
  expect([existsSync(folder), existsSync(stale), await readWatcher(store)]).toEqual([true, false, undefined]);
});

test("events that the store refuses are written once it takes them", async () => {
  const journal = new Journal(new FolderStore(join(dir, "store")), systemClock);
  const event = (message: string) => ({ version: 1, at: 1, kind: "repair", message }) as const;
  symlinkSync("/dev/full", join(dir, "store"));
  await journal.append([event("first")]);
  expect(journal.trouble).toContain("ENOTDIR");
  rmSync(join(dir, "store"));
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
