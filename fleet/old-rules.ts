// Release 0.1.0 shipped other files and ran commands in another way. So that an upgrade restarts and reruns nothing,
// a role keeps those rules until someone edits it.
import { digest } from "./collections.ts";
import type { Desired } from "./ledger.ts";
import { type Role, rolesOf, workOf } from "./roles.ts";
import { restartingSettings } from "./specs.ts";

/**
 * "all" while nothing that restarts the role has changed. "files" while its work has not, since a new snapshot would
 * run its finished replicas again. `desired` must have the snapshot that the old rules give.
 */
export function oldRulesOf(role: Role, desired: Desired, before: Desired): Desired["oldRules"][string] | undefined {
  const was = rolesOf(before.config).find(({ id }) => id === role.id);
  const rules = before.oldRules[role.id];
  if (!was || !rules || workOf(role, desired) !== workOf(was, before)) return undefined;
  const pools = role.pools.filter((pool) => was.pools.includes(pool));
  const settings = (of: Role, within: Desired): string =>
    digest([restartingSettings(of, within), pools.map((pool) => within.config.quota[pool]?.env)]);
  return settings(role, desired) === settings(was, before) ? rules : "files";
}
