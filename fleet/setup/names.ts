// What `bootstrap` and `watch --deploy` call the things that they make. Stored states hold these, so they never change.
import { createHash } from "node:crypto";

export interface FleetIdentity {
  /** The Google Cloud project. */
  readonly project: string;
  readonly pulumiProject: string;
  readonly stack: string;
}

export const stateBucketPrefix = "tpu-fleet-state-";

/** Short enough that `watchdog-` and it fit in an account's 30 characters. */
export function setupName({ project, pulumiProject, stack }: FleetIdentity): string {
  const hash = createHash("sha256").update([project, pulumiProject, stack].join("/")).digest("hex");
  const readable = stack.toLowerCase().replace(/[^a-z0-9]|goog|g00g/g, "");
  return [readable.slice(0, 10), hash.slice(0, 10)].filter(Boolean).join("-");
}

/** Each is the name of an account, and the network tag of the VMs that run as it. */
export const tpuName = (name: string): string => `tpu-${name}`;
export const watchdogName = (name: string): string => `watchdog-${name}`;

export const codeBucketName = (name: string): string => `tpu-fleet-code-${name}`;

/** Of a firewall rule or a router, whose names hold 63 characters. */
export const networkThingName = (name: string, what: string, network: string): string =>
  `${tpuName(name)}-${what}-${network}`.slice(0, 63).replace(/-+$/, "");

/** A project such as `example.com:lab` is spelt `lab.example.com` here. */
export const emailOf = (account: string, project: string): string =>
  `${account}@${project.split(":").reverse().join(".")}.iam.gserviceaccount.com`;

/** From `gs://bucket/folder`, or `bucket`. */
export const bucketOf = (path: string): string => path.replace(/^gs:\/\//, "").replace(/\/.*/, "");
