import { range } from "./collections.ts";
import type { RoleConfig } from "./config/role.ts";
import type { Config } from "./config/schema.ts";
import type { Env, Snapshot } from "./job.ts";
import type { Launch } from "./launches.ts";
import { pointsOf } from "./matrix.ts";
import { memo } from "./memo.ts";

export interface Role extends RoleConfig {
  /** `deployment/role`. */
  readonly id: string;
  readonly deployment: string;
  readonly name: string;
  readonly enabled: boolean;
  /** By preference; for a helper, those of the role that it serves. */
  readonly pools: readonly string[];
  /** For a helper, the id of the role whose hosts it shares. */
  readonly serves?: string;
  /** For a helper, how many of its replicas go with each one that it serves. */
  readonly stride: number;
  /** `deployment/role/index`. */
  readonly replicas: readonly string[];
  /** For a sweep, each replica's variables. Its index is then its point's number. */
  readonly points?: ReadonlyMap<string, Env>;
  /** Set if `tpu-fleet launch` has made it, and no config has it. */
  readonly launch?: Launch;
}

/** Every role, those of disabled deployments too. */
export const rolesOf = (config: Config): readonly Role[] =>
  memo(config, "roles", () => withInheritedPriority(listRoles(config)));

function listRoles(config: Config): Role[] {
  return Object.entries(config.deployments)
    .flatMap(([deployment, { enabled, roles }]) =>
      Object.entries(roles).map(([name, role]): Role => {
        const id = `${deployment}/${name}`;
        const served = role.alongside && Object.hasOwn(roles, role.alongside) ? roles[role.alongside] : undefined;
        const pools = (served ?? role).pool ?? onlyPool(config);
        const splits = served?.per === "slice" && role.per === "host";
        const stride = splits
          ? served.slices * Math.max(1, ...pools.map((pool) => config.quota[pool]?.acceleratorType?.hosts ?? 1))
          : 1;
        const room = served ? Math.min(10_000, (served.count ?? 1) * stride) : undefined;
        const count = Math.min(role.count ?? room ?? 1, room ?? Number.POSITIVE_INFINITY);
        const points =
          role.matrix && new Map([...pointsOf(role.matrix, role.sample)].map(([n, point]) => [`${id}/${n}`, point]));
        const replicas = points ? [...points.keys()] : range(count).map((index) => `${id}/${index}`);
        const serves = role.alongside && `${deployment}/${role.alongside}`;
        const launch = config.launches?.[deployment];
        return { ...role, id, deployment, name, enabled, pools, serves, stride, replicas, points, launch };
      }),
    )
    .sort((a, b) => (a.id < b.id ? -1 : 1));
}

/** A role must not push aside one that it needs. */
function withInheritedPriority(roles: readonly Role[]): Role[] {
  return roles.map((role) => {
    const users = new Set([role]);
    for (const user of users) {
      const helpers = roles.filter(({ serves }) => serves === user.id);
      for (const other of [...clientsOf(user, roles), ...helpers]) users.add(other);
    }
    return { ...role, priority: Math.max(...[...users].map(({ priority }) => priority)) };
  });
}

export const siblingsOf = (deployment: string, names: readonly string[], roles: readonly Role[]): Role[] =>
  roles.filter((other) => other.deployment === deployment && names.includes(other.name));

function onlyPool(config: Config): string[] {
  const pools = Object.keys(config.quota);
  return pools.length === 1 ? pools : [];
}

export const roleIdOf = (replica: string): string => replica.slice(0, replica.lastIndexOf("/"));
export const indexOf = (replica: string): number => Number(replica.slice(replica.lastIndexOf("/") + 1));

/** The replica whose hosts this helper's replica shares. */
export function servedReplica(helper: Role, replica: string): string {
  return `${helper.serves}/${Math.floor(indexOf(replica) / helper.stride)}`;
}

/** The replicas that must be ready before this one starts, and a Ray role's head, which must have an address. */
export function neededReplicas(role: Role, replica: string, roles: readonly Role[]): string[] {
  const needed = siblingsOf(role.deployment, role.needs, roles);
  const rayHead = role.framework === "ray" && indexOf(replica) > 0 ? [`${role.id}/0`] : [];
  return [...rayHead, ...needed.flatMap((other) => other.replicas)];
}

/** Whether a replica that it needs is its Ray role's head, which may not be ready until this one has joined. */
export const isOwnHead = (replica: string, needed: string): boolean => roleIdOf(needed) === roleIdOf(replica);

/** The roles that need this one. */
export function clientsOf(role: Role, roles: readonly Role[]): Role[] {
  return roles.filter((other) => other.deployment === role.deployment && other.needs.includes(role.name));
}

/** The hash of its files, whichever bucket it is in. */
export const codeOf = (snapshot: Snapshot | undefined): string | undefined => snapshot?.object.split("/").at(-1);

/** Widens the replicas that exited 0 to those that have nothing left to serve: helpers, and Ray's workers. */
export function withIdleHelpers(finished: ReadonlySet<string>, roles: readonly Role[]): Set<string> {
  const done = new Set(finished);
  for (let before = -1; before !== done.size; ) {
    before = done.size;
    for (const role of roles) {
      if (role.framework === "ray" && done.has(`${role.id}/0`)) for (const replica of role.replicas) done.add(replica);
      if (!role.serves) continue;
      if (!clientsOf(role, roles).every((client) => client.replicas.every((replica) => done.has(replica)))) continue;
      for (const replica of role.replicas) if (done.has(servedReplica(role, replica))) done.add(replica);
    }
  }
  return done;
}
