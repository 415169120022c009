// The one place that decides whether a job may start. The program, the watchdog and `restart` all go by it.
import type { TpuNode } from "./cloud.ts";
import type { GangView } from "./gang-state.ts";
import { gangsByHost, gangsOf } from "./gangs.ts";
import { isBeingSetUp, isPrepared, jobsOn, reportOf, type Statuses, type Target } from "./host-status.ts";
import type { HostSetup, JobSpec } from "./job.ts";
import { locate, sliceOf } from "./layout.ts";
import type { Ledger, PendingStop } from "./ledger.ts";
import { memo } from "./memo.ts";
import { isStaged } from "./plan/rollout.ts";
import { unacknowledged, unconfirmedStop } from "./plan/stops.ts";
import { isOwnHead, type Role } from "./roles.ts";
import { nodesSaving } from "./runs.ts";
import { buildKey, hasMovingTag, loginsFor, specsOf } from "./specs.ts";
import { foldNames } from "./text.ts";

/** The plan, and what is known of the fleet. */
export interface Outlook {
  readonly ledger: Ledger;
  /** The plan that the Store has, which `ledger` may be ahead of. */
  readonly stored: Ledger;
  readonly statuses: Statuses;
  /** By slice, the nodes that are up. */
  readonly nodes: ReadonlyMap<string, TpuNode>;
  viewOf(replica: string): GangView | undefined;
  /** Whether the Store has this host's work, so that every other actor will have to go by it. */
  isStored(host: string): boolean;
  /** The node that a replica has left, unless that is known to be gone. */
  nodeLeft(stop: PendingStop): TpuNode | "gone" | "out of sight";
}

/** One attempt at one spec of a replica. */
export interface JobAttempt {
  readonly replica: string;
  readonly hash: string;
  readonly attempt: number;
}

export interface GangAttempt extends JobAttempt {
  readonly targets: readonly Target[];
}

export type Step =
  /** It runs or has ended, and no new start is due. */
  | { readonly kind: "none" }
  | { readonly kind: "wait"; readonly why: string; readonly stop?: PendingStop }
  | { readonly kind: "prepare"; readonly targets: readonly Target[] }
  /** Ends it on hosts that it has left. */
  | { readonly kind: "retire"; readonly stop: PendingStop; readonly targets: readonly Target[] }
  | ({ readonly kind: "stop" | "start" } & GangAttempt);

/** Its latest attempt, if its hosts are up and its spec is known. */
export function lastAttemptOf({ gang, targets, hash, attempt }: GangView): GangAttempt | undefined {
  return targets && hash ? { replica: gang.replica, targets, hash, attempt } : undefined;
}

/** A gang starts once. It starts again only in place of the attempt that `restartOf` names. */
export function nextStep(view: GangView, outlook: Outlook, restartOf = 0): Step {
  const { ledger, statuses } = outlook;
  const { gang, state } = view;
  const wait = (why: string): Step => ({ kind: "wait", why });
  const last = lastAttemptOf(view);
  if (state === "unknown") return wait(`not all of its hosts answer (${foldNames(gang.hosts)})`);
  if (state === "waiting" || !last) return wait("it is waiting for a slice, or for a role that it needs");
  const isFirst = state === "pending";
  if (state === "finished" || (!isFirst && view.attempt > restartOf)) return { kind: "none" };
  if (!last.targets.every((target) => mayBeUsed(target, outlook))) return wait("the plan does not let it start yet");
  if (isFirst && ledger.isRebuilt) return wait("the plan has been rebuilt, and no one has run up since");

  const isUnprepared = (target: Target): boolean => {
    const report = reportOf(target, statuses);
    const hasJob = jobsOn(target, statuses).some(({ replica, hash }) => replica === last.replica && hash === last.hash);
    // Another job's set-up that fails on the same host holds up no restart.
    if (!hasJob || typeof report !== "object" || typeof report.prepared !== "number") return true;
    return isFirst && (needsPreparing(target, outlook) || isBeingSetUp(target, statuses));
  };
  const unprepared = last.targets.filter(isUnprepared);
  if (unprepared.length > 0) return { kind: "prepare", targets: unprepared };
  const isUnproven = (canary: string): boolean => {
    const other = outlook.viewOf(canary);
    return other !== undefined && !isStaged(other, ledger, statuses);
  };
  if (isFirst && ledger.trial?.roles.includes(gang.role.id) && ledger.trial.canaries.some(isUnproven))
    return wait("the edit is still on trial");
  const lacking = gang.needs.find((other) => !isUpFor(gang.replica, outlook.viewOf(other)));
  if (lacking) return wait(`it needs ${lacking}`);

  // The stops come last, so that a start which cannot succeed ends nothing.
  const stops = ledger.pendingStops.filter(({ replica }) => replica === gang.replica || (isFirst && replica === "*"));
  const [leaving] = stops.flatMap((stop) => stepToLeave(stop, outlook) ?? []);
  if (leaving) return leaving;
  // Each host ends its own earlier attempt as it starts. With several, all must have done so before any starts.
  const isRunning = (target: Target): boolean =>
    jobsOn(target, statuses).some(({ replica, state }) => replica === gang.replica && state === "running");
  if (last.targets.length > 1 && last.targets.some(isRunning)) return { kind: "stop", ...last };
  // All ranks get one number, which is new to every host.
  const used = last.targets.flatMap((target) => {
    const report = reportOf(target, statuses);
    const records = typeof report === "object" ? [...report.jobs, ...(report.retired ?? [])] : [];
    return records.flatMap((each) => (each.replica === gang.replica ? [each.attempt, each.earlier ?? 0] : []));
  });
  return { kind: "start", ...last, attempt: Math.max(gang.attempt, Math.max(...used) + 1) };
}

/** A Ray head may not be ready until its workers have joined, and they wait for it by themselves. */
export function isUpFor(replica: string, needed: GangView | undefined): boolean {
  if (!needed || !["running", "draining", "finished"].includes(needed.state)) return false;
  return !needed.unready || isOwnHead(replica, needed.gang.replica);
}

function stepToLeave(stop: PendingStop, outlook: Outlook): Step | undefined {
  const [node, hosts] = [outlook.nodeLeft(stop), unacknowledged(stop, outlook.ledger, outlook.statuses)];
  if (node === "gone" || hosts.length === 0) return undefined;
  // Whatever a host runs that it should not, its own `init` ends.
  if (node === "out of sight" || stop.replica === "*" || !hosts.every(outlook.isStored))
    return { kind: "wait", why: unconfirmedStop(sliceOf(hosts)), stop };
  return { kind: "retire", stop, targets: hosts.map((host) => ({ host, node })) };
}

/** Whether the stored plan gives the host this work, on this very node. */
export function mayBeUsed(target: Target, { ledger, stored, statuses, isStored }: Outlook): boolean {
  const { host, node } = target;
  // A wiped host that is set up again looks like one that has sent its outputs, so their loss is stored first.
  if (reportOf(target, statuses) === "bare" && nodesSaving(stored.runs).has(node.id)) return false;
  const entry = ledger.slices[locate(host).slice];
  return isStored(host) && entry?.node === node.id && entry.deleting !== node.id;
}

/** Whether a host that answers lacks a job of the plan's, or has one that it should not. */
export function needsPreparing(target: Target, { ledger, statuses, viewOf }: Outlook): boolean {
  const report = reportOf(target, statuses);
  if (typeof report !== "object") return report === "bare";
  if (!isPrepared(target, statuses, ledger.generations[target.host])) return true;
  const wanted = (gangsByHost(ledger).get(target.host) ?? []).map(({ gang }) => gang.replica);
  const isMissing = (replica: string): boolean => {
    const { isKept = true, hash } = viewOf(replica) ?? {};
    return !isKept && !report.jobs.some((job) => job.replica === replica && job.hash === hash);
  };
  // 0.2.0 staged a seat's next point beside the one that ran.
  const isUnwanted = (replica: string): boolean => !wanted.includes(replica) && !(replica in ledger.lineUp);
  return wanted.some(isMissing) || report.jobs.some(({ replica }) => isUnwanted(replica));
}

export interface Unpinned {
  readonly role: Role;
  readonly job: JobSpec;
}

/** What the host is to have. That cannot be said while the plan lacks the build of an image that is named by a tag. */
export function setupOf({ host, node }: Target, outlook: Outlook): { setup: HostSetup; unpinned: Unpinned[] } {
  const { ledger, nodes, viewOf } = outlook;
  const here = (gangsByHost(ledger).get(host) ?? []).map(({ gang, rank }) => {
    const { isKept = true, hash, targets = [] } = viewOf(gang.replica) ?? {};
    const specs = (): JobSpec[] | undefined => specsOf(gang, gangsOf(ledger), ledger, (slice) => nodes.get(slice));
    return { ...gang, job: isKept ? undefined : memo(gang, "specs", specs, `${hash} ${targets[0]?.node.id}`)?.[rank] };
  });
  const staged = here.flatMap(({ role, job }) => (job ? { role, job } : []));
  const setup = {
    host,
    node: node.id,
    generation: ledger.generations[host] ?? 0,
    logins: loginsFor(
      here.map(({ role }) => role),
      ledger.desired,
    ),
    jobs: staged.map(({ job }) => job),
    keep: here.flatMap(({ replica, job }) => (job ? [] : replica)),
    puttingBack: ledger.dropped?.hosts.includes(host),
  };
  const unpinned = staged.filter(
    ({ role }) => hasMovingTag(role) && !(buildKey(role, ledger.desired) in ledger.builds),
  );
  return { setup, unpinned };
}
