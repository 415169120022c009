// What libtpu needs to join slices into one job. Google documents these variables for GKE and queued resources; that
// they also work for slices which were made one by one is common practice, and no promise of Google's.
import type { Env } from "../job.ts";
import { endpointAt, hostPort, type LaunchSite } from "./site.ts";

/** Where in a process's block of ports. Every host listens on rank 0's. */
export const megascalePort = 1;

export function megascaleVariables(site: LaunchSite): Env {
  const { role, accelerator, endpoints, hostRank, worker } = site;
  const coordinator = endpointAt(site, 0);
  const first = hostRank - worker;
  return {
    MEGASCALE_COORDINATOR_ADDRESS: hostPort(coordinator, megascalePort),
    MEGASCALE_PORT: String(coordinator.port + megascalePort),
    MEGASCALE_NUM_SLICES: String(role.slices),
    MEGASCALE_SLICE_ID: String(first / accelerator.hosts),
    // These stay within the slice: JAX multiplies the list's length by the number of slices.
    TPU_WORKER_ID: String(worker),
    TPU_WORKER_HOSTNAMES: endpoints
      .slice(first, first + accelerator.hosts)
      .map(({ address }) => address)
      .join(","),
  };
}
