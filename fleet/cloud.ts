// What the fleet knows of the cloud's nodes and queued requests, and which of them are its own.
import type { Capacity } from "./accelerators.ts";
import { digest } from "./collections.ts";
import type { Pool } from "./config/pool.ts";
import { poolNameOf } from "./layout.ts";
import type { Reason } from "./shortage.ts";

/** Where a node or a queued request is in its life, whichever API it comes from. */
export type CloudPhase =
  /** It is in the queue, and can be withdrawn. */
  | "waiting"
  /** A request whose node is being built. */
  | "granting"
  | "creating"
  | "up"
  | "repairing"
  /** A request that is losing its node. */
  | "suspending"
  | "deleting"
  /** Preempted, or a request whose node was. It holds quota and a name until it is deleted. */
  | "dead"
  /** It never gave a machine. */
  | "failed"
  /** It will never work again, and yet some of its machines run on. */
  | "broken"
  /** Stopped by hand, or anything else that we leave alone. */
  | "other";

/** What a node is built as, or what a request asks for. Absent means that the API did not say. */
export interface Build {
  readonly name: string;
  readonly zone: string;
  readonly acceleratorType?: string;
  readonly topology?: string;
  readonly runtimeVersion?: string;
  readonly capacity: Capacity;
  readonly reservation?: string;
  readonly externalIps: boolean;
  readonly network?: string;
  readonly subnetwork?: string;
  readonly serviceAccount?: string;
  readonly labels: Readonly<Record<string, string>>;
  readonly phase: CloudPhase;
  /** The API's own word for it, to show to people. No rule reads it. */
  readonly state: string;
  readonly createdAt: number;
  /** Why it has `failed`. */
  readonly failure?: Reason;
}

interface Worker {
  readonly internal: string;
  readonly external?: string;
  /** Its VM's name, if the API lists that. */
  readonly vm?: string;
}

export interface TpuNode extends Build {
  /** The numeric id: the only thing that tells a node from its replacement. */
  readonly id: string;
  readonly inMaintenance: boolean;
  readonly metadata: Readonly<Record<string, string>>;
  readonly workers: readonly Worker[];
  /** The name of the queued request that made it. */
  readonly request?: string;
  /** When Google will delete it, by Google's clock. */
  readonly endsAt?: number;
}

export type QueuedRequest = Build;

export interface UnreadZone {
  readonly zone: string;
  readonly message: string;
  /** The pools whose API did answer there, as their nodes' names begin. Nothing of theirs is hidden. */
  readonly readPools?: readonly string[];
  /** Of the slices that no record puts there: those whose node answered to its name, and those that could not be asked. */
  readonly found?: readonly string[];
  readonly unasked?: readonly string[];
  /** For one who has been watching: since when, and what it had. Good enough to restart a job by, and for nothing more. */
  readonly since?: number;
  readonly lastSeen?: readonly TpuNode[];
}

/** Complete, but for the `unread` zones: any other node that is absent here was seen to be absent. */
export interface Cloud {
  readonly nodes: readonly TpuNode[];
  readonly requests: readonly QueuedRequest[];
  readonly unread?: readonly UnreadZone[];
  /** By Google's clock. Absent if its answers did not say. */
  readonly readAt?: number;
}

/** Whether a node of that name could be in the zone unseen. */
export const hides = ({ readPools }: UnreadZone, nodeName: string): boolean =>
  !readPools?.includes(poolNameOf(nodeName));

/** With a `nodeName`, only if that node could be there unseen. */
export const unreadZone = ({ unread }: Cloud, zone: string | undefined, nodeName = ""): UnreadZone | undefined =>
  unread?.find((each) => each.zone === zone && hides(each, nodeName));

export const lastSeenNodes = ({ unread = [] }: Cloud): TpuNode[] => unread.flatMap(({ lastSeen = [] }) => lastSeen);

/** Carries what an `earlier` reading knew of the zones that cannot be read now. */
export function remembering(cloud: Cloud, earlier: Cloud | undefined, now: number): Cloud {
  if (!earlier || !cloud.unread?.length) return cloud;
  const known = [...earlier.nodes, ...lastSeenNodes(earlier)];
  const unread = cloud.unread.map((each) => {
    const { since } = unreadZone(earlier, each.zone) ?? { since: now };
    const lastSeen = known.filter(({ zone, name }) => zone === each.zone && hides(each, name));
    return { ...each, since, lastSeen };
  });
  return { ...cloud, unread };
}

/** Nothing runs on it, or ever will. */
export const isDead = ({ phase }: Build): boolean => phase === "dead" || phase === "failed";

/** It will never work, and holds quota until it is deleted. */
export const isSpent = (build: Build): boolean => isDead(build) || build.phase === "broken";

export const isSpot = ({ capacity }: Pick<Build, "capacity">): boolean =>
  capacity === "spot" || capacity === "preemptible";

/** Google refuses to delete what is on its way from one state to another. */
export const isChanging = ({ phase }: Build): boolean =>
  ["creating", "granting", "suspending", "deleting"].includes(phase);

export type Located = Pick<Build, "zone" | "name">;

export function nodePath(project: string, { zone, name }: Located): string {
  return `projects/${project}/locations/${zone}/nodes/${name}`;
}

/** The other way. */
export function locationOf(path: string): Located {
  const [, , , zone = "", , name = ""] = path.split("/");
  return { zone, name };
}

export const ownerLabel = "tpu-fleet-stack";

/**
 * A label value for a stack. The hash keeps apart two people's stacks of the same name, by where their state is kept,
 * and stacks whose names differ only in what a label cannot hold.
 */
export function ownerOf(backend: string, organization: string, project: string, stack: string): string {
  const readable = `${project}-${stack}`.toLowerCase().replace(/[^a-z0-9_-]/g, "-");
  return `${readable.slice(0, 54)}-${digest([backend, organization, project, stack]).slice(0, 8)}`;
}

const lastPart = (path: string | undefined): string | undefined => path?.split("/").at(-1);

/** The settings in which a node is positively not what its pool asks for. The API spells networks out in full. */
export function mismatches(build: Build, pool: Pool): (keyof Pool)[] {
  const differs = (seen: string | undefined, wanted: string | undefined): boolean =>
    seen !== undefined && wanted !== undefined && lastPart(seen) !== lastPart(wanted);
  const checks: [keyof Pool, boolean][] = [
    ["acceleratorType", differs(build.acceleratorType, pool.acceleratorType.type)],
    ["topology", differs(build.topology, pool.topology)],
    ["zone", !pool.zone.includes(build.zone)],
    ["capacity", build.capacity !== pool.capacity],
    ["reservation", differs(build.reservation, pool.reservation)],
    ["externalIps", build.externalIps !== pool.externalIps],
    ["network", differs(build.network, pool.network)],
    ["subnetwork", differs(build.subnetwork, pool.subnetwork)],
  ];
  return checks.filter(([, mismatched]) => mismatched).map(([key]) => key);
}
