// Instance templates and workload policies, and what Google refuses in those of a TPU.
import { z } from "zod";
import { badRequest } from "../cloud/errors.ts";
import type { Shape } from "../cloud/shapes.ts";
import { type Item, named } from "./collection.ts";
import { instanceBody } from "./instances.ts";
import { linkTo, pathFrom } from "./operations.ts";

const disk = z.looseObject({
  boot: z.boolean().optional(),
  autoDelete: z.boolean().optional(),
  source: z
    .string()
    .regex(/^[^/]+$/)
    .optional(),
  initializeParams: z.looseObject({ sourceImage: z.string().optional(), diskType: z.string().optional() }).optional(),
});

export const templateBody = named.extend({
  properties: instanceBody.omit({ name: true }).extend({
    disks: z.array(disk).min(1),
    advancedMachineFeatures: z.looseObject({ threadsPerCore: z.number().optional() }).optional(),
    reservationAffinity: z.looseObject({ consumeReservationType: z.string() }).optional(),
    scheduling: z
      .looseObject({
        provisioningModel: z.enum(["STANDARD", "SPOT", "FLEX_START", "RESERVATION_BOUND"]).default("STANDARD"),
        onHostMaintenance: z.string().optional(),
        automaticRestart: z.boolean().default(true),
        instanceTerminationAction: z.string().optional(),
        maxRunDuration: z.looseObject({ seconds: z.coerce.string() }).optional(),
      })
      .prefault({}),
  }),
});
export type Template = z.infer<typeof templateBody>;
type Properties = Template["properties"];

/** With Google's defaults, and with whole links where the request had names or paths. */
export function templateView({ properties, ...template }: Item<Template>): object {
  const project = pathFrom(template.selfLink).split("/", 2).join("/");
  const whole = (given: unknown, collection: string): string | undefined => {
    if (typeof given !== "string") return undefined;
    if (given.includes("projects/")) return linkTo(pathFrom(given));
    return linkTo(`${project}/${given.includes("/") ? given : `${collection}/${given}`}`);
  };
  const disks = properties.disks.map((one, index) => {
    return { type: "PERSISTENT", mode: "READ_WRITE", deviceName: `persistent-disk-${index}`, index, ...one };
  });
  const networkInterfaces = properties.networkInterfaces.map((nic, index) => ({
    ...nic,
    name: `nic${index}`,
    network: whole(nic.network, "global/networks"),
    subnetwork: String(nic.subnetwork).includes("/") ? whole(nic.subnetwork, "") : nic.subnetwork,
    accessConfigs: z
      .array(z.looseObject({}))
      .safeParse(nic.accessConfigs)
      .data?.map((given) => ({ type: "ONE_TO_ONE_NAT", name: "external-nat", networkTier: "PREMIUM", ...given })),
  }));
  // Google leaves out a list that is empty, and no TPU has a node affinity.
  const scheduling = { preemptible: false, ...properties.scheduling, nodeAffinities: undefined };
  const metadata = { fingerprint: Buffer.from(template.id).toString("base64"), ...properties.metadata };
  return {
    ...template,
    properties: { canIpForward: false, ...properties, disks, networkInterfaces, scheduling, metadata },
  };
}

export const policyBody = named.extend({
  workloadPolicy: z.looseObject({ type: z.literal("HIGH_THROUGHPUT"), acceleratorTopology: z.string() }),
});
export type Policy = z.infer<typeof policyBody>;

const MACHINES: Readonly<Record<string, { family: string; chips: number; cores: number; disk: string }>> = {
  "ct5p-hightpu-4t": { family: "v5p", chips: 4, cores: 2, disk: "pd-balanced" },
  "ct6e-standard-1t": { family: "v6e", chips: 1, cores: 1, disk: "hyperdisk-balanced" },
  "ct6e-standard-4t": { family: "v6e", chips: 4, cores: 1, disk: "hyperdisk-balanced" },
  "ct6e-standard-8t": { family: "v6e", chips: 8, cores: 1, disk: "hyperdisk-balanced" },
  "tpu7x-standard-4t": { family: "tpu7x", chips: 4, cores: 2, disk: "hyperdisk-balanced" },
};

function machineOf({ machineType }: Properties): (typeof MACHINES)[string] {
  const machine = MACHINES[machineType];
  if (!machine) throw badRequest(`Invalid value for field 'resource.properties.machineType': '${machineType}'.`);
  return machine;
}

export function checkTemplate({ properties }: Template): void {
  const { scheduling, disks, advancedMachineFeatures, reservationAffinity } = properties;
  const { provisioningModel: model, instanceTerminationAction: action } = scheduling;
  const machine = machineOf(properties);
  const seconds = Number(scheduling.maxRunDuration?.seconds);
  const faults = {
    "The boot disk's type cannot be used with this machine type": disks[0]?.initializeParams?.diskType !== machine.disk,
    "A disk cannot have both a source and initializeParams": disks.some((one) => one.source && one.initializeParams),
    "Instances with TPUs must TERMINATE on host maintenance": scheduling.onHostMaintenance !== "TERMINATE",
    "Spot VMs cannot restart automatically": model === "SPOT" && scheduling.automaticRestart,
    "Spot VMs in a group must have the termination action STOP": model === "SPOT" && action === "DELETE",
    "This provisioning model needs the termination action DELETE": /FLEX|BOUND/.test(model) && action !== "DELETE",
    "FLEX_START needs a maxRunDuration of 10 minutes to 7 days":
      model === "FLEX_START" && !(seconds >= 600 && seconds <= 604_800),
    "RESERVATION_BOUND needs a specific reservation":
      model === "RESERVATION_BOUND" && reservationAffinity?.consumeReservationType !== "SPECIFIC_RESERVATION",
    "This machine type needs threadsPerCore 1": machine.chips === 8 && advancedMachineFeatures?.threadsPerCore !== 1,
  };
  for (const [message, applies] of Object.entries(faults)) if (applies) throw badRequest(`${message}.`);
}

/** Of so many VMs of a template. More than one need a topology that they fill. */
export function shapeOf(properties: Properties, workers: number, topology: string | undefined): Shape {
  const { family, chips, cores } = machineOf(properties);
  const wired = topology?.split("x").reduce((product, side) => product * Number(side), 1) ?? chips;
  if (wired !== workers * chips)
    throw badRequest(`The target size ${workers} does not match the accelerator topology.`);
  const size = wired * cores;
  const config = {
    type: family.toUpperCase(),
    topology: topology ?? { 1: "1x1", 8: "2x4" }[chips] ?? (cores === 2 ? "2x2x1" : "2x2"),
  };
  return { acceleratorType: `${family}-${size}`, family, size, workers, chipsPerWorker: chips, config };
}
