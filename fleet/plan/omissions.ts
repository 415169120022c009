// A missing key or an empty value is no wish to delete: a typo, a bad merge or a slip in an editor looks the same.
import { groupBy } from "../collections.ts";
import { isEmpty } from "../config/fields.ts";
import { nameOf, valueAt } from "../config/tree.ts";
import { bySlice, layoutOf, poolNameOf } from "../layout.ts";
import type { Desired } from "../ledger.ts";
import { roleIdOf, rolesOf } from "../roles.ts";
import { namesOf } from "../text.ts";
import { editedMismatches, isLive } from "./findings.ts";
import type { PlanInput, SlicePlan } from "./types.ts";

export const isStated = ({ written }: Desired, ...path: string[]): boolean => !isEmpty(valueAt(written, path));

interface Omission {
  readonly what: string;
  readonly fix: string;
}

/** A refusal for each thing that the config has stopped saying, and that would cost a slice. */
export function omissions(slices: readonly SlicePlan[], input: PlanInput): string[] {
  const found = slices.flatMap((slice) => {
    const omission = slice.condition !== "foreign" && (inPool(slice, input) ?? inRoles(slice, input));
    return omission ? { ...omission, name: slice.name } : [];
  });
  return [...groupBy(found, ({ what }) => what)].map(
    ([what, some]) => `${what}, which would delete ${namesOf(some)}: ${some[0]?.fix}`,
  );
}

function inPool(plan: SlicePlan, { desired, ledger }: PlanInput): Omission | undefined {
  const before = layoutOf(ledger.desired.config).get(plan.name);
  const build = plan.node ?? plan.request;
  if (!before || !(build || plan.hiddenIn)) return undefined;
  const { poolName, pool: was } = before;
  const pool = desired.config.quota[poolName];
  const keyOf = (...keys: string[]): string => nameOf(["quota", poolName, ...keys]);

  if (plan.slice) {
    if (!build) return undefined;
    // Even a dead spot slice: its successor would cost three times as much.
    const says = (key: string): boolean => isStated(desired, "quota", poolName, key);
    const key = editedMismatches(build, was, plan.slice.pool).find(
      (each) => !says(each) && !(each === "capacity" && says("reservation")),
    );
    if (!key) return undefined;
    const fix = `write ${key}: ${was[key]} to keep them, or ${key}: ${plan.slice.pool[key]} to replace them`;
    return { what: `${keyOf(key)} is missing or empty`, fix };
  }
  if (!isLive(plan)) return undefined;
  if (!pool) {
    const fix = "put it back. To remove or rename a pool, first set its count: 0 and run up";
    return { what: `${keyOf()} is gone`, fix };
  }
  if (before.number <= pool.count || isStated(desired, "quota", poolName, "count")) return undefined;
  const fix = `write count: ${was.count} to keep them, or count: ${pool.count} to release them`;
  return { what: `${keyOf("count")} is missing or empty`, fix };
}

/** Under `idle: release`, a slice goes when its work does. */
function inRoles(plan: SlicePlan, { desired, ledger, learnt }: PlanInput): Omission | undefined {
  if (!plan.slice || !plan.unwanted || !isLive(plan)) return undefined;
  const [was, now] = [rolesOf(ledger.desired.config), rolesOf(desired.config)];
  const idle = `${poolNameOf(plan.name)} has idle: release`;
  for (const [replica, { hosts }] of Object.entries(ledger.placements)) {
    const before = bySlice(hosts).has(plan.name) && was.find(({ id }) => id === roleIdOf(replica));
    if (!before || before.serves || learnt?.ended?.has(replica)) continue;
    const path = ["deployments", before.deployment, "roles", before.name];
    const role = now.find(({ id }) => id === before.id);
    const deployment = desired.config.deployments[before.deployment];
    if (deployment && !deployment.enabled) continue;
    if (!role) {
      const fix = "put it back. To remove it, first set its count: 0, or its deployment's enabled: false, and run up";
      return { what: `${nameOf(path)} is gone and ${idle}`, fix };
    }
    if (role.points || role.replicas.includes(replica) || isStated(desired, ...path, "count")) continue;
    const fix = `write count: ${before.replicas.length} to keep them, or count: 1 to release them`;
    return { what: `${nameOf([...path, "count"])} is missing or empty and ${idle}`, fix };
  }
  return undefined;
}
