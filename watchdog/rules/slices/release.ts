// Letting go of a healthy slice whose time is up: its jobs get their time to save, and then it is deleted.

import { isChanging, type TpuNode } from "../../../fleet/cloud.ts";
import type { Target } from "../../../fleet/host-status.ts";
import { jobsOn, reportOf } from "../../../fleet/host-status.ts";
import type { Finding } from "../../../fleet/plan/types.ts";
import { unsavedOn } from "../../../fleet/results.ts";
import { rolesOf } from "../../../fleet/roles.ts";
import type { Action } from "../../types.ts";
import { deleteErrorOf, mayChangeFleet, repairUnderWay } from "../draft.ts";
import type { SlicesDraft } from "./reducer.ts";

/** Beyond `stopGrace`, for hosts that do not answer, do not confirm the stop, or have results to bring home. */
const patienceMs = 3 * 60_000;

export function release(draft: SlicesDraft, finding: Finding, why: string): void {
  const { seen } = draft;
  const { name, node, request } = finding;
  const error = deleteErrorOf(seen.before.repairs, finding);
  const about = { key: `slice/${name}`, kind: "delete-failed", slice: name } as const;
  if (error) draft.troubles.push({ ...about, reason: `${name}: ${error}`, next: "it is tried again" });
  else draft.expecting = true;
  const occupant = node ?? request;
  // A run of ours may be starting a job.
  if (!occupant || isChanging(occupant) || !mayChangeFleet(seen) || repairUnderWay(seen)) return;
  if (node?.phase !== "up" || hasSaved(draft, finding, node, why)) draft.condemned.push({ finding, why });
}

/** Stops what its hosts say that they run, whatever the ledger has placed there. */
export function hasSaved(draft: SlicesDraft, { name, slice }: Finding, node: TpuNode, why: string): boolean {
  const { statuses, gangs, running, outcomes, ledger, awakeSince, now } = draft.seen;
  const targets = (slice?.hosts ?? []).map((host) => ({ host, node }));
  const parts = targets.flatMap((target) =>
    jobsOn(target, statuses).flatMap(({ state, replica, hash, attempt }) => {
      if (state !== "running") return [];
      // Ranks save together, so those on the gang's other slices are told with its first here.
      const gang = gangs.get(replica)?.targets ?? [];
      const isFirst = gang.find((at) => at.node.id === node.id)?.host === target.host;
      const elsewhere = isFirst ? gang.filter((at) => at.node.id !== node.id) : [];
      return { replica, hash, attempt, targets: [target, ...elsewhere] };
    }),
  );
  const isHere = (action: Action): boolean => "targets" in action && action.targets[0]?.node.id === node.id;
  const isBusy = running.some(isHere);
  const isDone = (target: Target): boolean =>
    reportOf(target, statuses) !== undefined && unsavedOn([target], statuses).length === 0;
  if (parts.length === 0 && !isBusy && targets.every(isDone)) return true;

  const past = draft.of(name);
  if (past.savingSince === undefined)
    draft.events.push({ kind: "release", slice: name, message: `letting the jobs on ${name} save: ${why}` });
  past.savingSince ??= now;
  // A stop that has just ended is tried again in a later round, if the hosts still report its job then.
  if (outcomes.some(({ action }) => action.kind === "stop" && isHere(action))) draft.isDue(now + 5000);
  else if (!isBusy) for (const part of parts) draft.actions.push({ kind: "stop", outage: why, why, ...part });
  const graceMs = Math.max(0, ...rolesOf(ledger.desired.config).map(({ stopGrace }) => stopGrace));
  return draft.isDue(Math.max(past.savingSince, awakeSince) + graceMs + patienceMs);
}
