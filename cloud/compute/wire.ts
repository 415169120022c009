// Compute Engine's JSON.
import { z } from "zod";
import { readMark, sliceLabel } from "./mark.ts";

const lastPart = (link: string): string => link.slice(link.lastIndexOf("/") + 1);
const time = z
  .string()
  .default("")
  .transform((text) => Date.parse(text) || undefined);

/** Its code is a word, such as QUOTA_EXCEEDED. */
const fault = z.object({ code: z.string().default(""), message: z.string().default("no reason was given") });
export type Fault = z.infer<typeof fault>;
const faults = z.object({ errors: z.array(fault).default([]) }).prefault({});
const withFaults = z.object({ error: faults }).prefault({});

export const groupSchema = z
  .object({
    id: z.string(),
    name: z.string(),
    zone: z.string(),
    description: z.string().default(""),
    creationTimestamp: time,
    instanceTemplate: z.string().default(""),
    targetSize: z.number().default(0),
    status: z
      .object({
        appliedAcceleratorTopologies: z
          .array(z.object({ state: z.string().optional(), stateDetails: withFaults }))
          .default([]),
        bulkInstanceOperation: z.object({ lastProgressCheck: withFaults }).prefault({}),
      })
      .prefault({}),
  })
  .transform(({ id, name, zone, description, creationTimestamp = 0, instanceTemplate, targetSize, status }) => ({
    id,
    name,
    zone: lastPart(zone),
    mark: readMark(description),
    createdAt: creationTimestamp,
    template: lastPart(instanceTemplate),
    size: targetSize,
    /** Of the slice as a whole. A group of one VM has none. */
    state: status.appliedAcceleratorTopologies[0]?.state,
    /** Why the slice is in that state, if Google says. */
    cause: status.appliedAcceleratorTopologies[0]?.stateDetails.error.errors.at(0),
    faults: status.bulkInstanceOperation.lastProgressCheck.error.errors,
  }));
export type Group = z.infer<typeof groupSchema>;

/** A group's own account of one of its VMs, which has no status until it exists. */
export const memberSchema = z
  .object({
    instance: z.string().default(""),
    name: z.string().optional(),
    instanceStatus: z.string().optional(),
    currentAction: z.string().default("NONE"),
    lastAttempt: z.object({ errors: faults }).prefault({}),
  })
  .transform(({ instance, name = lastPart(instance), instanceStatus, currentAction, lastAttempt }) => ({
    name,
    status: instanceStatus,
    action: currentAction,
    faults: lastAttempt.errors.errors,
  }));
export type Member = z.infer<typeof memberSchema>;

const item = z.object({ key: z.string(), value: z.string().default("") });

export const vmSchema = z
  .object({
    id: z.string(),
    name: z.string(),
    status: z.string().optional(),
    labels: z.record(z.string(), z.string()).default({}),
    metadata: z.object({ fingerprint: z.string().optional(), items: z.array(item).default([]) }).prefault({}),
    networkInterfaces: z
      .array(
        z.object({
          networkIP: z.string().default(""),
          accessConfigs: z.array(z.object({ natIP: z.string().optional() })).default([]),
        }),
      )
      .default([]),
    lastStartTimestamp: time,
    lastStopTimestamp: time,
    resourceStatus: z.object({ scheduling: z.object({ terminationTimestamp: time }).prefault({}) }).prefault({}),
  })
  .transform(({ id, name, status, labels, metadata, networkInterfaces: [nic], ...times }) => ({
    id,
    name,
    status,
    slice: labels[sliceLabel],
    labels,
    metadata: Object.fromEntries(metadata.items.map(({ key, value }) => [key, value])),
    fingerprint: metadata.fingerprint,
    internal: nic?.networkIP ?? "",
    external: nic?.accessConfigs[0]?.natIP,
    startedAt: times.lastStartTimestamp,
    stoppedAt: times.lastStopTimestamp,
    endsAt: times.resourceStatus.scheduling.terminationTimestamp,
  }));
export type Vm = z.infer<typeof vmSchema>;

/** A template or a policy. */
export const partSchema = z.object({ name: z.string(), description: z.string().default("") });

export const operationSchema = z.object({ selfLink: z.string(), status: z.string(), error: faults });

export const pageSchema = z.object({
  items: z.array(z.unknown()).optional(),
  managedInstances: z.array(z.unknown()).optional(),
  nextPageToken: z.string().optional(),
});
