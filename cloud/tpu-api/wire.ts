// The Cloud TPU API's JSON. It leaves out whatever is empty or false.
import { z } from "zod";
import type { Capacity } from "../../fleet/accelerators.ts";
import { type Build, type CloudPhase, locationOf, type QueuedRequest, type TpuNode } from "../../fleet/cloud.ts";
import { vmAnswerSchema } from "../guest-attributes.ts";
import { reasonOf } from "./reasons.ts";

const strings = z.record(z.string(), z.string()).default({});
const time = z
  .string()
  .default("")
  .transform((text) => Date.parse(text) || 0);
const network = z.object({
  network: z.string().optional(),
  subnetwork: z.string().optional(),
  enableExternalIps: z.boolean().default(false),
});

const built = z.object({
  acceleratorType: z.string().optional(),
  acceleratorConfig: z.object({ topology: z.string().optional() }).optional(),
  runtimeVersion: z.string().optional(),
  schedulingConfig: z
    .object({
      spot: z.boolean(),
      preemptible: z.boolean(),
      reserved: z.boolean(),
      reservationName: z.string(),
      terminationTimestamp: z.string(),
    })
    .partial()
    .default({}),
  networkConfig: network.optional(),
  networkConfigs: z.array(network).default([]),
  serviceAccount: z.object({ email: z.string().optional() }).optional(),
  labels: strings,
});

const phases: Readonly<Record<string, CloudPhase>> = {
  WAITING_FOR_RESOURCES: "waiting",
  PROVISIONING: "granting",
  CREATING: "creating",
  READY: "up",
  ACTIVE: "up",
  REPAIRING: "repairing",
  SUSPENDING: "suspending",
  DELETING: "deleting",
  PREEMPTED: "dead",
  TERMINATED: "dead",
  SUSPENDED: "dead",
  FAILED: "failed",
};

/** Of a node or of a queued request. */
export const phaseOf = (state: string): CloudPhase => phases[state] ?? "other";

/** A name that ends in `-` stands for any. */
const namedReservation = (path: string | undefined): string | undefined => (path?.endsWith("/-") ? undefined : path);

/** A node has no word for flex-start. Only its end gives that away. */
function capacityOf({ schedulingConfig: config }: z.infer<typeof built>): Capacity {
  if (config.reservationName) return "reserved";
  const flag = (["spot", "preemptible", "reserved"] as const).find((kind) => config[kind]);
  return flag ?? (config.terminationTimestamp ? "flex-start" : "on-demand");
}

function buildOf(path: string, wire: z.infer<typeof built>, state: string, createdAt: number): Build {
  const { zone, name } = locationOf(path);
  const { acceleratorType, runtimeVersion, labels } = wire;
  const { network, subnetwork, enableExternalIps = false } = wire.networkConfig ?? wire.networkConfigs[0] ?? {};
  const [capacity, reservation] = [capacityOf(wire), namedReservation(wire.schedulingConfig.reservationName)];
  const topology = wire.acceleratorConfig?.topology;
  const serviceAccount = wire.serviceAccount?.email;
  const settings = { acceleratorType, runtimeVersion, capacity, network, subnetwork, serviceAccount, labels };
  return {
    name,
    zone,
    state,
    phase: phaseOf(state),
    createdAt,
    externalIps: enableExternalIps,
    topology,
    reservation,
    ...settings,
  };
}

export const nodeSchema = built
  .extend({
    name: z.string(),
    id: z.string().default(""),
    state: z.string().default("UNKNOWN"),
    health: z.string().optional(),
    createTime: time,
    metadata: strings,
    queuedResource: z.string().optional(),
    networkEndpoints: z
      .array(
        z.object({
          ipAddress: z.string().default(""),
          accessConfig: z.object({ externalIp: z.string().optional() }).optional(),
        }),
      )
      .default([]),
  })
  .transform(
    (wire): TpuNode => ({
      ...buildOf(wire.name, wire, wire.state, wire.createTime),
      id: wire.id,
      inMaintenance: wire.health === "UNHEALTHY_MAINTENANCE",
      metadata: wire.metadata,
      endsAt: Date.parse(wire.schedulingConfig.terminationTimestamp ?? "") || undefined,
      request: wire.queuedResource?.split("/").at(-1) || undefined,
      // With several networks, each worker has that many endpoints in a row.
      workers: wire.networkEndpoints
        .filter((_, i) => i % Math.max(1, wire.networkConfigs.length) === 0)
        .map(({ ipAddress, accessConfig }) => ({
          internal: ipAddress,
          external: accessConfig?.externalIp || undefined,
        })),
    }),
  );

export const requestSchema = z
  .object({
    name: z.string(),
    createTime: time,
    state: z.object({
      state: z.string().default("CREATING"),
      failedData: z.object({ error: z.object({ message: z.string().optional() }).optional() }).optional(),
    }),
    spot: z.object({}).optional(),
    guaranteed: z.object({ reserved: z.boolean().optional() }).optional(),
    reservationName: z.string().optional(),
    provisioningModel: z.string().optional(),
    tpu: z.object({ nodeSpec: z.array(z.object({ node: built.optional() })).default([]) }).optional(),
  })
  .transform((wire): QueuedRequest => {
    const build = buildOf(wire.name, wire.tpu?.nodeSpec[0]?.node ?? built.parse({}), wire.state.state, wire.createTime);
    const tiers: [Capacity, unknown][] = [
      ["spot", wire.spot],
      ["reserved", wire.guaranteed?.reserved || wire.reservationName],
      ["flex-start", wire.provisioningModel === "FLEX_START"],
    ];
    const [capacity = build.capacity] = tiers.find(([, isAsked]) => isAsked) ?? [];
    const reservation = namedReservation(wire.reservationName);
    const failure = wire.state.failedData?.error?.message;
    return { ...build, capacity, reservation, failure: failure ? reasonOf(failure) : undefined };
  });

export const operationSchema = z.object({
  name: z.string().default(""),
  done: z.boolean().default(false),
  error: z.object({ message: z.string().default("no reason was given") }).optional(),
  metadata: z.object({ target: z.string().default(""), verb: z.string().default(""), endTime: time }).optional(),
});

export const pageSchema = z.looseObject({
  nextPageToken: z.string().optional(),
  unreachable: z.array(z.string()).default([]),
});

/** One entry for each worker asked about. */
export const attributesSchema = z
  .object({ guestAttributes: z.array(vmAnswerSchema).default([]) })
  .transform(({ guestAttributes }) => guestAttributes);
