import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { Replica } from "../support/jobs.ts";
import { type Project, until } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";
import { openExample } from "./example.ts";

const world = useSandbox();
let project: Project;
let first: Replica;
let second: Replica;

beforeAll(async () => {
  const example = await openExample(world, "ray");
  project = example.project;
  // A head that is ready only once the other pod has joined.
  const { deployments } = example.settings;
  deployments.survey.roles.cluster.ready = "ray status | grep -q pod-2";
  project.configure({ deployments });
  [first, second] = [0, 1].map((index) => new Replica(project, `survey/cluster/${index}`));
  await project.up();
});

const reports = async () => (await first.logs())[0]?.match(/^\{"leader".*/gm)?.map((line) => JSON.parse(line)) ?? [];
const wholePod = (pod: string) => ({ leader: `${pod}-w0`, hosts: [`${pod}-w0`, `${pod}-w1`] });

/** Waits for new tasks to have used all of both pods. */
async function awaitBothPods() {
  const old = (await reports()).length;
  await until(async () => {
    expect((await reports()).slice(old)).toEqual(expect.arrayContaining([wholePod("pod-1"), wholePod("pod-2")]));
  }, 240_000);
  for (const { leader } of await reports()) expect(leader).toMatch(/-w0$/);
}

async function expectEachHostsOffer() {
  const script = `import json, ray; ray.init(); print(json.dumps([n["Resources"] for n in ray.nodes() if n["Alive"]]))`;
  const { stdout } = await project.must("tpu-fleet", "run", "pod-2-w1", "--in-job", "--", `python3 -c '${script}'`);
  const offers: Record<string, number>[] = JSON.parse(/\[\{.*\}]/.exec(stdout)?.[0] ?? "");
  const hosts = (await world.sandbox.nodes()).flatMap(({ hosts }) => hosts);
  const tpuOffers = hosts.map(({ internalIp }) =>
    offers
      .filter((offer) => `node:${internalIp}` in offer)
      .map((offer) => Object.fromEntries(Object.entries(offer).filter(([name]) => /^(TPU|pod-)/.test(name)))),
  );
  expect(Object.fromEntries(hosts.map(({ name }, index) => [name, tpuOffers[index]]))).toEqual({
    "pod-1-w0": [{ TPU: 4, "pod-1": 1, "TPU-v4-16-head": 1 }],
    "pod-1-w1": [{ TPU: 4, "pod-1": 1 }],
    "pod-2-w0": [{ TPU: 4, "pod-2": 1, "TPU-v4-16-head": 1 }],
    "pod-2-w1": [{ TPU: 4, "pod-2": 1 }],
  });
}

test("a task that asks for a pod's head lands on a worker 0, and the driver runs once", async () => {
  await awaitBothPods();
  await expectEachHostsOffer();
  const logs = [...(await first.logs()), ...(await second.logs())];
  expect(logs.map((log) => log.includes('"leader"'))).toEqual([true, false, false, false]);
});

test("ray job submit hands the running cluster a task", async () => {
  const submit = "run pod-1-w0 --in-job -- ray job submit -- python3 square.py 7";
  const { stdout } = await project.must("tpu-fleet", ...submit.split(" "));
  expect(stdout).toMatch(/7 squared is 49, says pod-\d-w\d/);
});

test("a pod that was preempted rejoins without restarting the head", async () => {
  const before = await project.nodeIds();
  await world.sandbox.fault("preempt", "pod-2");
  const watchdog = project.start("tpu-fleet", "watch");
  await second.awaitLine(/Ray runtime started/, 2);
  await awaitBothPods();
  await watchdog.stop();

  await expectEachHostsOffer();
  expect((await project.nodeIds())["pod-2"]).not.toBe(before["pod-2"]);
  expect(await first.records()).toMatchObject(Array(2).fill({ attempt: 1, state: "running" }));
});

test("the other pod outlives a crash of the driver, and joins the next head", async () => {
  const before = await second.records();
  first.crash(/^\S*python3 driver\.py/);
  await second.awaitLine(/head has gone/, 2);
  await until(async () => expect(await first.records()).toMatchObject([{ exitCode: 137 }, { state: "running" }]));

  const watchdog = project.start("tpu-fleet", "watch");
  await awaitBothPods();
  await watchdog.stop();
  expect(await second.records()).toEqual(before);
});

test("when the head's pod comes back on other addresses, the other pod follows it", async () => {
  const before = await project.nodeIds();
  await world.sandbox.configure({ reuseAddresses: false });
  await world.sandbox.fault("preempt", "pod-1");
  const watchdog = project.start("tpu-fleet", "watch");
  await first.awaitLine(/Ray runtime started/, 2);
  await awaitBothPods();
  await watchdog.stop();

  await expectEachHostsOffer();
  expect((await project.nodeIds())["pod-2"]).toBe(before["pod-2"]);
});

test("restart does not keep the other pod waiting for a head that is not ready without it", async () => {
  expect((await project.must("tpu-fleet", "restart", "survey")).stdout).toContain("Restarted");
  await awaitBothPods();
});

test("every host ends with 0 when the driver succeeds", async () => {
  const head = (await world.sandbox.nodes()).flatMap(({ hosts }) => hosts).find(({ name }) => name === "pod-1-w0");
  writeFileSync(join(head?.home ?? "", "stop"), "");
  await until(async () => {
    const records = [...(await first.records()), ...(await second.records())];
    expect(records).toMatchObject(Array(4).fill({ state: "ended", exitCode: 0, stopped: false }));
  });
});
