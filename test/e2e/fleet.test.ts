import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { idleJob, Project } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();

test("plain pulumi runs the example's 58 hosts, and the watchdog brings back a preempted VM and pod", async () => {
  const example = readFileSync("Pulumi.prod.yaml", "utf8").replace(/image: [^\s,]+/g, `command: ${idleJob}`);
  const { config } = parse(example);
  const project = await Project.create(
    world,
    { quota: config["tpu-fleet:quota"], deployments: config["tpu-fleet:deployments"] },
    "prod",
  );

  await project.up();
  const before = await project.awaitJobs(56);
  const ids = await project.nodeIds();
  expect(Object.keys(ids)).toHaveLength(52);
  expect(before[0].env).toMatchObject({
    FLEET_HOST: "alpha-1",
    FLEET_RUN_ID: "prod-selfplay-train-0-1",
    FLEET_ATTEMPT: "1",
  });

  await world.sandbox.fault("preempt", "alpha-7");
  await world.sandbox.fault("preempt", "pod-2");
  const { stdout } = await project.must("tpu-fleet", "watch", "--once");
  expect(stdout).toMatch(/selfplay\/play\/5 runs again on alpha-49/);

  const after = await project.awaitJobs(56);
  const wasLost = ({ host }: { host: string }) => host === "alpha-7" || host.startsWith("pod-2");
  const runIds = (jobs: typeof after) => jobs.map(({ env }) => env.FLEET_RUN_ID).sort();
  expect(runIds(after)).toEqual(runIds(before));
  expect(after).toEqual(expect.arrayContaining(before.filter((job) => !wasLost(job))));
  const moved = after.find(({ replica }) => replica === before.find(wasLost)?.replica);
  expect(moved?.env).toMatchObject({ FLEET_HOST: "alpha-49", FLEET_ATTEMPT: "2" });
  const renewed = Object.entries(await project.nodeIds()).filter(([name, id]) => ids[name] !== id);
  expect(renewed.map(([name]) => name).sort()).toEqual(["alpha-7", "pod-2"]);

  await project.up("--expect-no-changes");

  // Edited or not, an up of a fleet that exists is one run.
  project.configure({ watchdog: { silence: "4m" } });
  const runs = async () => JSON.parse((await project.must("pulumi", "stack", "history", "--json")).stdout);
  for (const _ of ["edited", "unchanged"]) {
    const earlier = await runs();
    await project.must("tpu-fleet", "up", "--confirm");
    expect(await runs()).toEqual([
      expect.objectContaining({ message: "tpu-fleet up", result: "succeeded" }),
      ...earlier,
    ]);
  }
  expect(project.jobs()).toEqual(after);

  await world.sandbox.fault("preempt", "alpha-2");
  await world.sandbox.fault("silence", "alpha-3");
  await project.destroy();
  expect(await world.sandbox.nodes()).toEqual([]);
  await project.awaitJobs(0);
}, 600_000);
