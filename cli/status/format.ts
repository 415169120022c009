// What `status --json` prints. Scripts rely on it: add fields freely, and raise `version` to change or remove one.
import { z } from "zod";
import { lastAppliedSchema } from "../../fleet/authors.ts";
import { phases } from "../../fleet/events.ts";
import { locate } from "../../fleet/layout.ts";
import type { Selection } from "../shared/selection.ts";

const [text, number] = [z.string(), z.number()];

const troubleRow = z.object({
  kind: text,
  slice: text.nullable(),
  replica: text.nullable(),
  reason: text,
  next: text,
  since: text.nullable(),
});

const sliceRow = z.object({
  name: text,
  pool: text,
  acceleratorType: text,
  chips: number,
  zone: text.nullable(),
  phase: z.enum(phases),
  node: z.object({ name: text, id: text, state: text }).nullable(),
  request: z.object({ name: text, state: text }).nullable(),
});

const hostRow = z.object({
  name: text,
  number,
  slice: text,
  state: z.enum(["up", "down", "unknown", "silent", "denied", "stranger", "blocked"]),
  internalIp: text.nullable(),
  externalIp: text.nullable(),
  diskPercent: number.nullable(),
  progress: z
    .object({ step: z.enum(["booting", "pulling", "setup", "ready"]), since: text, lastLine: text.nullable() })
    .nullable(),
  replicas: z.array(text),
});

const replicaRow = z.object({
  name: text,
  role: text,
  state: text,
  hosts: z.array(text),
  attempt: number.nullable(),
  startedAt: text.nullable(),
  exitCode: number.nullable(),
  waitsFor: text.nullable(),
});

export const statusSchema = z.object({
  version: z.literal(1),
  at: text,
  stack: text,
  project: text,
  /** Only of one on this machine. */
  watchdogPid: number.nullable(),
  watchdog: z.object({ hostname: text, pid: number, deployed: z.boolean() }).nullable(),
  /** Null unless this is the watchdog's view. */
  viewAgeSeconds: number.nullable(),
  lockedBy: text.nullable(),
  lock: z
    .object({ run: text.nullable(), since: text.nullable(), ageSeconds: number.nullable() })
    .nullable()
    .default(null),
  troubles: z.array(troubleRow),
  slices: z.array(sliceRow),
  hosts: z.array(hostRow),
  replicas: z.array(replicaRow),
  lastApplied: lastAppliedSchema,
});

export type Status = z.infer<typeof statusSchema>;
export type TroubleRow = z.infer<typeof troubleRow>;
export type SliceRow = z.infer<typeof sliceRow>;
export type HostRow = z.infer<typeof hostRow>;
export type ReplicaRow = z.infer<typeof replicaRow>;

/** Only what was selected, and what is wrong with that or with the whole fleet. */
export function narrowed(status: Status, selection: Selection): Status {
  const [hosts, replicas] = [new Set(selection.hosts), new Set(selection.replicas)];
  const slices = new Set(selection.hosts.map((host) => locate(host).slice));
  // A slice that the config no longer has cannot be selected, and may be billing all the same.
  const others = new Set(
    [...status.slices, ...status.replicas].flatMap(({ name }) => (slices.has(name) || replicas.has(name) ? [] : name)),
  );
  const parts = new Set([
    ...selection.replicas.map((replica) => `deployments.${replica.split("/")[0]}`),
    ...status.slices.flatMap(({ name, pool }) => (slices.has(name) ? `quota.${pool}` : [])),
  ]);
  return {
    ...status,
    lastApplied: status.lastApplied.filter(({ part }) => parts.has(part)),
    troubles: status.troubles.filter(({ slice, replica }) => !others.has(replica ?? slice ?? "")),
    slices: status.slices.filter(({ name }) => slices.has(name)),
    hosts: status.hosts
      .filter(({ name }) => hosts.has(name))
      .map((host) => ({ ...host, replicas: host.replicas.filter((name) => replicas.has(name)) })),
    replicas: status.replicas.filter(({ name }) => replicas.has(name)),
  };
}

/** The same for two that differ only in times. */
export const essenceOf = ({ slices, hosts, troubles, replicas, lockedBy }: Status): string =>
  JSON.stringify([
    slices,
    lockedBy,
    hosts.map(({ state, progress }) => [state, progress?.step]),
    troubles.map(({ kind }) => kind),
    replicas.map(({ state, attempt }) => [state, attempt]),
  ]);
