// What is mounted for a job: its pool's disks, and its role's buckets.
import type { Mistake } from "./config/cross-check.ts";
import type { Pool } from "./config/pool.ts";
import type { Config } from "./config/schema.ts";
import type { Mount } from "./job.ts";
import { type Role, rolesOf } from "./roles.ts";

/** Google numbers them in the order in which they are attached, after the boot disk. */
function disksOf({ dataDisks }: Pool): Mount[] {
  return dataDisks.flatMap(({ mount: path, sourceDisk: disk, mode }, i) => {
    const device = `/dev/disk/by-id/google-persistent-disk-${i + 1}`;
    return path ? { path, disk, device, readOnly: mode === "READ_ONLY" } : [];
  });
}

function bucketsOf({ mounts = {} }: Role): Mount[] {
  return Object.entries(mounts).map(([path, url]) => {
    const [bucket = "", ...folders] = url.slice("gs://".length).split("/").filter(Boolean);
    return { path, bucket, folder: folders.join("/") };
  });
}

export const mountsOf = (role: Role, pool: Pool): Mount[] => [...disksOf(pool), ...bucketsOf(role)];

/** All that a pool gives its jobs, to be hashed. With no disk mounted it is the `env` alone, as it has always been. */
export function givenBy(pool: Pool): object {
  const disks = disksOf(pool);
  return disks.length > 0 ? [pool.env, disks] : pool.env;
}

const isWithin = (a: Mount, b: Mount): boolean => `${a.path}/`.startsWith(`${b.path}/`);
const sourceOf = (mount: Mount): string => ("disk" in mount ? mount.disk : `gs://${mount.bucket}/${mount.folder}`);

/** Mounts belong to the host, so those of a role, its helpers and its pool must not hide each other. */
export function* mountMistakes(config: Config): Generator<Mistake> {
  const clash = (mount: Mount, others: readonly Mount[], path: string[]): Mistake[] =>
    others
      .filter((other) => isWithin(mount, other) || isWithin(other, mount))
      .filter((other) => other.path !== mount.path || sourceOf(other) !== sourceOf(mount))
      .slice(0, 1)
      .map((other) => ({
        path,
        fix: `its hosts also have ${sourceOf(other)} at ${other.path}; use paths that lie apart`,
      }));

  for (const [name, pool] of Object.entries(config.quota))
    for (const [i, disk] of disksOf(pool).entries())
      yield* clash(disk, disksOf(pool).slice(0, i), ["quota", name, "dataDisks"]);
  const mounting = rolesOf(config).filter(({ mounts }) => mounts);
  for (const role of mounting) {
    const together = mounting.filter((other) => (other.serves ?? other.id) === (role.serves ?? role.id));
    const pools = role.pools.flatMap((name) => (Object.hasOwn(config.quota, name) && config.quota[name]) || []);
    const others = [...pools.flatMap(disksOf), ...together.flatMap(bucketsOf)];
    for (const mount of bucketsOf(role))
      yield* clash(mount, others, ["deployments", role.deployment, "roles", role.name, "mounts", mount.path]);
  }
}
