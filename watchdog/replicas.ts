// What has become of each replica. Every command shows this as it is.

import { backoffMs } from "../fleet/backoff.ts";
import { isReleaseDue } from "../fleet/expiry.ts";
import type { GangState, GangView } from "../fleet/gang-state.ts";
import { doneReplicas, enabledRoles, overReplicas, stoppedReplicas } from "../fleet/gangs.ts";
import { reportOf } from "../fleet/host-status.ts";
import type { Ledger } from "../fleet/ledger.ts";
import { waitReasons } from "../fleet/plan/waits.ts";
import { type Role, roleIdOf, withIdleHelpers } from "../fleet/roles.ts";
import { currentRun } from "../fleet/runs.ts";
import { awaitedStages, blockedRoles, isPaused } from "../fleet/stages.ts";
import type { Situation } from "./rules/draft.ts";
import { mayBeExcused } from "./rules/jobs/excuses.ts";
import type { Decision } from "./types.ts";

export type ReplicaState =
  Exclude<GangState, "pending" | "unset"> | "starting" | "saving" | "gave-up" | "blocked" | "paused" | "stopped";

export interface FinalFailure {
  readonly why: string;
  readonly exitCode: number;
}

export interface ReplicaStatus {
  readonly state: ReplicaState;
  /** When its latest attempt began, and when its first host ended that, on our clock rather than the hosts'. */
  readonly startedAt?: number;
  readonly endedAt?: number;
  readonly exitCode?: number;
  /** Only a person can make it finish now. */
  readonly failure?: FinalFailure;
  /** What a replica that is `waiting` waits for. */
  readonly waitsFor?: string;
  /** It has finished, failed for good or been stopped, or is a helper with no one left to serve. */
  readonly isOver: boolean;
}

type Judged = Pick<Decision, "history" | "plan">;

/** For a watchdog to notice a crash, save the log and stop the gang. */
const reactionMs = 10_000;
const onErrorMs = 60_000;

/** Of every replica of the enabled roles. */
export function replicasOf(seen: Situation, judged: Judged): Map<string, ReplicaStatus> {
  const states = statesOf(seen, judged);
  const failures = failuresOf(seen, judged, states);
  const ended = [...states].flatMap(([replica, state]) => (state === "finished" || state === "stopped" ? replica : []));
  const waitOf = waitReasons(judged.plan, seen.ledger);
  const over = withIdleHelpers(new Set([...ended, ...failures.keys()]), enabledRoles(seen.ledger));
  const statusOf = (replica: string, state: ReplicaState): ReplicaStatus => {
    const view = seen.gangs.get(replica);
    return {
      state,
      startedAt: timeOf(seen, view, "startedAt"),
      endedAt: timeOf(seen, view, "endedAt"),
      exitCode: state === "finished" || state === "saving" ? 0 : (view ?? seen.ledger.failed[replica])?.exitCode,
      failure: failures.get(replica),
      waitsFor: state === "waiting" ? waitOf(replica) : undefined,
      isOver: over.has(replica),
    };
  };
  return new Map([...states].map(([replica, state]) => [replica, statusOf(replica, state)]));
}

/** Those in the plan that still stand. */
const recordedFailures = (ledger: Ledger, { plan }: Judged): string[] =>
  Object.keys(ledger.failed).filter((replica) => replica in (plan?.ledger ?? ledger).failed);

function statesOf({ ledger, gangs }: Situation, judged: Judged): Map<string, ReplicaState> {
  const { history, plan } = judged;
  const hidden = new Set(plan?.slices.flatMap(({ name, hiddenIn }) => (hiddenIn ? name : [])));
  const roles = enabledRoles(ledger);
  const planned = plan?.ledger ?? ledger;
  const done = doneReplicas(planned);
  const gaveUp = Object.keys(history.jobs).filter((replica) => history.jobs[replica]?.outage?.step === "give-up");
  const unseated = new Set(recordedFailures(ledger, judged));
  const failed = new Set([...unseated, ...gaveUp]);
  const blocked = blockedRoles(roles, failed);
  const paused = new Set(roles.flatMap((role) => (isPaused(role, planned) ? role.id : [])));
  const unseatedHelpers = withIdleHelpers(unseated, roles);
  const stateOf = (replica: string): ReplicaState => {
    if (done.has(replica)) return currentRun(replica, planned)?.savingOn ? "saving" : "finished";
    if (stoppedReplicas(planned).has(replica)) return "stopped";
    const { outage } = history.jobs[replica] ?? {};
    if (failed.has(replica)) return "gave-up";
    if ((blocked.has(roleIdOf(replica)) || unseatedHelpers.has(replica)) && !gangs.has(replica)) return "blocked";
    if (paused.has(roleIdOf(replica)) && !gangs.has(replica)) return "paused";
    const state = gangs.get(replica)?.state ?? "waiting";
    if (state === "waiting" && hidden.has(gangs.get(replica)?.gang.slice.name ?? "")) return "unknown";
    // Stopping a gang after a failure must not make it look merely interrupted.
    if (state === "interrupted" && (outage?.kind === "crashed" || outage?.kind === "hung")) return outage.kind;
    return state === "pending" ? "starting" : state === "unset" ? "interrupted" : state;
  };
  // A per-host helper has numbers to spare on the smaller of its pools' slices.
  const replicas = roles.flatMap((role) =>
    role.replicas.filter((replica) => role.stride === 1 || replica in ledger.placements || done.has(replica)),
  );
  return new Map(replicas.map((replica) => [replica, stateOf(replica)]));
}

function failuresOf(
  seen: Situation,
  judged: Judged,
  states: ReadonlyMap<string, ReplicaState>,
): Map<string, FinalFailure> {
  const [{ ledger, gangs, statuses, unwatched }, { history, plan }] = [seen, judged];
  const failures = new Map<string, FinalFailure>();
  const fail = (replica: string, why: string, exitCode?: number): unknown =>
    failures.set(replica, { why, exitCode: exitCode || 1 });
  // A watchdog may yet put these failures down to a machine that is about to be lost.
  const doubted = new Set(
    unwatched ? [] : Object.keys(history.jobs).filter((each) => mayBeExcused(history.jobs[each])),
  );
  for (const [replica, view] of gangs) {
    const [state, outage] = [states.get(replica), history.jobs[replica]?.outage];
    const why = outage?.why ?? view.why ?? "it failed";
    // A hung job's code is only that of our own signal.
    const exitCode = view.state === "crashed" ? view.exitCode : outage?.exitCode;
    // The history may be from before a restart, which its hosts are about to report.
    const isInDoubt = unwatched ? view.state === "unknown" : view.targets?.some(({ host }) => !statuses.has(host));
    if (state === "gave-up" && !isInDoubt && !doubted.has(replica))
      fail(replica, `${why}, and it was given up on`, exitCode);
    else if (unwatched === "for good" && (state === "crashed" || state === "hung"))
      fail(replica, `${why}, and no watchdog runs to restart it`, exitCode);
    else if (unwatched && state === "crashed" && isAbandoned(seen, view, outage?.at))
      fail(replica, `${why}, and nothing has restarted it`, exitCode);
  }
  for (const replica of recordedFailures(ledger, judged).filter((each) => !doubted.has(each))) {
    const why = history.jobs[replica]?.outage?.why ?? ledger.failed[replica]?.why ?? "it failed";
    fail(replica, `${why}, and it was given up on`, ledger.failed[replica]?.exitCode);
  }
  const blocked = blockedRoles(enabledRoles(ledger), new Set(failures.keys()));
  const [roles, over] = [enabledRoles(ledger), overReplicas(plan?.ledger ?? ledger)];
  const offBefore = (role: Role): Role | undefined =>
    awaitedStages(role, roles, over).flatMap((stage) => (stage.count === 0 ? stage : (offBefore(stage) ?? [])))[0];
  const stagesOff = new Map(roles.map((role) => [role.id, offBefore(role)?.id]));
  const seated = new Set([...gangs.keys(), ...doubted].map(roleIdOf));
  const isReleased = isReleaseDue(ledger, seen.cloud);
  const standing = new Set<unknown>(plan?.slices.flatMap(({ name, node }) => (node ? name : [])));
  for (const [replica, state] of states) {
    const off = state === "waiting" && stagesOff.get(roleIdOf(replica));
    if (off) fail(replica, `it waits for ${off}, which has count: 0 and has not finished`);
    const isDue = !["finished", "saving", "stopped"].includes(state);
    const cause = isDue && !gangs.has(replica) && blocked.get(roleIdOf(replica));
    if (cause) fail(replica, `it waits for ${cause}`, failures.get(cause)?.exitCode);
    // A point that is still running may yet finish, and so lift the pause.
    if (state === "paused" && !seated.has(roleIdOf(replica))) fail(replica, "its sweep is paused");
    if (ledger.isGoing && state === "waiting") fail(replica, "the fleet is being taken down");
    if (isReleased && state === "waiting" && !standing.has(gangs.get(replica)?.gang.slice.name))
      fail(replica, "the grant has ended");
  }
  const isDown = (replica: string): boolean =>
    !["running", "saving", "finished", "unknown"].includes(states.get(replica) ?? "");
  // A map's iterator also visits what is added meanwhile, which carries a failure down a chain of needs.
  for (const [cause, { exitCode }] of failures)
    for (const [replica, { gang }] of gangs)
      if (gang.needs.includes(cause) && !failures.has(replica) && isDown(replica))
        fail(replica, `it needs ${cause}`, exitCode);
  return failures;
}

/**
 * A watchdog may be starting, or taking over from another. So with none in sight, a crash is final only once it has
 * stood for longer than any watchdog would have let it.
 */
function isAbandoned(seen: Situation, view: GangView, noticedAt = seen.now): boolean {
  const { role, replica, hosts } = view.gang;
  const pauseMs = backoffMs(seen.settings.backoff, Math.min(view.attempt, role.restarts) - 1, replica);
  const stopMs = (role.onError ? onErrorMs : 0) + (hosts.length > 1 ? role.stopGrace : 0);
  const downMs = seen.now - (timeOf(seen, view, "endedAt") ?? noticedAt);
  return !seen.lockHolder && downMs > reactionMs + stopMs + 1.25 * pauseMs;
}

/** The earliest on any of its hosts. */
function timeOf(seen: Situation, view: GangView | undefined, field: "startedAt" | "endedAt"): number | undefined {
  const times = view?.targets?.flatMap((target) => {
    const report = reportOf(target, seen.statuses);
    if (typeof report !== "object") return [];
    const time = report.jobs.find(({ replica, hash }) => replica === view.gang.replica && hash === view.hash)?.[field];
    return time ? seen.now - (report.now - time) : [];
  });
  return times?.length ? Math.min(...times) : undefined;
}
