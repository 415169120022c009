// What a fleet needs of its project, worked out from its config.
import { regionOf } from "../accelerators.ts";
import type { Pool } from "../config/pool.ts";
import type { Config } from "../config/schema.ts";
import { UserError } from "../errors.ts";
import { bucketOf, codeBucketName, emailOf, type FleetIdentity, setupName, tpuName } from "./names.ts";

export interface NetworkArgs {
  /** A VPC network of the project. */
  readonly name: string;
  /** The address ranges that may reach the TPUs' SSH port. The watchdog's VM always may. */
  readonly sshFrom: readonly string[];
  /** The regions that get a Cloud NAT. */
  readonly natRegions: readonly string[];
}

export interface BootstrapArgs {
  readonly project: string;
  /** Ends the name of all that it makes: at most 21 lower-case letters, digits and `-`. */
  readonly name: string;
  /** For the code bucket. */
  readonly region: string;
  /** The bucket of Pulumi's state, which must exist. The watchdog may use it, and the TPUs may not. */
  readonly stateBucket: string;
  /** Your own bucket for code and results. Without one, it makes one, which it never deletes. */
  readonly bucket?: string;
  /** Your own accounts that TPUs run as. They may use the code bucket, and the watchdog may act as them. */
  readonly otherAccounts?: readonly string[];
  readonly networks: readonly NetworkArgs[];
  /** Whether hosts are reached through Identity-Aware Proxy. */
  readonly iap?: boolean;
  /** Whether any pool has `api: compute`. The watchdog may then manage every VM in the project but its own. */
  readonly compute?: boolean;
}

export type SetupConfig = Pick<Config, "quota" | "ssh" | "bucket">;

export interface Nat {
  readonly network: string;
  readonly region: string;
}

/** A value for the stack's config, by its path under `tpu-fleet:`. */
export interface Setting {
  readonly path: readonly string[];
  readonly value: string | readonly string[];
}

export const anywhere = "0.0.0.0/0";
const iapRange = "35.235.240.0/20";

const unique = <T>(items: readonly T[]): T[] => [...new Set(items)];

export const regionsOf = (pools: readonly Pool[]): string[] => unique(pools.flatMap(({ zone }) => zone.map(regionOf)));

/** Undefined for a Shared VPC, whose rules are its host project's to make. */
export function ownNetwork({ network = "default", subnetwork = "" }: Pool, project: string): string | undefined {
  const owner = /projects\/([^/]+)/.exec(`${network} ${subnetwork}`)?.[1] ?? project;
  return owner === project ? network.split("/").at(-1) : undefined;
}

/** `nats` are those that the project has from elsewhere. */
export function planBootstrap(
  identity: FleetIdentity,
  { quota, ssh, bucket }: SetupConfig,
  stateBucket: string,
  nats: readonly Nat[],
): BootstrapArgs {
  const { project } = identity;
  const [name, pools] = [setupName(identity), Object.values(quota)];
  const given = bucket && bucketOf(bucket);
  if (given === stateBucket)
    throw new UserError(
      `bucket is "${bucket}": that bucket holds Pulumi's state, which the TPUs must not read. Name another, or remove the key and bootstrap makes one.`,
    );
  const iap = ssh.iap ?? false;
  const dialsOutside = !iap && !ssh.bastion && ssh.address !== "internal";

  const networks = unique(pools.flatMap((pool) => ownNetwork(pool, project) ?? [])).map((network): NetworkArgs => {
    const within = pools.filter((pool) => ownNetwork(pool, project) === network);
    const closed = within.filter(({ externalIps }) => !externalIps);
    const hasNat = (region: string): boolean => nats.some((nat) => nat.network === network && nat.region === region);
    return {
      name: network,
      sshFrom: iap ? [iapRange] : dialsOutside && closed.length < within.length ? [anywhere] : [],
      natRegions: regionsOf(closed).filter((region) => !hasNat(region)),
    };
  });
  const ours = emailOf(tpuName(name), project);
  return {
    project,
    name,
    region: regionsOf(pools)[0] ?? "",
    stateBucket,
    bucket: given === codeBucketName(name) ? undefined : given,
    otherAccounts: unique(pools.flatMap(({ serviceAccount }) => serviceAccount ?? [])).filter((each) => each !== ours),
    networks,
    iap,
    compute: pools.some(({ api }) => api === "compute"),
  };
}

/** What the config still lacks, if the fleet is to use all that. */
export function lackedSettings({ quota, bucket }: SetupConfig, { project, name }: BootstrapArgs): Setting[] {
  const settings: Setting[] = bucket ? [] : [{ path: ["bucket"], value: `gs://${codeBucketName(name)}` }];
  const tag = tpuName(name);
  for (const [pool, { serviceAccount, tags }] of Object.entries(quota)) {
    if (!serviceAccount) settings.push({ path: ["quota", pool, "serviceAccount"], value: emailOf(tag, project) });
    if (!tags.includes(tag)) settings.push({ path: ["quota", pool, "tags"], value: [...tags, tag] });
  }
  return settings;
}
