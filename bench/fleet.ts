// The fleet that is measured. Its jobs note when they start, which is what every recovery is timed to.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { quote } from "../fleet/text.ts";
import { idleJob, until, zone } from "../test/support/project.ts";
import type { TestSandbox } from "../test/support/world.ts";

export class Starts {
  /** How many hosts each job has. */
  ranks = 1;
  private readonly file: string;

  constructor(world: TestSandbox) {
    this.file = join(world.scratch, "starts");
    writeFileSync(this.file, "");
  }

  /** A job that goes by `name`, which the shell expands. */
  command(name: string) {
    return `echo ${name} $EPOCHREALTIME $$ $FLEET_SLICE >> ${quote(this.file)}; ${idleJob}`;
  }

  /** The last start of a job, once all its ranks have made it. */
  latest(name: string, after = 0) {
    return until(() => {
      const lines = readFileSync(this.file, "utf8").split("\n");
      const ranks = lines.flatMap((line) => {
        const [job, at, pid, slice] = line.split(" ");
        return job === name && Number(at) > after ? { at: Number(at), pid: Number(pid), slice } : [];
      });
      assert(ranks.length >= this.ranks, `${name} has not started`);
      const last = ranks.slice(-this.ranks).sort((a, b) => a.at - b.at);
      return { ...last[this.ranks - 1], spread: last[this.ranks - 1].at - last[0].at };
    }, 600_000);
  }

  /** Seconds from the fault until that job runs again. */
  async recovery(name: string, fault: (job: { pid: number; slice: string }) => unknown) {
    const job = await this.latest(name);
    const struckAt = Date.now() / 1000;
    await fault(job);
    return (await this.latest(name, job.at)).at - struckAt;
  }
}

/** In the example's proportions: 2 pods of 4 hosts in every 58. Only the pool `spared` has a spare. */
export function fleetOf(hosts: number, starts: Starts) {
  const pods = Math.round(hosts / 29);
  const vms = hosts - 4 * pods - 2;
  const pool = (count: number, acceleratorType: string) => ({ count, acceleratorType, zone, capacity: "spot" });
  const role = (name: string, count: number) => ({
    pool: name,
    count,
    command: starts.command("$FLEET_ROLE/$FLEET_REPLICA"),
  });
  return {
    quota: { vm: pool(vms, "v3-8"), spared: pool(2, "v3-8"), pod: pool(pods, "v3-32") },
    deployments: { d: { roles: { play: role("vm", vms), serve: role("spared", 1), train: role("pod", pods) } } },
  };
}
