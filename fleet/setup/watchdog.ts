// Where a deployed watchdog's VM goes, how large it is and what it costs.
import { regionOf } from "../accelerators.ts";
import { sum } from "../collections.ts";
import type { Pool } from "../config/pool.ts";
import type { Config } from "../config/schema.ts";
import { UserError } from "../errors.ts";
import { watchdogName } from "./names.ts";

export interface WatchdogMachine {
  readonly zone: string;
  /** 2 GB is enough for about 100 hosts. */
  readonly machineType: "e2-small" | "e2-medium";
  /** The TPUs' network; by default `default`. */
  readonly network?: string;
  readonly subnetwork?: string;
  /** Without one it needs Cloud NAT, to install Node and Pulumi. */
  readonly externalIp: boolean;
}

/** What the VM's start-up script is told. Anyone who can see the VM can read it. */
export interface WatchdogLaunch {
  /** A new one replaces the VM. */
  readonly deployment: string;
  /** Pulumi's backend: `gs://BUCKET`, or a folder in one. */
  readonly backend: string;
  readonly stack: string;
  /** The `gs://` path of a gzipped tar of the Pulumi project, whose package.json lists tpu-fleet. */
  readonly program: string;
  /** The command's path within that project, once its packages are installed. */
  readonly cli: string;
  /** Such as `v22.11.0` and `v3.248.0`. They are installed unless the image has some version. */
  readonly nodeVersion: string;
  readonly pulumiVersion: string;
}

export const watchdogDiskGb = 20;

export const passphraseSecretName = (name: string): string => `${watchdogName(name)}-passphrase`;

/** USD a month, in us-central1. */
const prices = { "e2-small": 12.23, "e2-medium": 24.46, externalIp: 3.65, diskGb: 0.04 };

/** In `watchdog.zone`, or else the first pool's. It takes the network of the first pool that is in that region. */
export function watchdogMachine({ quota, watchdog }: Pick<Config, "quota" | "watchdog">): WatchdogMachine {
  const pools = Object.values(quota);
  const [first] = pools;
  if (!first) throw new UserError("The fleet has no pool, so there is nothing to watch.");
  const [usual = ""] = first.zone;
  // An AI zone has only accelerators.
  const zone = watchdog.zone ?? (/-ai\d\w*$/.test(usual) ? `${regionOf(usual)}-b` : usual);
  const beside = pools.find((pool) => pool.zone.map(regionOf).includes(regionOf(zone)));
  if (!beside && !first.externalIps)
    throw new UserError(
      `watchdog.zone is "${zone}": no pool is in that region, so a VM without an external address has no NAT there. Name a zone of ${regionOf(usual)}.`,
    );
  const { network, externalIps } = beside ?? first;
  const hosts = sum(pools.map(({ count, acceleratorType }) => count * acceleratorType.hosts));
  return {
    zone,
    machineType: hosts > 100 ? "e2-medium" : "e2-small",
    network,
    subnetwork: beside?.subnetwork,
    externalIp: externalIps,
  };
}

/** One spelling for each network. A subnetwork that is named alone stands for its network. */
export function networkId({ network, subnetwork }: Pick<Pool, "network" | "subnetwork">, project: string): string {
  const path = network ?? subnetwork ?? "default";
  return `${/projects\/([^/]+)/.exec(path)?.[1] ?? project}/${path.split("/").at(-1)}`;
}

export const usdAMonth = ({ machineType, externalIp }: WatchdogMachine): number =>
  Math.round(prices[machineType] + watchdogDiskGb * prices.diskGb + (externalIp ? prices.externalIp : 0));
