// How long chips stand idle after a fault, under the watchdog and under the script.
import assert from "node:assert/strict";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { findAccelerator } from "../fleet/accelerators.ts";
import type { FleetEvent } from "../fleet/events.ts";
import { Project, until, zone } from "../test/support/project.ts";
import type { Starts } from "./fleet.ts";
import { median, medianOf } from "./gauges.ts";
import { inNewSandbox } from "./launch.ts";

export const slowCloud = { deleteMs: 60_000, createMs: 180_000 };
const kill = ({ pid }: { pid: number }) => process.kill(pid, "SIGKILL");

/** Each fault gets the watchdog to itself: no run has held the lock for a while. Returns when one last did. */
export async function awaitCalm(project: Project) {
  let busyAt = Date.now();
  await until(() => {
    if (project.locks().length > 0) busyAt = Date.now();
    assert(Date.now() - busyAt > 8000, "the watchdog is still busy");
  }, 600_000);
  return busyAt;
}

export async function preempt(project: Project, starts: Starts, name: string) {
  await awaitCalm(project);
  return starts.recovery(name, ({ slice }) => project.world.sandbox.fault("preempt", slice));
}

export const measureCrash = (starts: Starts) =>
  medianOf(3, (index) => sleep(1000).then(() => starts.recovery(`play/${index}`, kill)));

/** From the fault, and from the round in which the watchdog first saw it. */
export async function measureSpare(project: Project, starts: Starts, trials: number) {
  const fromSeen: number[] = [];
  const fromFault = await medianOf(trials, async () => {
    const before = await starts.latest("serve/0");
    const recovery = await preempt(project, starts, "serve/0");
    const after = await starts.latest("serve/0");
    assert.notEqual(after.slice, before.slice, "the job did not go to its spare");
    const isLoss = ({ kind, slice, at }: FleetEvent) =>
      kind === "preempted" && slice === before.slice && at / 1000 >= after.at - recovery;
    const seen = await until(() => project.events().find(isLoss) ?? assert.fail("the loss was not logged"));
    fromSeen.push(after.at - seen.at / 1000);
    return recovery;
  });
  return { fromFault, fromSeen: median(fromSeen) };
}

export async function measurePreemption(project: Project, starts: Starts, trials: number) {
  const holds: number[] = [];
  const preemption = await medianOf(trials, async (index) => {
    await awaitCalm(project);
    const locked = until(() => assert(project.locks().length > 0), 600_000).then(Date.now);
    const recovery = await starts.recovery(`play/${3 + index}`, ({ slice }) =>
      project.world.sandbox.fault("preempt", slice),
    );
    holds.push(((await awaitCalm(project)) - (await locked)) / 1000);
    return recovery;
  });
  return { preemption, held: median(holds) };
}

export async function measureSlowCloud(project: Project, starts: Starts) {
  await project.world.sandbox.configure(slowCloud);
  return { slow: await preempt(project, starts, "play/6"), spare: await preempt(project, starts, "serve/0") };
}

/** With one slice, and so at its best: a loop for every slice would take more cores than the fleet's hosts leave. */
export function measureScript(acceleratorType: string) {
  return inNewSandbox("file", async (world, starts) => {
    starts.ranks = findAccelerator(acceleratorType)?.hosts ?? 1;
    world.env.HOME = join(world.scratch, "home");
    mkdirSync(join(world.env.HOME, ".ssh"), { recursive: true });
    const project = await Project.create(world, {});
    project.start(join(import.meta.dirname, "babysit.sh"), "lone", zone, acceleratorType, starts.command("lone"));
    await starts.latest("lone");
    // The faults fall early, midway and late in its sleep.
    const strike = (fault: Parameters<Starts["recovery"]>[1]) =>
      medianOf(3, (index) => sleep((10_000 * (index + 0.5)) / 3).then(() => starts.recovery("lone", fault)));
    // It starts again only what has died, which is no use to one rank of a pod.
    const crash = acceleratorType === "v3-8" ? await strike(kill) : Number.NaN;
    return { crash, preemption: await strike(() => world.sandbox.fault("preempt", "lone")) };
  });
}
