import { insistOnCheckpointsForNeighbours } from "./neighbours.ts";

export type { FleetSummary } from "../fleet/plan/summary.ts";
export type { FleetHost, FleetSlice } from "../fleet/published.ts";
export type { BootstrapArgs, NetworkArgs } from "../fleet/setup/bootstrap.ts";
export { Fleet, type FleetArgs } from "./fleet.ts";
export { Host, type HostArgs } from "./host.ts";
export { Bootstrap } from "./setup/bootstrap.ts";
export { Watchdog, type WatchdogArgs } from "./setup/watchdog.ts";
export { fleetConfig } from "./stack-config.ts";
export { TpuSlice, type TpuSliceArgs, type VmTransform } from "./tpu-slice.ts";

// Here, since a program may make resources before its Fleet.
insistOnCheckpointsForNeighbours();
