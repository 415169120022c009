// Each fault strikes a slice that is READY, and resolves once it is over.
import { existsSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { FaultKind, NodeView } from "../../sandbox/client.ts";
import type { Project } from "../support/project.ts";
import type { Referee } from "./referee.ts";

export const silenceMs = 20_000;
/** Long enough for a pulse to be found stopped, and the delete made. */
const verdictMs = 90_000;

export interface Stage {
  readonly project: Project;
  readonly referee: Referee;
  readonly node: NodeView;
  readonly host: string;
  killWatchdog(): Promise<void>;
}

const strike = ({ project }: Stage, kind: FaultKind, target: string) => project.world.sandbox.fault(kind, target);

function destroy(stage: Stage, kind: FaultKind = "preempt") {
  stage.referee.harmed.add(stage.node.id);
  return strike(stage, kind, stage.node.name);
}

async function during(stage: Stage, kind: FaultKind, target: string, meanwhile: () => Promise<unknown>) {
  await strike(stage, kind, target);
  await meanwhile().finally(() => strike(stage, "clear", target));
}

const preemptDuring = (stage: Stage, kind: FaultKind, target: string) =>
  during(stage, kind, target, () => destroy(stage).then(() => sleep(25_000)));

/** Preempts the slice, and returns the pid of the engine that comes to repair it, some way into its run. */
async function provokeEngine(stage: Stage) {
  await destroy(stage);
  for (let looks = 0; looks < 600; looks++) {
    await sleep(100);
    const lock = stage.project.locks().find((name) => name.endsWith(".json"));
    if (!lock) continue;
    await sleep(Number(stage.node.id.slice(-4)) / 2);
    if (existsSync(lock)) return JSON.parse(readFileSync(lock, "utf8")).pid as number;
  }
  throw new Error("no engine was running");
}

export const faults: Record<string, (stage: Stage) => Promise<unknown>> = {
  preempt: (stage) => destroy(stage),
  terminate: (stage) => destroy(stage, "terminate"),
  vanish: (stage) => destroy(stage, "vanish"),
  async notice(stage) {
    await destroy(stage, "notice");
    await sleep(2000);
    await destroy(stage);
  },
  "maintenance-notice": (stage) => during(stage, "maintenance-notice", stage.node.name, () => sleep(3000)),
  maintenance: (stage) => strike(stage, "maintenance", stage.node.name),
  reboot: (stage) => strike(stage, "reboot", stage.host),
  wipe: (stage) => strike(stage, "wipe", stage.host),
  blip: (stage) => during(stage, "silence", stage.host, () => sleep(silenceMs / 4)),
  silence: (stage) => during(stage, "silence", stage.host, () => sleep(verdictMs)),
  async "zone-silence"(stage) {
    const nodes = await stage.project.world.sandbox.nodes();
    const cut = nodes.filter(({ zone, state }) => zone === stage.node.zone && state === "READY");
    await Promise.allSettled(cut.map(({ name }) => during(stage, "silence", name, () => sleep(verdictMs))));
  },
  freeze(stage) {
    stage.referee.harmed.add(stage.node.id);
    return during(stage, "freeze", stage.host, () => sleep(verdictMs));
  },
  unhealthy: (stage) => destroy(stage, "unhealthy"),
  unreachable: (stage) => during(stage, "unreachable", stage.node.zone, () => sleep(10_000)),
  async crash({ project, host }) {
    const job = project.jobs().find((each) => each.host === host);
    if (!job) throw new Error("it had no job");
    process.kill(job.pid, "SIGKILL");
  },
  api: (stage) => during(stage, "api", "503", () => sleep(5000)),
  unlisted: (stage) => during(stage, "unlisted", stage.node.name, () => sleep(10_000)),
  stockout: (stage) => preemptDuring(stage, "stockout", stage.node.zone),
  "stuck-creating": (stage) => preemptDuring(stage, "stuck-creating", stage.node.name),
  "stuck-deleting": (stage) => preemptDuring(stage, "stuck-deleting", stage.node.name),
  "kill-watchdog": (stage) => provokeEngine(stage).then(stage.killWatchdog),
  "kill-engine": async (stage) => process.kill(await provokeEngine(stage), "SIGKILL"),
  "person's up": ({ project }) => project.run("tpu-fleet", "up", "--confirm"),
};
