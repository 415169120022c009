// What it costs for things to be where they are.
import { regionOf } from "../accelerators.ts";
import type { Cloud, TpuNode } from "../cloud.ts";
import { groupBy, sum } from "../collections.ts";
import type { Config } from "../config/schema.ts";
import type { Plan } from "./types.ts";

const usualAddresses = 8;

const addressesOn = (nodes: readonly TpuNode[]): number =>
  nodes.flatMap(({ workers }) => workers).filter(({ external }) => external).length;

/** For each region in which the plan would pass the usual quota, unless the real one is given or is plainly higher. */
export function* addressWarnings({ slices, ledger }: Plan, cloud: Cloud): Generator<string> {
  const planned = new Set(slices.map(({ node }) => node));
  const wanting = slices.filter(({ slice, unwanted }) => slice?.pool.externalIps && !unwanted);
  for (const [region, some] of groupBy(wanting, ({ zone }) => regionOf(zone))) {
    const nodes = cloud.nodes.filter(({ zone }) => regionOf(zone) === region);
    if (ledger.desired.config.limits.externalIps[region] !== undefined || addressesOn(nodes) > usualAddresses) continue;
    const ours = sum(some.map(({ slice }) => slice?.hosts.length ?? 0));
    const theirs = addressesOn(nodes.filter((node) => !planned.has(node)));
    if (ours + theirs > usualAddresses)
      yield `The fleet needs ${ours} external addresses in ${region}${theirs > 0 ? `, beside ${theirs} on other TPUs` : ""}, and a project's quota (IN_USE_ADDRESSES) is usually ${usualAddresses} a region. Set externalIps: false on a pool, with tpu-fleet:ssh.iap to reach it, or give your quota as tpu-fleet:limits.externalIps.${region}.`;
  }
}

/** Google's dual regions that have names. */
const pairs = new Map([
  ["asia1", ["asia-northeast1", "asia-northeast2"]],
  ["eur4", ["europe-north1", "europe-west4"]],
  ["eur5", ["europe-west1", "europe-west2"]],
  ["eur7", ["europe-west2", "europe-west3"]],
  ["eur8", ["europe-west3", "europe-west6"]],
  ["nam4", ["us-central1", "us-east1"]],
]);

/** `locations` are the bucket's, if they are known. A multi-region such as `us` is no region's own. */
export function transferWarning({ quota, bucket }: Config, locations: readonly string[]): string | undefined {
  const free = locations.flatMap((location) => pairs.get(location) ?? location);
  const far = Object.entries(quota).flatMap(([name, { zone, count }]) => {
    const regions = [...new Set(zone.map(regionOf))].filter((region) => !free.includes(region));
    return count > 0 && regions.length > 0 ? `${name} may run in ${regions.join(" or ")}` : [];
  });
  if (locations.length === 0 || far.length === 0) return undefined;
  return `The bucket ${bucket} is in ${locations.join(" and ").toUpperCase()}, and pool ${far.join(", ")}. Google charges for data transfer between them, checkpoints and datasets too: use a bucket in the TPUs' region.`;
}
