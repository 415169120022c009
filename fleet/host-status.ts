// What is heard from a host, or why nothing is.
import type { TpuNode } from "./cloud.ts";
import type { HostReport, HostTask } from "./job.ts";
import { hostNames } from "./layout.ts";

/** A host, with the node that it is a worker of. */
export interface Target {
  readonly host: string;
  readonly node: TpuNode;
}

/**
 * Only `silent` says anything about the host's health. `denied` is a key that it does not accept, `stranger` is
 * another machine at its address, and `blocked` is a fault on our side, such as a bastion that is down.
 */
export type SshFault = "silent" | "denied" | "stranger" | "blocked";

/** Without it, IAP finds every host silent. */
export const iapFirewallRule = "a firewall rule must allow TCP 22 from 35.235.240.0/20";

/** `node` is the numeric id of the node that was dialled. */
export type HostStatus = { readonly node: string } & (
  | { readonly kind: "report"; readonly report: HostReport }
  /** It answers, and has no runner. */
  | { readonly kind: "bare" }
  | { readonly kind: SshFault; readonly since: number; readonly message: string }
);

/** By host. One that is still being dialled is absent. */
export type Statuses = ReadonlyMap<string, HostStatus>;

/** Leaves out what an earlier node of the same name said. */
export function hostStatus({ host, node }: Target, statuses: Statuses): HostStatus | undefined {
  const status = statuses.get(host);
  return status?.node === node.id ? status : undefined;
}

/** Undefined if it does not answer. A report that names another node or host is from a disk that is not this host's. */
export function reportOf(target: Target, statuses: Statuses): HostReport | "bare" | undefined {
  const status = hostStatus(target, statuses);
  if (status?.kind !== "report") return status?.kind === "bare" ? "bare" : undefined;
  return status.report.node === target.node.id && status.report.host === target.host ? status.report : "bare";
}

/** Those that cannot say what has run on them: they are silent, not yet dialled, or have lost their disk. */
export const withoutReport = (targets: readonly Target[], statuses: Statuses): Target[] =>
  targets.filter((target) => typeof reportOf(target, statuses) !== "object");

/** The records of its jobs: none if it is bare or does not answer. */
export function jobsOn(target: Target, statuses: Statuses): HostReport["jobs"] {
  const report = reportOf(target, statuses);
  return typeof report === "object" ? report.jobs : [];
}

export function tasksOn(target: Target, statuses: Statuses): readonly HostTask[] {
  const report = reportOf(target, statuses);
  return (typeof report === "object" && report.tasks) || [];
}

export const isBeingSetUp = (target: Target, statuses: Statuses): boolean =>
  tasksOn(target, statuses).some(({ step }) => step !== "ready");

/** The highest that the host has been given, even if it was never set up. Undefined unless a runner answers. */
export function generationOf(status: HostStatus | undefined): number | undefined {
  return status?.kind === "report" ? (status.report.generation ?? 0) : undefined;
}

/** Whether it has all that it needs for that generation's jobs. What 0.2.0 set up is generation 0. */
export function isPrepared(target: Target, statuses: Statuses, generation = 0): boolean {
  const report = reportOf(target, statuses);
  return typeof report === "object" && (report.generation === undefined ? 0 : report.prepared) === generation;
}

export const targetsOn = (node: TpuNode, slice: string): Target[] =>
  hostNames(slice, node.workers.length).map((host) => ({ host, node }));
