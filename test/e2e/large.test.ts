// `tpu-fleet up` works without Pulumi's checkpoints, so a kill loses all that the run knew.
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const states = async () => (await world.sandbox.nodes()).map(({ name, state }) => `${name} ${state}`).sort();

test("a large up that is killed while it creates, and again while it launches, loses and leaks nothing", async () => {
  const project = await Project.create(world, {
    // The large slice never gets as far as its hosts, which keeps this quick.
    quota: { a: { acceleratorType: "v3-8", zone, count: 2 }, large: { acceleratorType: "v3-256", zone } },
    deployments: { d: { roles: { r: { pool: "a", count: 2, command: idleJob } } } },
  });
  const killedUp = async (signal: NodeJS.Signals, when: () => unknown) => {
    const up = project.start("tpu-fleet", "up", "--confirm");
    await until(when);
    await up.stop(signal);
  };
  await world.sandbox.fault("stuck-creating", "large-1");
  await world.sandbox.fault("stuck-creating", "a-2");
  await killedUp("SIGKILL", async () => {
    expect(await states()).toEqual(["a-1 READY", "a-2 CREATING", "large-1 CREATING"]);
    expect(project.jobs()).toHaveLength(1);
  });
  const [ids, [first]] = [await project.nodeIds(), project.jobs()];
  expect(readFileSync(project.stateFile, "utf8")).not.toContain("V2Vm");

  await world.sandbox.fault("clear", "a-2");
  await killedUp("SIGINT", () => expect(project.jobs()).toHaveLength(2));
  // A watchdog on another machine could not tell that a lock left here is dead.
  expect(project.locks()).toEqual([]);
  expect(await project.nodeIds()).toEqual(ids);
  expect(project.jobs()).toEqual([first, expect.objectContaining({ host: "a-2" })]);

  await world.sandbox.fault("clear");
  await project.must("tpu-fleet", "down", "--confirm");
  expect(await states()).toEqual([]);
  await project.awaitJobs(0);
});
