// One pod's launch and repair, and a repair that comes while other slices are in a long `setup`.
import assert from "node:assert/strict";
import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { quote } from "../fleet/text.ts";
import { idleJob, until, zone } from "../test/support/project.ts";
import { medianOf, seconds } from "./gauges.ts";
import { installedProject } from "./installed.ts";
import { inNewSandbox, type State } from "./launch.ts";
import { awaitCalm, preempt } from "./recovery.ts";

const spot = (acceleratorType: string, count = 1) => ({ acceleratorType, count, zone, capacity: "spot" });

export function measurePod(state: State, hosts: number, trials: number) {
  return inNewSandbox(state, async (world, starts) => {
    starts.ranks = hosts;
    const project = await installedProject(world, {
      quota: { pod: spot(`v3-${8 * hosts}`) },
      deployments: { d: { roles: { train: { command: starts.command("train") } } } },
    });
    const writes = async () => (await world.sandbox.requestCounts())["state writes"] ?? 0;
    const before = await writes();
    const up = await seconds(() => project.must("tpu-fleet", "up", "--confirm"));
    const [afterUp, first] = [await writes(), await starts.latest("train")];
    project.start("tpu-fleet", "watch");
    const preemption = await medianOf(trials, () => preempt(project, starts, "train"));
    await awaitCalm(project);
    const spread = Math.max(first.spread, (await starts.latest("train")).spread);
    return { up, upWrites: afterUp - before, repairWrites: ((await writes()) - afterUp) / trials, preemption, spread };
  });
}

export function measureSpareBesideSetups(state: State) {
  return inNewSandbox(state, async (world, starts) => {
    const slow = join(world.scratch, "slow");
    const setup = `[ ! -e ${quote(slow)} ] || { touch ${quote(slow)}-$FLEET_SLICE; sleep 600; }`;
    const roles = {
      heavy: { pool: "heavy", count: 5, setup, command: idleJob },
      serve: { pool: "spared", command: starts.command("serve") },
    };
    const quota = { heavy: spot("v3-8", 5), spared: spot("v3-8", 2) };
    const project = await installedProject(world, { quota, deployments: { d: { roles } } });
    await project.must("tpu-fleet", "up", "--confirm");
    project.start("tpu-fleet", "watch");
    writeFileSync(slow, "");
    for (const index of [1, 2, 3, 4, 5]) await world.sandbox.fault("preempt", `heavy-${index}`);
    await until(() => assert.equal(readdirSync(world.scratch).filter((name) => name.startsWith("slow-")).length, 5));
    // At once, while the run that began those may still hold the lock.
    return starts.recovery("serve", ({ slice }) => world.sandbox.fault("preempt", slice));
  });
}
