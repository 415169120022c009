import type { Accelerator } from "../accelerators.ts";
import type { Env } from "../job.ts";
import type { Role } from "../roles.ts";

/** A process's internal address, and the first of its ports. */
export interface Endpoint {
  readonly address: string;
  readonly port: number;
}

/** One host's place in its gang. */
export interface LaunchSite {
  readonly role: Role;
  readonly replica: number;
  readonly accelerator: Accelerator;
  readonly nodeName: string;
  /** Its index in the slice, by the API's list of endpoints. */
  readonly worker: number;
  /** Its index in the gang: 0 for a `per: host` role. */
  readonly hostRank: number;
  /** Of every process in the gang, in rank order. */
  readonly endpoints: readonly Endpoint[];
  /** For a Ray role's later replicas, rank 0 of its first. */
  readonly head?: Endpoint;
  /** A secret of the fleet's, from which to derive others. */
  readonly seed: string;
  /** That of the job's spec. */
}

export interface Launch {
  /** In place of the role's own. */
  readonly command?: string;
  readonly ready?: string;
  readonly variables: (localRank: number) => Env;
}

export function rankOf({ hostRank, role }: LaunchSite, localRank: number): number {
  return hostRank * role.processes + localRank;
}

export function endpointAt({ endpoints, role }: LaunchSite, rank: number): Endpoint {
  const endpoint = endpoints[rank];
  if (!endpoint) throw new Error(`${role.id} has no rank ${rank}`);
  return endpoint;
}

export function hostPort({ address, port }: Endpoint, offset = 0): string {
  return `${address}:${port + offset}`;
}
