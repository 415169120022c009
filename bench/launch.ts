// A first `up` and an unchanged one, for the fleet and for the bare program.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { generatePrivateKey, publicKeyOf } from "../cloud/ssh/keys.ts";
import { parseConfig } from "../fleet/config/parse.ts";
import { layoutOf } from "../fleet/layout.ts";
import { Project, zone } from "../test/support/project.ts";
import { startTestSandbox, type TestSandbox } from "../test/support/world.ts";
import { fleetOf, Starts } from "./fleet.ts";
import { cpuMeter, megabytes, seconds } from "./gauges.ts";

export const plainUp = ["pulumi", "up", "--yes", "--skip-preview", "--parallel=1024"];
export const fleetUp = ["tpu-fleet", "up", "--confirm"];

export async function measureUp(project: Project, [program, ...args]: string[]) {
  project.patienceMs = 3 * 3_600_000;
  const cpu = cpuMeter();
  const run = project.start(program, ...args);
  let peakMb = 0;
  const sampling = setInterval(() => {
    peakMb = Math.max(peakMb, megabytes(run.child.pid ?? 0));
  }, 500);
  const wall = await seconds(() => run.ended).finally(() => clearInterval(sampling));
  assert.equal(run.ran.code, 0, run.ran.output.slice(-3000));
  return { wall, cpu: cpu(), peakMb };
}

export async function measureUps(project: Project, command: string[]) {
  const first = await measureUp(project, command);
  const ids = await project.nodeIds();
  const unchanged = await measureUp(project, command === plainUp ? [...plainUp, "--expect-no-changes"] : command);
  assert.deepEqual(await project.nodeIds(), ids);
  return { first, unchanged };
}

export type State = "file" | "gs";

export async function inNewSandbox<T>(state: State, work: (world: TestSandbox, starts: Starts) => Promise<T>) {
  const world = await startTestSandbox({ state });
  return work(world, new Starts(world)).finally(world.cleanUp);
}

/** `tpu-fleet up` skips checkpoints, so its floor does too. */
export function measureFloor(state: State, hosts: number, { checkpoints }: { checkpoints: boolean }) {
  return inNewSandbox(state, async (world, starts) => {
    world.env.PULUMI_SKIP_CHECKPOINTS = String(!checkpoints);
    const project = await Project.create(world, {});
    const slices = [...layoutOf(parseConfig(fleetOf(hosts, starts), [])).values()].map(({ name, pool, hosts }) => {
      return { name, hosts, type: pool.acceleratorType.type };
    });
    const privateKey = generatePrivateKey();
    project.write("bare.json", JSON.stringify({ slices, zone, privateKey, publicKey: publicKeyOf(privateKey) }));
    project.write("index.ts", readFileSync(join(import.meta.dirname, "bare-program.ts"), "utf8"));
    return measureUps(project, plainUp);
  });
}
