// What `bootstrap` gives only to a fleet that needs it. A stack's file, a live fleet and an earlier `bootstrap` are
// each read as a list of these, so that any two can be compared.
import { regionOf } from "../accelerators.ts";
import type { Build } from "../cloud.ts";
import type { Pool } from "../config/pool.ts";
import type { Config } from "../config/schema.ts";
import { bucketOf, type FleetIdentity, setupName, tpuName } from "./names.ts";

export type Need =
  | { readonly kind: "compute" | "iap" }
  | { readonly kind: "project" | "account" | "bucket"; readonly name: string }
  | { readonly kind: "network"; readonly network: string }
  | { readonly kind: "ssh"; readonly network: string; readonly from: string }
  | { readonly kind: "nat"; readonly network: string; readonly region: string };

export type SetupConfig = Pick<Config, "quota" | "ssh" | "bucket">;

type Vms = Pick<Pool, "zone" | "network" | "subnetwork" | "externalIps" | "serviceAccount"> &
  Partial<Pick<Pool, "api">>;

type Dialling = Partial<Config["ssh"]>;

export const anywhere = "0.0.0.0/0";
const iapRange = "35.235.240.0/20";

export const isAmong = (need: Need, needs: readonly Need[]): boolean =>
  needs.some((other) => describeNeed(other) === describeNeed(need));

const lastPart = (network = "default"): string => network.slice(network.lastIndexOf("/") + 1);

export const ownerOfNetwork = ({ network = "", subnetwork = "" }: Vms, project: string): string =>
  /projects\/([^/]+)/.exec(`${network} ${subnetwork}`)?.[1] ?? project;

function* needsOfVms(vms: Vms, { iap, bastion, address }: Dialling, project: string): Generator<Need> {
  if (vms.api === "compute") yield { kind: "compute" };
  if (vms.serviceAccount) yield { kind: "account", name: vms.serviceAccount };
  // A Shared VPC's rules are its host project's to make.
  if (ownerOfNetwork(vms, project) !== project) return;
  const network = lastPart(vms.network);
  yield { kind: "network", network };
  if (iap) yield { kind: "ssh", network, from: iapRange };
  else if (vms.externalIps && !bastion && address !== "internal") yield { kind: "ssh", network, from: anywhere };
  if (!vms.externalIps) for (const zone of vms.zone) yield { kind: "nat", network, region: regionOf(zone) };
}

/** Each with the config key that asks for it. */
function* needsByKey({ quota, ssh, bucket }: SetupConfig, project: string): Generator<[string, Need]> {
  yield ["gcp:project", { kind: "project", name: project }];
  if (bucket) yield ["tpu-fleet:bucket", { kind: "bucket", name: bucketOf(bucket) }];
  if (ssh.iap) yield ["tpu-fleet:ssh.iap", { kind: "iap" }];
  for (const [name, pool] of Object.entries(quota))
    for (const need of needsOfVms(pool, ssh, project)) yield [`tpu-fleet:quota.${name}`, need];
}

export const needsOf = (config: SetupConfig, project: string): Need[] =>
  [...needsByKey(config, project)].map(([, need]) => need);

export type Machine = Pick<Build, "zone" | "network" | "externalIps" | "serviceAccount">;

/** A node keeps its account, and for a while its network, after its pool has been edited. */
export function needsOfMachine({ zone, network, externalIps, serviceAccount }: Machine, ssh: Dialling = {}): Need[] {
  // By the network's name alone, since Google may spell its project as a number.
  return [...needsOfVms({ zone: [zone], network: lastPart(network), externalIps, serviceAccount }, ssh, "")];
}

/** It names every field, so no two needs read alike. */
export function describeNeed(need: Need): string {
  switch (need.kind) {
    case "compute":
      return "the watchdog's rights in Compute Engine";
    case "iap":
      return "the watchdog's right to use IAP";
    case "project":
      return `the accounts in project ${need.name}`;
    case "account":
      return `the grants for ${need.name}`;
    case "bucket":
      return `the grants on gs://${need.name}`;
    case "network":
      return `the firewall rules of network ${need.network}`;
    case "ssh":
      return `SSH from ${need.from} in network ${need.network}`;
    case "nat":
      return `the Cloud NAT of network ${need.network} in ${need.region}`;
  }
}

/** Why a watchdog with only what is `given` could not repair that fleet. */
export function watchdogLacks(config: SetupConfig, project: string, given: readonly Need[]): string[] {
  const unnamed = Object.keys(config.quota).filter((pool) => !config.quota[pool]?.serviceAccount);
  const [home] = Object.values(config.quota).map(({ network }) => lastPart(network));
  // In its own network, the watchdog is let in by a rule of its own.
  const isForPeople = (need: Need): boolean => need.kind === "ssh" && need.from === anywhere && need.network === home;
  const lacked = [...needsByKey(config, project)].filter(([, need]) => !isAmong(need, given) && !isForPeople(need));
  return [
    ...unnamed.map((pool) => `tpu-fleet:quota.${pool} has no serviceAccount that the watchdog may make TPUs with`),
    ...new Set(lacked.map(([key, need]) => `${key} needs ${describeNeed(need)}, which bootstrap has not given`)),
  ];
}

/** Why the watchdog may not reach a pool. Rules or a peering of the user's own can let it in, so these are not lacks. */
export function* watchdogDoubts({ quota, ssh }: SetupConfig, fleet: FleetIdentity): Generator<string> {
  const [home] = Object.values(quota).map(({ network }) => lastPart(network));
  const tag = tpuName(setupName(fleet));
  for (const [name, pool] of Object.entries(quota)) {
    if (!pool.tags.includes(tag))
      yield `tpu-fleet:quota.${name}.tags lacks ${tag}, which bootstrap's firewall rules aim at`;
    const isDialledInside = !ssh.iap && !ssh.bastion && (!pool.externalIps || ssh.address === "internal");
    if (isDialledInside && lastPart(pool.network) !== home)
      yield `tpu-fleet:quota.${name} is dialled inside network ${lastPart(pool.network)}, and the watchdog goes in ${home}: set ssh.iap`;
  }
}
