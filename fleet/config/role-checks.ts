// Mistakes in how roles are put together: sweeps, stages, gangs of slices, and whether they all have room.

import { groupBy } from "../collections.ts";
import { layoutOf } from "../layout.ts";
import { mostPoints, sizeOf } from "../matrix.ts";
import { idleSeats, place } from "../placement.ts";
import type { Role } from "../roles.ts";
import { earlierStages, withAllItNeeds } from "../stages.ts";
import { plural, suggest } from "../text.ts";
import type { Mistake } from "./cross-check.ts";
import type { Config } from "./schema.ts";

export function pathOf(role: Role, ...keys: string[]): string[] {
  return ["deployments", role.deployment, "roles", role.name, ...keys];
}

type Siblings = ReadonlyMap<string, Role>;

export function* orderMistakes(role: Role, siblings: Siblings): Generator<Mistake> {
  for (const key of ["needs", "after"] as const)
    for (const name of role[key].filter((other) => !siblings.has(other)))
      yield {
        path: pathOf(role, key),
        fix: `this deployment has no role ${name}: ${suggest(name, [...siblings.keys()])}`,
      };
  const cycle = cycleFrom(role, siblings);
  if (cycle) yield { path: pathOf(role, cycle.key), fix: `${cycle.text}, so none could start; remove one of these` };
  if (role.alongside && role.after.length > 0)
    yield { path: pathOf(role, "after"), fix: `a helper runs when ${role.alongside} does; put after on that role` };
  for (const name of role.after.filter((other) => siblings.get(other)?.alongside))
    yield { path: pathOf(role, "after"), fix: `${name} is a helper; name the role that it runs alongside` };
}

function cycleFrom(start: Role, siblings: Siblings): { key: string; text: string } | undefined {
  const trails = [{ name: start.name, text: start.name, key: "" }];
  const seen = new Set<string>();
  for (const trail of trails) {
    const { needs = [], after = [], alongside } = siblings.get(trail.name) ?? {};
    // A helper and its role may wait for each other to be ready, but not for a stage that waits for them.
    const beside = alongside && trail.text.includes(" is after ") ? [alongside] : [];
    const steps = { needs, "is after": after, "is alongside": beside };
    for (const [verb, names] of Object.entries(steps))
      for (const name of names) {
        const next = { name, text: `${trail.text} ${verb} ${name}`, key: trail.key || verb.replace("is ", "") };
        if (name === start.name) return next;
        if (!seen.has(name)) trails.push(next);
        seen.add(name);
      }
  }
  return undefined;
}

export function* sweepMistakes(role: Role, siblings: Siblings): Generator<Mistake> {
  const at = (key: string, fix: string): Mistake => ({ path: pathOf(role, key), fix });
  for (const name of role.needs.filter((other) => siblings.get(other)?.matrix))
    yield at("needs", `${name} is a sweep, whose points are never all running; did you mean after?`);
  if (siblings.get(role.alongside ?? "")?.matrix)
    yield at("alongside", "a sweep takes no helper; start it in the sweep's own command");
  if (role.sample && !role.matrix) yield at("sample", "give the role a matrix to draw from, or remove sample");
  if (!role.matrix) return;
  if (!role.sample && sizeOf(role.matrix) > mostPoints) {
    const excess = `its ${plural(sizeOf(role.matrix), "point")} are past the limit of ${mostPoints.toLocaleString("en-US")}`;
    yield at("matrix", `${excess}; use fewer values, or set sample`);
  }
  if (role.alongside) yield at("matrix", "a helper cannot be a sweep; remove alongside");
  if (role.framework === "ray") yield at("matrix", "a Ray role is one cluster; give it its tasks with ray job submit");
  for (const name of new Set(role.matrix.flatMap(Object.keys)))
    if (Object.hasOwn(role.env, name) || role.secrets.includes(name))
      yield at("matrix", `${name} is also in its env or secrets; remove one of the two`);
}

/** Google's limits, and ours. */
export function* multisliceMistakes(role: Role, { quota }: Config): Generator<Mistake> {
  if (role.slices === 1) return;
  const at = (fix: string): Mistake => ({ path: pathOf(role, "slices"), fix });
  if (role.alongside) yield at("a helper is on all the slices of the role that it serves; remove slices");
  if (role.per === "host" || role.processes > 1)
    yield at("multislice takes whole slices, with one process on each host; remove per and processes");
  if (role.framework && !["jax", "pytorch"].includes(role.framework))
    yield at(`Google supports multislice for JAX and PyTorch only, and its framework is ${role.framework}`);
  for (const name of role.pools) {
    const pool = Object.hasOwn(quota, name) ? quota[name] : undefined;
    if (pool && ["v2", "v3"].includes(pool.acceleratorType.family))
      yield at(`multislice needs v4 or later, and ${name} has ${pool.acceleratorType.type}`);
    if (pool && pool.zone.length > 1)
      yield at(
        `its slices must be in one zone, and ${name} has several; give each zone a pool, and list those in pool`,
      );
  }
}

/**
 * Places each role on an empty fleet, with the same code that will place it for real. Beside it are those that it cannot
 * be expected to wait for: not a sweep, another stage or another priority.
 */
export function* misfits(sound: readonly Role[], config: Config): Generator<Mistake> {
  const roles = sound.filter((role) => role.enabled);
  const layout = layoutOf(config);
  const companyOf = (role: Role): string => {
    const host = roles.find(({ id }) => id === role.serves) ?? role;
    return host.matrix ? host.id : `${host.priority} ${earlierStages(host, roles).map(({ id }) => id)}`;
  };
  for (const together of groupBy(roles, companyOf).values()) {
    const needed = new Set(together.flatMap((role) => withAllItNeeds(role, roles)));
    const seats = place({ layout, roles: [...needed], offers: idleSeats(layout), before: {}, needsSeat: () => true });
    for (const role of together) {
      if (role.alongside && (role.count === undefined || !together.some(({ id }) => id === role.serves))) continue;
      const placed = role.replicas.filter((replica) => seats.has(replica)).length;
      const wanted = role.matrix ? Math.min(1, role.count ?? 1) : (role.count ?? 1);
      if (placed >= wanted) continue;
      const room = role.alongside
        ? `beside ${role.alongside}`
        : `in ${role.pools.join(" and ")}${role.matrix && role.needs.length === 0 ? "" : ", beside the other enabled roles"}`;
      const each = role.slices > 1 ? ` of ${role.slices} slices` : "";
      const fix = `only ${placed} of ${plural(wanted, "replica")}${each} would fit ${room}; lower it, or raise the pool's count`;
      yield { path: pathOf(role, role.slices > 1 && wanted === 1 ? "slices" : "count"), fix };
    }
  }
}
