// Where a deployed watchdog's VM goes, how large it is and what it costs.
import { regionOf } from "../accelerators.ts";
import { sum } from "../collections.ts";
import type { Config } from "../config/schema.ts";
import { UserError } from "../errors.ts";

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

/** USD a month, in us-central1. */
const prices = { "e2-small": 12.23, "e2-medium": 24.46, externalIp: 3.65, diskGb: 0.04 };

/** Beside the first pool. */
export function watchdogMachine({ quota }: Pick<Config, "quota">): WatchdogMachine {
  const pools = Object.values(quota);
  const [first] = pools;
  if (!first) throw new UserError("The fleet has no pool, so there is nothing to watch.");
  const [zone = ""] = first.zone;
  const hosts = sum(pools.map(({ count, acceleratorType }) => count * acceleratorType.hosts));
  return {
    // An AI zone has only accelerators.
    zone: /-ai\d\w*$/.test(zone) ? `${regionOf(zone)}-b` : zone,
    machineType: hosts > 100 ? "e2-medium" : "e2-small",
    network: first.network,
    subnetwork: first.subnetwork,
    externalIp: first.externalIps,
  };
}

export const usdAMonth = ({ machineType, externalIp }: WatchdogMachine): number =>
  Math.round(prices[machineType] + watchdogDiskGb * prices.diskGb + (externalIp ? prices.externalIp : 0));
