// Chips that bill while their replica does not run.
import { readFileSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { range } from "../../fleet/collections.ts";
import { troubleKinds } from "../../watchdog/trouble-kinds.ts";
import { Dice } from "../simulation/model/dice.ts";
import { hour, launched, minute, Scene, second, vms, zoneA, zoneB } from "./scene.ts";

const watchdog = { webhook: "https://chat.example/hook" };
const twoSlices = (more = {}) => vms(2, { acceleratorType: "v5litepod-8", ...more });
const gang = { slices: 2, framework: "jax" };

function listen() {
  const messages = [];
  vi.stubGlobal("fetch", async (_, { body }) => {
    messages.push(JSON.parse(body).content);
    return { status: 200 };
  });
  onTestFinished(() => void vi.unstubAllGlobals());
  return messages;
}

test("the manual lists the table's kinds", () => {
  const row = readFileSync("docs/commands.md", "utf8").match(/^\| `troubles\[\]\.kind` \|(.*)/m)[1];
  const listed = new Set([...row.matchAll(/`([\w-]+)`/g)].map(([, kind]) => kind));
  expect([...listed].sort()).toEqual(Object.keys(troubleKinds).sort());
});

test("a slice that bills while its gang's other one queues reaches notify in a minute, and then the webhook", async () => {
  const messages = listen();
  const scene = new Scene();
  scene.cloud.setCapacity(zoneA, 1);
  await scene.up({ quota: { a: twoSlices({ queued: true }) }, roles: { job: gang }, watchdog });
  await scene.until(() => scene.node("a-1")?.seen.phase === "up");
  expect(scene.incidents()).toEqual([]);
  expect([(await scene.wait(minute)).incidents(), messages]).toEqual([["incomplete"], []]);
  await scene.wait(20 * minute);
  expect(messages).toEqual([expect.stringMatching(/d\/job\/0 has 1 of its 2 slices, and waits for a-2.*a-1 bills/)]);
  scene.cloud.setCapacity(zoneA, 2);
  expect([(await scene.wait(hour)).running(), scene.incidents(), scene.troubles()]).toEqual([1, ["incomplete"], []]);
});

test("replicas that wait for a role whose slice queues are one incident", async () => {
  const scene = new Scene();
  scene.cloud.setCapacity(zoneB, 0);
  await scene.up({
    quota: { a: vms(3), b: vms(1, { zone: zoneB, queued: true }) },
    roles: { hub: { pool: "b" }, play: { pool: "a", count: 3, needs: ["hub"] } },
  });
  await scene.until(() => scene.node("a-1")?.seen.phase === "up");
  expect((await scene.wait(minute)).incidents()).toEqual(["unmet-need"]);
  scene.cloud.setCapacity(zoneB, 1);
  expect([(await scene.wait(hour)).running(), scene.incidents(), scene.troubles()]).toEqual([4, ["unmet-need"], []]);
});

test("a slow first launch and a planned change are told to no one", async () => {
  const fleet = (command) => ({
    quota: { a: twoSlices({ queued: true }), b: vms(1) },
    roles: {
      hub: { pool: "b", command, setup: "sleep 600", ready: "sleep 2400", readyTimeout: "1h" },
      job: { ...gang, pool: "a", needs: ["hub"], command },
    },
  });
  const scene = new Scene();
  scene.cloud.stuck.create.set("a-2", 5 * minute);
  await scene.up(fleet("serve"));
  expect((await scene.wait(10 * minute)).troubles()).toEqual([expect.stringMatching(/^unmet-need: .*d\/hub\/0/)]);
  await (await scene.wait(2 * hour)).up(fleet("serve again"));
  expect([(await scene.wait(2 * hour)).running(), scene.incidents()]).toEqual([2, []]);
});

test("a set-up that goes on and on is told of, although nothing has failed", async () => {
  const scene = new Scene({ init: () => 5 * hour });
  await scene.up({ quota: { a: vms(1) }, roles: { job: {} } });
  expect((await scene.wait(25 * minute)).incidents()).toEqual([]);
  expect((await scene.wait(15 * minute)).incidents()).toEqual(["not-set-up"]);
});

const slicesOf = (scene) => scene.world.nodes().filter(({ seen }) => seen.phase === "up");
const blows = {
  "a preemption in a stockout": (scene, { seen }) => {
    scene.cloud.setCapacity(seen.zone, 0);
    scene.preempt(seen.name);
  },
  "a preemption while the registry is down": (scene, { seen }) => {
    scene.world.registryDown = true;
    scene.preempt(seen.name);
  },
  "long maintenance": (scene, node) => scene.cloud.maintain(node, 9 * hour),
  "a create that hangs": (scene, node) => {
    scene.cloud.stuck.create.set(node.seen.name, 9 * hour);
    scene.cloud.vanish(node);
  },
  "a crash loop": (scene, { machines: [machine] }) => {
    for (const job of machine.running) {
      scene.world.broken.set(job.spec.replica, "ValueError");
      machine.exit(job, 1);
    }
  },
  "a host that refuses our key, and then loses its job": (_, { machines: [machine] }) => {
    machine.refuse("denied");
    machine.powerOn(second);
  },
  "a wiped host while the registry is down": (scene, { machines: [machine] }) => {
    scene.world.registryDown = true;
    machine.wipe(second);
  },
};

test.each(range(42))("whatever idles a slice reaches notify, and the webhook if it lasts: seed %i", async (seed) => {
  const [dice, messages] = [new Dice(seed), listen()];
  const scene = await launched({
    quota: { a: twoSlices({ queued: dice.chance(0.5) }), b: vms(1, { zone: zoneB, queued: dice.chance(0.5) }) },
    roles: { hub: { pool: "b" }, job: { ...gang, pool: "a", needs: dice.chance(0.5) ? ["hub"] : [] } },
    watchdog,
  });
  expect([scene.running(), scene.troubles()]).toEqual([2, []]);
  Object.values(blows)[seed % 7](scene, dice.pick(slicesOf(scene)));
  const isWasting = () => slicesOf(scene).some(({ machines }) => machines.every(({ running }) => running.length === 0));
  // `silence` is a minute, and a dead connection takes 10 s to show.
  await scene.wait(seed % 7 === 5 ? 80 * second : minute);
  expect(scene.incidents()).not.toEqual([]);
  // Maintenance usually ends by itself, and gets an hour.
  await scene.wait(seed % 7 === 2 ? 62 * minute : 25 * minute);
  if (isWasting()) expect(messages).not.toEqual([]);
});

test("a long wait that another incident accounts for is no new one as it ends", async () => {
  const scene = await launched({
    quota: { a: vms(1), b: vms(1, { capacity: "on-demand" }) },
    roles: { hub: { pool: "b" }, play: { pool: "a", needs: ["hub"] } },
  });
  scene.cloud.maintain(scene.node("b-1"), hour);
  (await scene.wait(5 * minute)).exit("play/0", 1);
  expect([(await scene.wait(2 * hour)).running(), scene.incidents()]).toEqual([2, ["maintenance"]]);
});
