// Tells libtpu which chips a process has. One process a host on a whole slice is its default, and needs no telling.
import { type Accelerator, accelerators } from "../accelerators.ts";
import { range } from "../collections.ts";
import type { Env } from "../job.ts";
import { grown, isCubic } from "../topology.ts";
import { megascaleVariables } from "./multislice.ts";
import { endpointAt, hostPort, type LaunchSite, rankOf } from "./site.ts";

/** Where in a process's block of ports libtpu listens, when a host has several processes. */
export const libtpuPort = 1;

export const chipsPerHost = ({ chips, hosts }: Accelerator): number => chips / hosts;

/** Whether the replica has one host of a pod, and so must not wait for the pod's others. */
export function isCutOff({ role, accelerator, endpoints }: LaunchSite): boolean {
  return endpoints.length < accelerator.hosts * role.processes;
}

/** The slice as the replica sees it: a host that is cut off passes for its family's one-host type. */
export function apparentSlice(site: LaunchSite): Accelerator {
  const { accelerator } = site;
  if (!isCutOff(site)) return accelerator;
  const chips = chipsPerHost(accelerator);
  return accelerators.find((other) => other.family === accelerator.family && other.chips === chips) ?? accelerator;
}

export function topologyOf(slice: Accelerator): readonly number[] | undefined {
  return slice.topology?.split("x").map(Number) ?? grown(isCubic(slice) ? [2, 2, 1] : [1, 1], slice.chips);
}

/** Along which axes the chips form a ring: all three once a slice is made of 4x4x4 cubes, and in a flat one, sides of 16. */
function wrapOf(slice: Accelerator): boolean[] {
  const { family, chips } = slice;
  const wraps = (axis: number): boolean =>
    isCubic(slice) ? chips >= 64 : (family === "v5litepod" || family === "v6e") && topologyOf(slice)?.[axis] === 16;
  return range(3).map(wraps);
}

/** The shape of so many neighbouring chips on one host. */
const blockOf = (chips: number): readonly number[] => [...(grown([1, 1], chips) ?? []), 1];

/** How many such blocks the replica's slice has along each axis. */
function gridOf(site: LaunchSite, block: readonly number[]): string | undefined {
  const topology = topologyOf(apparentSlice(site));
  return topology && block.map((side, axis) => (topology[axis] ?? 1) / side).join(",");
}

export function workerList(site: LaunchSite, localRank: number): Env {
  return {
    TPU_WORKER_ID: String(rankOf(site, localRank)),
    TPU_WORKER_HOSTNAMES: site.endpoints.map(({ address }) => address).join(","),
  };
}

/** JAX and PyTorch/XLA believe the metadata server over any variable, and it knows only of one process on every host. */
export function inPlaceOfMetadata(site: LaunchSite, localRank: number): Env {
  const block = blockOf(chipsPerHost(site.accelerator));
  const grid = gridOf(site, block);
  return {
    TPU_SKIP_MDS_QUERY: "1",
    ...workerList(site, localRank),
    TPU_ACCELERATOR_TYPE: apparentSlice(site).type,
    TPU_CHIPS_PER_HOST_BOUNDS: block.join(","),
    ...(grid && { TPU_HOST_BOUNDS: grid }),
    TPU_TOPOLOGY_WRAP: wrapOf(apparentSlice(site)).join(","),
  };
}

export function chipVariables(site: LaunchSite, localRank: number): Env {
  const { role } = site;
  // The first process to load libtpu takes the chips, whether or not it uses them.
  if (role.serves) return { JAX_PLATFORMS: "cpu", PJRT_DEVICE: "CPU", TPU_LOAD_LIBRARY: "0" };
  if (role.slices > 1) return megascaleVariables(site);
  // PyTorch/XLA and Ray divide a host among processes of their own, and would not overrule a share set here.
  const dividesHost = role.framework === "pytorch" || role.framework === "ray";
  const needsShare = role.processes > 1 || (isCutOff(site) && !dividesHost);
  return { ...(isCutOff(site) && inPlaceOfMetadata(site, localRank)), ...(needsShare && share(site, localRank)) };
}

function share(site: LaunchSite, localRank: number): Env {
  const { role, accelerator, endpoints } = site;
  const rank = rankOf(site, localRank);
  const chips = chipsPerHost(accelerator) / role.processes;
  const block = blockOf(chips);
  const grid = gridOf(site, block);
  return {
    CLOUD_TPU_TASK_ID: String(rank),
    TPU_VISIBLE_CHIPS: range(chips)
      .map((chip) => localRank * chips + chip)
      .join(","),
    TPU_CHIPS_PER_PROCESS_BOUNDS: block.join(","),
    ...(grid && { TPU_PROCESS_BOUNDS: grid }),
    ...(role.processes > 1 && {
      TPU_PROCESS_ADDRESSES: endpoints.map((endpoint) => hostPort(endpoint, libtpuPort)).join(","),
      TPU_PROCESS_PORT: String(endpointAt(site, rank).port + libtpuPort),
      ALLOW_MULTIPLE_LIBTPU_LOAD: "1",
    }),
  };
}
