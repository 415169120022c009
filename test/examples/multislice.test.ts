import { expect, test } from "vitest";
import { Replica } from "../support/jobs.ts";
import { useSandbox } from "../support/sandbox.ts";
import { openExample } from "./example.ts";

const world = useSandbox();

test("JAX trains across two pods, loses the coordinator's with no notice, and resumes on the spare", async () => {
  const { project, settings } = await openExample(world, "multislice", "../jax/src");
  const train = new Replica(project, "regression/train/0");
  settings.deployments.regression.roles.train.env.STEPS = "150";
  project.configure(settings);
  await project.up();
  await train.awaitLine(/^step 10$/, 4);

  const before = await project.nodeIds();
  await world.sandbox.fault("stockout", "us-central2-b");
  await world.sandbox.fault("preempt", "pod-1");
  const watchdog = project.start("tpu-fleet", "watch");
  const ends = await train.awaitLine(/^process (\d) of 4 starts at step ([1-9]\d+)$[\s\S]*^final weights (.*)/, 4);
  await watchdog.stop();

  expect(ends.map(([, rank]) => rank).sort()).toEqual(["0", "1", "2", "3"]);
  // Each host sees other rows, so only an all-reduce across the pods leaves them with the same weights.
  expect(new Set(ends.map(([, , step, weights]) => `${step} ${weights}`)).size).toBe(1);
  expect(JSON.parse(ends[0][3]).map(Math.round)).toEqual([1, 2, 3, 4]);
  expect(await project.nodeIds()).toMatchObject({ "pod-2": before["pod-2"], "pod-3": before["pod-3"] });
});
