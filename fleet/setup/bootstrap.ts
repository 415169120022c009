// What a fleet needs of its project, worked out from its config.
import { regionOf } from "../accelerators.ts";
import type { Pool } from "../config/pool.ts";
import { UserError } from "../errors.ts";
import { bucketOf, codeBucketName, emailOf, type FleetIdentity, setupName, tpuName } from "./names.ts";
import { isAmong, type Need, needsOf, type SetupConfig } from "./needs.ts";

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
  /** Those that `bucket` named before, and that the TPUs may go on using. */
  readonly formerBuckets?: readonly string[];
  /** Your own accounts that TPUs run as. They may use the code bucket, and the watchdog may act as them. */
  readonly otherAccounts?: readonly string[];
  readonly networks: readonly NetworkArgs[];
  /** Whether hosts are reached through Identity-Aware Proxy. */
  readonly iap?: boolean;
  /** Whether any pool has `api: compute`. The watchdog may then manage every VM in the project but its own. */
  readonly compute?: boolean;
}

/** A value for the stack's config, by its path under `tpu-fleet:`. */
export interface Setting {
  readonly path: readonly string[];
  readonly value: string | readonly string[];
}

const unique = <T>(items: readonly T[]): T[] => [...new Set(items)];

const regionsOf = (pools: readonly Pool[]): string[] => unique(pools.flatMap(({ zone }) => zone.map(regionOf)));

/** `elsewhere` is what the project has from others, and `kept` what is in use although the config does not need it. */
export function planBootstrap(
  identity: FleetIdentity,
  config: SetupConfig,
  stateBucket: string,
  elsewhere: readonly Need[],
  kept: readonly Need[] = [],
): BootstrapArgs {
  const { project } = identity;
  const name = setupName(identity);
  const bucket = config.bucket ? bucketOf(config.bucket) : codeBucketName(name);
  if (bucket === stateBucket)
    throw new UserError(
      `bucket is "${config.bucket}": that bucket holds Pulumi's state, which the TPUs must not read. Name another, or remove the key and bootstrap makes one.`,
    );
  const needs = [...needsOf(config, project).filter((need) => !isAmong(need, elsewhere)), ...kept];
  const each = (pick: (need: Need) => string | false): string[] => unique(needs.flatMap((need) => pick(need) || []));
  const ours = emailOf(tpuName(name), project);
  return {
    project,
    name,
    region: regionsOf(Object.values(config.quota))[0] ?? "",
    stateBucket,
    bucket: bucket === codeBucketName(name) ? undefined : bucket,
    formerBuckets: each((need) => need.kind === "bucket" && need.name !== bucket && need.name),
    otherAccounts: each((need) => need.kind === "account" && need.name !== ours && need.name),
    networks: each((need) => "network" in need && need.network).map((network) => ({
      name: network,
      sshFrom: each((need) => need.kind === "ssh" && need.network === network && need.from).sort(),
      natRegions: each((need) => need.kind === "nat" && need.network === network && need.region),
    })),
    iap: isAmong({ kind: "iap" }, needs),
    compute: isAmong({ kind: "compute" }, needs),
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
