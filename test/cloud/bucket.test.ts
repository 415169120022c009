// Writes to a Cloud Storage that fails now and then, as the real one does.
import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Google } from "../../cloud/google.ts";
import { Bucket } from "../../cloud/storage/bucket.ts";
import { systemClock } from "../../control/clock.ts";
import type { Settings } from "../../sandbox/protocol.ts";
import { Backend } from "../../stack/backend.ts";
import { useCalmSandbox } from "../sandbox/support.ts";

const world = useCalmSandbox();
let bucket: Bucket;
beforeEach(() => {
  for (const [name, value] of Object.entries(world.sandbox.env)) vi.stubEnv(name, value);
  bucket = new Bucket(new Google("p"), "gs://lab/folder");
});
afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

const meet = (...storageFaults: Settings["storageFaults"]) => world.sandbox.configure({ storageFaults });
const counted = async (kind: string) => (await world.sandbox.requestCounts())[kind] ?? 0;
const hurry = (meanwhile = async () => {}) => vi.spyOn(systemClock, "sleep").mockImplementation(meanwhile);
/** An object takes one write a second. */
const nextSecond = () => sleep(1050);

test.each([408, 429, 500, 503, "reset", "lost"] as const)("a write and a delete outlast one %s", async (fault) => {
  hurry();
  const name = `ü "${fault}"`;
  await meet(fault);
  const stamp = await bucket.putIfUnchanged(name, '{"a":\r\n--"ü"}', undefined);
  expect(await bucket.get(name)).toMatchObject({ text: '{"a":\r\n--"ü"}', stamp: stamp ?? "a stamp" });
  await meet(fault);
  await bucket.remove(name);
  expect(await bucket.has(name)).toBe(false);
});

test("so does a plain write whose answer is lost", async () => {
  await meet("lost");
  await bucket.put("plain", "text");
  expect(await bucket.get("plain")).toMatchObject({ text: "text" });
});

test.each(["reset", "lost"] as const)("after a %s, another's write of the same text is not ours", async (fault) => {
  hurry(async () => {
    vi.restoreAllMocks();
    await bucket.put(`raced-${fault}`, "same");
  });
  await meet(fault);
  expect(await bucket.putIfUnchanged(`raced-${fault}`, "same", undefined)).toBeUndefined();
});

test("a refusal is final, and an outage is given up on", async () => {
  hurry();
  await meet(403);
  await expect(bucket.put("refused", "")).rejects.toMatchObject({ status: 403 });
  await meet(...Array(20).fill(503));
  await expect(bucket.put("refused", "")).rejects.toMatchObject({ status: 503 });
  expect(await bucket.has("refused")).toBe(false);
});

test("a large file goes on from where it was cut off, however often", async () => {
  hurry();
  const [file, content] = [join(world.scratch, "large"), randomBytes((17 << 20) + 5)];
  writeFileSync(file, content);
  const faults = [503, "none", "reset", 408, "lost", "none", 500, "lost", "none", "reset", "lost", "none"] as const;
  await meet(...faults);
  const before = await counted("objects.insert");
  await bucket.upload("large", file);
  expect((await buffer(await bucket.open("large"))).equals(content)).toBe(true);
  expect((await counted("objects.insert")) - before).toBe(faults.length);

  await meet("none", ...Array(20).fill("reset"));
  await expect(bucket.upload("cut", file)).rejects.toThrow(/^Google did not answer PUT (?!.*upload_id)/);
  expect(await bucket.has("cut")).toBe(false);
});

test.each(["json", "json.gz"])("the stamp of a state in %s follows it, and a plain one takes no list", async (kind) => {
  vi.stubEnv("PULUMI_BACKEND_URL", `gs://lab/folder`);
  const [backend, state] = [await Backend.open(kind, "prod"), `.pulumi/stacks/${kind}/prod.${kind}`];
  await bucket.put(state, "1");
  const [lists, first] = [await counted("objects.list"), await backend.stamp()];
  expect(await backend.stamp()).toBe(first);
  await nextSecond();
  await bucket.put(state, "2");
  expect(await backend.stamp()).not.toBe(first);
  expect((await counted("objects.list")) > lists).toBe(kind !== "json");
});
