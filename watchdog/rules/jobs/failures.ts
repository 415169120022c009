// Replicas that were ended for good: when they give up their seat, and what is said of them from then on.

import type { GangView } from "../../../fleet/gang-state.ts";
import { enabledRoles } from "../../../fleet/gangs.ts";
import type { ReplicaHistory } from "../../../fleet/history.ts";
import { isPast } from "../../../fleet/launches.ts";
import type { Failure } from "../../../fleet/ledger.ts";
import { failedLast, failureMark } from "../../../fleet/plan/memory.ts";
import { runOf } from "../../../fleet/runs.ts";
import { isPaused } from "../../../fleet/stages.ts";
import { plural } from "../../../fleet/text.ts";
import type { TroubleKind } from "../../trouble-kinds.ts";
import { outageKey } from "./blame.ts";
import { mayBeExcused } from "./excuses.ts";
import type { JobsDraft } from "./reducer.ts";

/** For a person to look at its machine. */
const keptMs = 60 * 60_000;

/** What the ledger should record, once it is to lose its seat. */
export function failureOf(draft: JobsDraft, view: GangView, past: ReplicaHistory): Failure | undefined {
  const { outage, attempt } = past;
  const { ledger } = draft.seen;
  const { replica, role, slice } = view.gang;
  const failure = { mark: failureMark(replica, role, ledger.desired, runOf(replica, role, ledger)), attempt };
  const needs = view.gang.needs.find((other) => failedLast(ledger.failed[other], draft.history[other]?.attempt));
  if (needs && (view.state === "waiting" || (outage?.step && view.state !== "unknown"))) return { ...failure, needs };
  if (outage?.step !== "give-up" || view.state === "unknown" || outage.key !== outageKey(view)) return undefined;
  if (outage.kind === "timed-out") return failure;
  const wouldBill = slice.pool.idle === "release" && !role.serves && ledger.releasesFailed;
  // The loss of a slice that has been released would never be heard of.
  const isFollowed = Object.values(ledger.lineUp).some(({ hosts }) => hosts[0] === view.gang.hosts[0]);
  if (slice.pool.idle === "release" && !isFollowed && mayBeExcused(past)) return undefined;
  const leaves = role.points || role.launch || (wouldBill && draft.isDue(outage.dueAt + keptMs));
  return leaves ? { ...failure, exitCode: outage.exitCode, why: role.launch && outage.why } : undefined;
}

/** A sweep's failures are one trouble. */
export function flagFailures({ seen: { ledger }, history, troubles }: JobsDraft, excused: readonly string[]): void {
  if (Object.keys(ledger.failed).length === 0) return;
  for (const role of enabledRoles(ledger).filter(({ deployment }) => !isPast(deployment, ledger))) {
    const failed = role.replicas.filter(
      (replica) => failedLast(ledger.failed[replica], history[replica]?.attempt) && !excused.includes(replica),
    );
    const fix =
      role.points && role.workdir ? `run tpu-fleet up ${failed[0]} --new-code for that point alone` : "run up";
    const next = role.launch
      ? `launch it again, or run tpu-fleet restart ${role.deployment}; to dismiss it, stop it`
      : `fix it and ${fix}, or run tpu-fleet restart --failed ${role.id}`;
    const whyOf = (replica: string): string =>
      ledger.failed[replica]?.needs
        ? `it needs ${ledger.failed[replica].needs}`
        : (history[replica]?.outage?.why ?? "it was given up on");
    for (const replica of role.points ? [] : failed)
      troubles.push({
        key: `gave-up/${replica}`,
        kind: "gave-up",
        replica,
        reason: `${replica}: ${whyOf(replica)}`,
        next,
      });
    const [replica] = failed;
    if (!role.points || !replica) continue;
    const share = `${failed.length} of ${plural(role.replicas.length, "point")} of ${role.id} failed`;
    const [kind, reason]: [TroubleKind, string] = isPaused(role, ledger)
      ? ["paused", `${share} alike and none has finished, so no more are started: ${whyOf(replica)}`]
      : ["gave-up", `${share}${onOneSlice(failed, history)}; see tpu-fleet jobs ${role.id}`];
    troubles.push({ key: `${kind}/${role.id}`, kind, replica, reason, next });
  }
}

/** That is no proof against the machine, so it is left to a person. */
function onOneSlice(failed: readonly string[], jobs: JobsDraft["history"]): string {
  const [slice, ...others] = new Set(failed.map((point) => jobs[point]?.outage?.slice));
  return slice && others.length === 0 && failed.length > 2 ? `, all on ${slice}, which may be at fault` : "";
}
