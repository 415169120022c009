// Older and newer releases that share a store.
import { mkdtempSync, rmSync, utimesSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test } from "vitest";
import { watchdogNotices } from "../../cli/shared/watcher.ts";
import { FolderStore } from "../../cloud/storage/folder.ts";
import { systemClock } from "../../control/clock.ts";
import { readDeployment, saveDeployment } from "../../control/deployment.ts";
import { Journal } from "../../control/journal.ts";
import { newHistory } from "../../fleet/history.ts";
import { readWatcher, takeLease } from "../../stack/watcher.ts";

let store: FolderStore;
beforeEach(() => {
  store = new FolderStore(mkdtempSync(join(tmpdir(), "formats-")));
});
afterEach(() => rmSync(store.location, { recursive: true }));

const newer = '{"version":99}';
const oldHolder = { id: "old", hostname: "lab", machine: "lab", pid: 1, birth: "" };
const deployment = { id: "d", vm: "dog", zone: "z", usdAMonth: 1 };
const put = (name: string, value: object) => store.put(name, JSON.stringify({ version: 1, ...value }));
const textOf = async (name: string) => (await store.get(name)).text;
const take = () => takeLease(store, store.location);
const advice = async () => (await watchdogNotices(store, await readWatcher(store))).map(({ next }) => next).join();

test("a newer lease is held until it expires", async () => {
  await store.put("lease.json", newer);
  expect([await take(), await textOf("lease.json"), await advice()]).toEqual([undefined, newer, ""]);
  utimesSync(join(store.location, "lease.json"), 0, 0);
  await (await take()).release();
});

test("a newer history is neither read nor written over, and a damaged one is both", async () => {
  const journal = new Journal(store, systemClock);
  await store.put("history.json", '{"version":1');
  expect(await journal.loadHistory()).toEqual(newHistory(""));
  await journal.saveHistory(newHistory("a"));
  expect(await journal.loadHistory()).toEqual(newHistory("a"));

  await store.put("history.json", newer);
  await journal.saveHistory(newHistory("b"));
  expect([await textOf("history.json"), journal.trouble]).toEqual([newer, expect.stringContaining("Upgrade")]);
  await expect(journal.loadHistory()).rejects.toThrow("Upgrade");
});

test("nor is a newer deployment", async () => {
  await store.put("deployment.json", newer);
  await expect(readDeployment(store)).rejects.toThrow("Upgrade");
  await expect(saveDeployment(store, deployment)).rejects.toThrow("Upgrade");
  expect(await textOf("deployment.json")).toBe(newer);
});

test("a watchdog of 0.2.0 is asked once to let go, and keeps the lease until it has", async () => {
  await put("lease.json", { holder: oldHolder });
  expect([await advice(), await take()]).toEqual([expect.stringContaining("restart"), undefined]);
  const { text, stamp } = await store.get("lease.json");
  expect(JSON.parse(text)).toMatchObject({ holder: oldHolder, isWanted: true });
  expect([await take(), await store.stampOf("lease.json")]).toEqual([undefined, stamp]);

  await put("lease.json", { isWanted: true });
  const lease = await take();
  expect([await readWatcher(store), await advice()]).toEqual([lease.holder, ""]);
  await lease.release();
});

test("one that 0.2.0 deployed must be deployed again, whether or not it still runs", async () => {
  await put("deployment.json", deployment);
  const again = "deploy it again with tpu-fleet watch --deploy --confirm";
  expect(await advice()).toBe(again);
  await put("lease.json", { holder: { ...oldHolder, deployment: "d" } });
  expect(await advice()).toBe(again);
});
