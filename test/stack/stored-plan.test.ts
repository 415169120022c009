// The plan in a Store that others can read, damage or set back.
import { createCipheriv, randomBytes } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { afterEach, beforeEach, expect, test } from "vitest";
import { FolderStore } from "../../cloud/storage/folder.ts";
import { systemClock } from "../../control/clock.ts";
import { markGoing, planFile, plannedZones, readPlan, updatePlan, writePlan } from "../../control/stored-plan.ts";
import { ledgerVersion, newLedger, openLedger, storeLedger } from "../../fleet/ledger.ts";
import { desiredOf } from "../simulation/model/world.ts";

const zone = "europe-west4-a";
const config = { quota: { a: { acceleratorType: "v3-8", zone } }, secrets: { TOKEN: "hunter2-hunter2" } };
const fresh = (id: string) => newLedger(id, "test", "ours", desiredOf(config));
const placed = { placements: { "d/r/0": { hosts: ["a-1"], attempt: 1, port: 0, ports: 1 } }, generation: 7 };
let [store, ports, copy, latest, older] = [];
const text = async () => (await store.get(planFile({ id: "ours" }))).text;

beforeEach(async () => {
  store = new FolderStore(mkdtempSync(join(tmpdir(), "plan-")));
  ports = { store, clock: systemClock };
  const first = await writePlan(store, fresh("ours"));
  older = await text();
  const second = await writePlan(store, first);
  copy = openLedger(storeLedger(second));
  latest = await writePlan(store, { ...second, ...placed });
});
afterEach(() => rmSync(store.location, { recursive: true }));

test("the state's copy opens the latest plan, and without the key only its zones can be read", async () => {
  expect(await readPlan(store, copy)).toEqual(latest);
  const { sealed, ...clear } = JSON.parse(await text());
  expect(clear).toEqual({ zones: [zone], computeZones: [] });
  expect(Buffer.from(sealed, "base64").includes("hunter2")).toBe(false);
  expect(await readPlan(store, { ...copy, key: "00".repeat(32) })).toMatchObject({ isRebuilt: true, placements: {} });
});

const spoilt = {
  lost: () => store.remove(planFile(copy)),
  "set back": () => store.put(planFile(copy), older),
  "cut short": async () => store.put(planFile(copy), (await text()).slice(0, 100)),
  "changed by one bit": async () => {
    const file = JSON.parse(await text());
    const bytes = Buffer.from(file.sealed, "base64");
    bytes[40] ^= 1;
    await store.put(planFile(copy), JSON.stringify({ ...file, sealed: bytes.toString("base64") }));
  },
  "another fleet's": async () => {
    const other = await writePlan(store, { ...fresh("other"), serial: 99 });
    await store.put(planFile(copy), (await store.get(planFile(other))).text);
  },
};
test.each(Object.keys(spoilt))("a plan that is %s is rebuilt from the copy, and stays marked so", async (how) => {
  await spoilt[how]();
  expect(await readPlan(store, copy)).toMatchObject({ id: "ours", isRebuilt: true, serial: copy.serial });
  await updatePlan(ports, copy, (plan) => ({ ...plan, generation: 8 }));
  expect(await readPlan(store, copy)).toMatchObject({ isRebuilt: true, generation: 8 });
});

test("a newer release's plan is refused, and is not written over", async () => {
  const iv = randomBytes(12);
  const sealer = createCipheriv("aes-256-gcm", Buffer.from(copy.key, "hex"), iv);
  const packed = gzipSync(JSON.stringify({ version: ledgerVersion + 1 }));
  const sealed = Buffer.concat([iv, sealer.update(packed), sealer.final(), sealer.getAuthTag()]).toString("base64");
  const newer = JSON.stringify({ zones: [], computeZones: [], sealed });
  await store.put(planFile(copy), newer);
  await expect(markGoing(ports, copy)).rejects.toThrow("written by a newer tpu-fleet");
  expect(await text()).toBe(newer);
});

test("a person's change to a plan that was set back unseen is not undone by one who knew a later plan", async () => {
  await store.put(planFile(copy), older);
  await updatePlan(ports, { ...copy, serial: 1 }, (plan) => ({ ...plan, generation: 99 }));
  const read = await readPlan(store, latest);
  expect([read.generation, read.isRebuilt]).toEqual([99, undefined]);
});

test("a plan whose key was lost with the state is left aside, and still says where to look for nodes", async () => {
  const before = await text();
  expect((await updatePlan(ports, fresh("next"), (plan) => plan)).isRebuilt).toBeUndefined();
  expect(await text()).toBe(before);
  expect(await plannedZones(store)).toMatchObject([{ zones: [zone] }, { zones: [zone] }]);
});

test("marking a fleet as going shuts out whoever has an older plan, and can be repeated", async () => {
  const going = await markGoing(ports, copy);
  expect([going.isGoing, going.placements, going.generations]).toEqual([true, {}, { "a-1": 8 }]);
  expect(await writePlan(store, latest)).toBeUndefined();
  expect(await markGoing(ports, copy)).toEqual(going);
});
