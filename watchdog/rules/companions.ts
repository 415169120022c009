// The slices that a repair must take along, although nothing is wrong with them.
import { sliceOf } from "../../fleet/layout.ts";
import type { Plan } from "../../fleet/plan/types.ts";
import { isOwnHead } from "../../fleet/roles.ts";
import type { GangView, Views } from "../assess.ts";

export function companionsOf(repaired: readonly string[], plan: Plan, views: Views): string[] {
  const gangs = [...neededBy(repaired, views), ...followersOf(repaired, plan, views)];
  return gangs.flatMap(({ gang, node }) => (node ? gang.slice.name : []));
}

/** A role is known to be ready only through its own Commands. */
function neededBy(repaired: readonly string[], views: Views): Set<GangView> {
  const gangs = new Set(
    [...views.values()].filter(({ gang, state }) => repaired.includes(gang.slice.name) && state !== "running"),
  );
  for (const { gang } of gangs)
    for (const view of gang.needs.flatMap((replica) => views.get(replica) ?? [])) gangs.add(view);
  return gangs;
}

/** A Ray head's `ready` may wait for its role's other replicas, which must first be given its new address. */
function followersOf(repaired: readonly string[], { ledger }: Plan, views: Views): GangView[] {
  const isRepaired = (replica: string): boolean => repaired.includes(sliceOf(ledger.placements[replica]?.hosts ?? []));
  return [...views.values()].filter(
    ({ gang: { replica, role, needs } }) =>
      role.ready && needs.some((other) => isOwnHead(replica, other) && isRepaired(other)),
  );
}
