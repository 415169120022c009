// Which roles may not start work just now: those that come after others, and sweeps that are going wrong.

import { groupBy } from "./collections.ts";
import type { Ledger } from "./ledger.ts";
import { indexOf, neededReplicas, type Role, roleIdOf, servedReplica, siblingsOf, withIdleHelpers } from "./roles.ts";

/** This many points have to fail alike, with none finished, for their sweep to be paused. */
export const pauseAfter = 3;

export function withAllItNeeds(role: Role, roles: readonly Role[]): Role[] {
  const together = new Set([role]);
  for (const { needs, alongside, deployment } of together)
    for (const other of siblingsOf(deployment, alongside ? [...needs, alongside] : needs, roles)) together.add(other);
  return [...together];
}

/** The roles that must have finished before it starts: its own `after`, and that of each role which it cannot run without. */
export const earlierStages = (role: Role, roles: readonly Role[]): Role[] => [
  ...new Set(withAllItNeeds(role, roles).flatMap(({ deployment, after }) => siblingsOf(deployment, after, roles))),
];

/** Ray's workers end when their head does. */
export const hasSelfEnd = ({ framework }: Role, replica: string): boolean =>
  framework !== "ray" || indexOf(replica) === 0;

/** Those of them that have not. `over` has the replicas that are done or stopped. */
export const awaitedStages = (role: Role, roles: readonly Role[], over: ReadonlySet<string>): Role[] =>
  earlierStages(role, roles).filter(({ id, replicas }) =>
    replicas.length > 0 ? !replicas.every((replica) => over.has(replica)) : !over.has(id),
  );

/** The replicas that have finished or have nothing left to serve, and the ids of roles that had finished before `count: 0`. */
export function doneAmong(
  roles: readonly Role[],
  { runs, finished, oldWork }: Pick<Ledger, "runs" | "finished" | "oldWork">,
): Set<string> {
  const done = withIdleHelpers(new Set(Object.keys(finished)), roles);
  for (const role of roles.filter(({ replicas }) => replicas.length === 0)) {
    const had = Object.keys(runs).filter((replica) => roleIdOf(replica) === role.id && hasSelfEnd(role, replica));
    if (had.length > 0 ? had.every((replica) => replica in finished) : oldWork[role.id]?.wasSkipped) done.add(role.id);
  }
  return done;
}

/**
 * What a person has stopped, and the replicas that cannot run without that. A later stage does without some points
 * of a sweep, but not without the whole sweep, whose id is then among these.
 */
export function stoppedAmong(roles: readonly Role[], named: readonly string[], done: ReadonlySet<string>): Set<string> {
  const stopped = new Set(named.filter((each) => !done.has(each)));
  const has = (replica: string): boolean => stopped.has(replica);
  const isOff = ({ id, points, replicas }: Role): boolean =>
    replicas.some(has) && (!points || has(id) || replicas.every(has));
  for (let before = 0; before !== stopped.size; ) {
    before = stopped.size;
    for (const role of roles) {
      const followsOff = earlierStages(role, roles).some(isOff);
      const lacksNeed = followsOff || neededReplicas(role, `${role.id}/1`, roles).some(has);
      for (const replica of role.replicas.filter((each) => !done.has(each)))
        if (lacksNeed || (role.serves && has(servedReplica(role, replica)))) {
          stopped.add(replica);
          if (lacksNeed) stopped.add(role.id);
        }
    }
  }
  return stopped;
}

/** By role id, the replica whose failure keeps it from starting. */
export function blockedRoles(roles: readonly Role[], failed: ReadonlySet<string>): Map<string, string> {
  const blocked = new Map<string, string>();
  for (let before = -1; before !== blocked.size; ) {
    before = blocked.size;
    for (const role of roles.filter(({ id }) => !blocked.has(id)))
      for (const { id, replicas } of [
        ...earlierStages(role, roles),
        ...siblingsOf(role.deployment, role.needs, roles),
      ]) {
        const cause = blocked.get(id) ?? replicas.find((replica) => failed.has(replica));
        if (cause) blocked.set(role.id, cause);
      }
  }
  return blocked;
}

export function isPaused(
  { points, replicas }: Role,
  { finished, failed }: Pick<Ledger, "finished" | "failed">,
): boolean {
  if (!points || replicas.some((replica) => replica in finished)) return false;
  const codes = replicas.flatMap((replica) => failed[replica]?.exitCode ?? []);
  const isCommon = [...groupBy(codes, (code) => code).values()].some(({ length }) => length >= pauseAfter);
  return isCommon && replicas.some((replica) => !(replica in failed));
}
