// What waits for a host that is busy with a pull, a `setup` or getting ready.

import type { TpuNode } from "./cloud.ts";
import type { GangView, Views } from "./gang-state.ts";
import { reportOf, type Statuses, type Target, targetsOn, tasksOn } from "./host-status.ts";
import type { HostSetup } from "./job.ts";
import { once } from "./memo.ts";
import type { Applied } from "./receipt.ts";
import { isOwnHead } from "./roles.ts";

/** Whether staging these can take long. */
export const hasGroundwork = ({ jobs }: HostSetup): boolean =>
  jobs.some(({ setup, image, workdir, mounts }) => setup || image || workdir || mounts?.length);

export const isBeingSetUp = (target: Target, statuses: Statuses): boolean =>
  tasksOn(target, statuses).some(({ step }) => step !== "ready");

/** Whether an `up` has anything to come back for, on one of the slices where it left an edit on trial. */
export function hasTrialEnded(nodes: ReadonlyMap<string, TpuNode | undefined>, statuses: Statuses): boolean {
  const isTrying = (target: Target): boolean =>
    !reportOf(target, statuses) || tasksOn(target, statuses).some(({ step }) => step === "trial");
  return [...nodes].some(([slice, node]) => node?.phase !== "up" || !targetsOn(node, slice).some(isTrying));
}

export const isGettingReady = ({ gang, targets = [] }: GangView, statuses: Statuses): boolean =>
  targets.some((at) => tasksOn(at, statuses).some(({ step, replica }) => step === "ready" && replica === gang.replica));

/** It was started by a run that did not wait for its `ready` command to succeed. */
export const lacksReadyReceipt = ({ gang, state }: GangView, { attempts }: Applied): boolean =>
  state === "running" && Boolean(gang.role.ready) && !attempts.has(gang.replica);

const isDownAndUnready = ({ gang, state }: GangView): boolean =>
  Boolean(gang.role.ready) && ["crashed", "hung", "interrupted"].includes(state);

/** Returns a test of whether no run could start a replica yet: a host is in a task, or a role that it needs is not ready. */
export function cannotStartYet(gangs: Views, statuses: Statuses): (replica: string) => boolean {
  const isUnready = once((view: GangView | undefined) =>
    Boolean(view && (isGettingReady(view, statuses) || isDownAndUnready(view))),
  );
  const awaits: (replica: string) => boolean = once((replica) => {
    const { gang, targets = [] } = gangs.get(replica) ?? {};
    if (targets.some((target) => isBeingSetUp(target, statuses))) return true;
    const isAwaited = (other: string): boolean =>
      awaits(other) || (!isOwnHead(replica, other) && isUnready(gangs.get(other)));
    return gang?.needs.some(isAwaited) ?? false;
  });
  return awaits;
}
