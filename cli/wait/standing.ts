// Whether the replicas that a script waits for have ended, and how.
import { backoffMs } from "../../fleet/backoff.ts";
import { isReleaseDue } from "../../fleet/expiry.ts";
import type { GangView } from "../../fleet/gang-state.ts";
import { enabledRoles } from "../../fleet/gangs.ts";
import { roleIdOf, withIdleHelpers } from "../../fleet/roles.ts";
import { blockedRoles } from "../../fleet/stages.ts";
import type { Round } from "../../watchdog/types.ts";
import { isDialling, type ReplicaState, recordedFailures, replicaStates, timesOf } from "../shared/replicas.ts";

export interface Standing {
  readonly finished: readonly string[];
  readonly failed: readonly { readonly replica: string; readonly why: string; readonly exitCode: number }[];
  /** `since` is when we first saw that attempt in that state. */
  readonly left: readonly {
    readonly replica: string;
    readonly state: ReplicaState;
    readonly attempt?: number;
    readonly since: number;
  }[];
}

/** For a watchdog to notice a crash, save the log and stop the gang. */
const reactionMs = 10_000;
const onErrorMs = 60_000;

/**
 * A watchdog may be starting, or taking over from another. So with none in sight, a crash is final only once it has
 * stood for longer than any watchdog would have let it.
 */
function isAbandoned(round: Round, view: GangView, seenSince: number): boolean {
  if (round.seen.lockHolder) return false;
  const { role, replica } = view.gang;
  const { backoff } = round.seen.ledger.desired.config.watchdog;
  const pauseMs = backoffMs(backoff, Math.min(view.attempt, role.restarts) - 1, replica);
  const stopMs = (role.onError ? onErrorMs : 0) + (view.gang.hosts.length > 1 ? role.stopGrace : 0);
  const { endedAt = seenSince } = timesOf(round, view);
  return round.at - endedAt > reactionMs + stopMs + 1.25 * pauseMs;
}

/** `isWatched` says that a watchdog runs. */
export function standingOf(
  round: Round,
  replicas: readonly string[],
  isWatched: boolean,
  earlier?: Standing,
): Standing {
  const states = replicaStates(round);
  const { gangs, history } = round.decision;
  const before = new Map(earlier?.left.map((each) => [each.replica, each]));
  const sinceOf = (replica: string): number => {
    if (earlier?.failed.some((each) => each.replica === replica)) return 0;
    const { state, attempt, since = round.at } = before.get(replica) ?? {};
    return state === states.get(replica) && attempt === gangs.get(replica)?.attempt ? since : round.at;
  };
  const failures = new Map<string, { why: string; exitCode: number }>();
  for (const [replica, view] of gangs) {
    const state = states.get(replica);
    const why = history.jobs[replica]?.outage?.why ?? view.why ?? "it failed";
    // A hung job's code is only that of our own signal.
    const exitCode = (view.state === "crashed" ? view.exitCode : history.jobs[replica]?.outage?.exitCode) || 1;
    // The history may be from before a restart, which its hosts are about to report.
    if (state === "gave-up" && !isDialling(round, view) && (isWatched || view.state !== "unknown"))
      failures.set(replica, { why: `${why}, and it was given up on`, exitCode });
    else if (state === "crashed" && !isWatched && isAbandoned(round, view, sinceOf(replica)))
      failures.set(replica, { why: `${why}, and nothing has restarted it`, exitCode });
  }
  for (const [replica, { exitCode = 1 }] of recordedFailures(round))
    failures.set(replica, {
      why: `${history.jobs[replica]?.outage?.why ?? "it failed"}, and it was given up on`,
      exitCode,
    });
  const roles = enabledRoles(round.seen.ledger);
  const blocked = blockedRoles(roles, new Set(failures.keys()));
  const seated = new Set([...gangs.keys()].map(roleIdOf));
  for (const [replica, state] of states) {
    const cause = state !== "finished" && !gangs.has(replica) && blocked.get(roleIdOf(replica));
    if (cause) failures.set(replica, { why: `it waits for ${cause}`, exitCode: failures.get(cause)?.exitCode ?? 1 });
    // A point that is still running may yet finish, and so lift the pause.
    if (state === "paused" && !seated.has(roleIdOf(replica)))
      failures.set(replica, { why: "its sweep is paused", exitCode: 1 });
  }
  const released = isReleaseDue(round.seen.ledger, round.seen.cloud);
  const standing = new Set<unknown>(round.decision.plan?.slices.flatMap(({ name, node }) => (node ? name : [])));
  for (const [replica, state] of states)
    if (released && state === "waiting" && !standing.has(gangs.get(replica)?.gang.slice.name))
      failures.set(replica, { why: "the grant has ended", exitCode: 1 });
  // A map's iterator also visits what is added meanwhile, which carries a failure down a chain of needs.
  for (const [cause, { exitCode }] of failures)
    for (const [replica, { gang }] of gangs)
      if (
        gang.needs.includes(cause) &&
        !failures.has(replica) &&
        !["running", "finished", "unknown"].includes(states.get(replica) ?? "")
      )
        failures.set(replica, { why: `it needs ${cause}`, exitCode });
  // A script must not take a job that someone has switched off for one that finished.
  const configured = new Set(roles.flatMap((role) => role.replicas));
  for (const replica of replicas.filter((each) => !configured.has(each)))
    failures.set(replica, { why: "it was removed or switched off", exitCode: 1 });

  const finished = [...states].flatMap(([replica, state]) => (state === "finished" ? replica : []));
  const over = withIdleHelpers(new Set([...finished, ...failures.keys()]), roles);
  return {
    finished: replicas.filter((replica) => states.get(replica) === "finished"),
    failed: replicas.flatMap((replica) => {
      const failure = failures.get(replica);
      return failure ? { replica, ...failure } : [];
    }),
    left: replicas.flatMap((replica) => {
      const state = states.get(replica);
      return state && !over.has(replica)
        ? { replica, state, attempt: gangs.get(replica)?.attempt, since: sinceOf(replica) }
        : [];
    }),
  };
}
