import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { until } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";
import { openExample } from "./example.ts";

const world = useSandbox();

test("a JAX sweep goes on through a preemption, and has its table of results once the slices are gone", async () => {
  const { project, settings } = await openExample(world, "sweep");
  const { sweep } = settings.deployments.lab.roles;
  sweep.matrix.SEED = [1];
  sweep.env.STEPS = "30";
  // However slow this test is, no point finishes before the preemption.
  const gate = join(world.scratch, "preempted");
  sweep.command += `\nuntil [ -e ${gate} ]; do sleep 0.2; done`;
  project.configure(settings);
  await project.up();
  await until(async () => expect((await project.must("tpu-fleet", "logs", "spot-1")).stdout).toContain("step 10:"));
  await world.sandbox.fault("preempt", "spot-1");
  writeFileSync(gate, "");

  const watchdog = project.start("tpu-fleet", "watch");
  await project.must("tpu-fleet", "wait");
  await until(async () => expect(await project.nodeIds()).toEqual({}));
  await watchdog.stop();

  const { stdout } = await project.must("tpu-fleet", "jobs");
  const [heading, ...rows] = stdout
    .trim()
    .split("\n")
    .map((line) => line.split(/ {2,}/));
  const column = (name: string) => rows.map((cells) => cells[heading.indexOf(name)]);
  expect([column("LR"), column("state")]).toEqual([sweep.matrix.LR, Array(3).fill("finished")]);
  expect(column("attempts").sort()).toEqual(["1", "1", "2"]);
  expect(column("first_step").map((step) => step !== "0")).toEqual(column("attempts").map((count) => count === "2"));
  const [fast, slow, slowest] = column("loss").map(Number);
  expect([fast < slow, slow < slowest]).toEqual([true, true]);
});
