// Which roles may not start work just now: those that come after others, and sweeps that are going wrong.

import { groupBy } from "./collections.ts";
import type { Ledger } from "./ledger.ts";
import { indexOf, type Role, roleIdOf, siblingsOf, withIdleHelpers } from "./roles.ts";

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

/** Those of them that have not. `done` is as `doneReplicas` gives it. */
export const awaitedStages = (role: Role, roles: readonly Role[], done: ReadonlySet<string>): Role[] =>
  earlierStages(role, roles).filter(({ id, replicas }) =>
    replicas.length > 0 ? !replicas.every((replica) => done.has(replica)) : !done.has(id),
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
