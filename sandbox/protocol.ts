// What the client and the daemon say to each other.
import { z } from "zod";
import { COMMAND_FAULTS, type FaultKind, TEST_FAULTS } from "./fault-kinds.ts";

const amount = z.number().nonnegative();
const milliseconds = amount.max(2 ** 31 - 1);

export const settingsSchema = z.strictObject({
  createMs: milliseconds,
  deleteMs: milliseconds,
  maintenanceMs: milliseconds,
  /** How much longer than a create its refusal takes. */
  refusalMs: milliseconds,
  /** How long a refused node is then DELETING. */
  teardownMs: milliseconds,
  /** How long after that its operation says why. */
  operationLagMs: milliseconds,
  /** By zone, how every create is refused. */
  refusals: z.record(z.string(), z.enum(["addresses", "no-reservation", "no-access", "internal"])),
  /** How many of the next reads of a node that exists answer 403. */
  failedReads: amount,
  /** How long after it boots a host still refuses every key. */
  keyDelayMs: milliseconds,
  /** Whether the guest agent's attributes arrive, among them the host key. It tries only once. */
  agentPublishes: z.boolean(),
  /** What the next writes and deletes in Cloud Storage meet, in turn. `lost` is carried out, and then not answered. */
  storageFaults: z.array(z.union([z.number().min(400).max(599), z.enum(["none", "reset", "lost"])])),
  /** In the unit of the accelerator type's suffix, for each project. `spot` covers preemptible nodes too. */
  quotas: z.array(z.strictObject({ zone: z.string(), family: z.string(), spot: z.boolean(), limit: amount })),
  /** Slices by zone. */
  capacity: z.record(z.string(), amount),
  /** External addresses by region, for each project. */
  addressQuota: z.record(z.string(), amount),
  createsPerMinute: amount.nullable(),
  /** A slice drops connections beyond this many that have yet to log in. */
  handshakeLimit: amount.nullable(),
  reuseAddresses: z.boolean(),
  /** What the user is told that they lack, when they ask. */
  lackedPermissions: z.array(z.string()),
  /** How long a new service account is still unknown to a grant. */
  accountDelayMs: milliseconds,
});
export type Settings = z.infer<typeof settingsSchema>;

export const DEFAULT_SETTINGS: Settings = {
  createMs: 0,
  deleteMs: 0,
  maintenanceMs: 10_000,
  refusalMs: 0,
  teardownMs: 0,
  operationLagMs: 0,
  refusals: {},
  failedReads: 0,
  keyDelayMs: 0,
  agentPublishes: true,
  storageFaults: [],
  quotas: [],
  capacity: {},
  addressQuota: {},
  createsPerMinute: null,
  handshakeLimit: null,
  reuseAddresses: true,
  lackedPermissions: [],
  accountDelayMs: 0,
};

export const faultSchema = z.object({
  kind: z.enum([...(Object.keys(COMMAND_FAULTS) as FaultKind[]), ...TEST_FAULTS]),
  target: z.string().optional(),
});

export interface HostView {
  name: string;
  home: string;
  internalIp?: string;
  externalIp?: string;
  /** As in a known_hosts file: `ssh-ed25519 AAAA…`. */
  hostKey: string;
  /** Lets another SSH server take the host's place. */
  privateHostKey: string;
  /** How many queries of its guest attributes were over Google's limit. */
  refusedQueries: number;
}

/** A node as it truly is, whatever faults the API is showing. */
export interface NodeView {
  name: string;
  project: string;
  zone: string;
  id: string;
  state: string;
  acceleratorType: string;
  labels: Record<string, string>;
  metadata: Record<string, string>;
  queuedResource?: string;
  hosts: HostView[];
}

export interface QueuedResourceView {
  name: string;
  project: string;
  zone: string;
  state: string;
}
