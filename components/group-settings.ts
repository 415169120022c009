// What a slice of Compute Engine is built with, in the provider's words.
import type { InstanceGroupManagerArgs, InstanceTemplateArgs, ResourcePolicyArgs } from "@pulumi/gcp/compute/index.js";
import { sliceLabel, writeMark, writeOwner } from "../cloud/compute/mark.ts";
import { policiesIn, templates } from "../cloud/compute/parts.ts";
import { startupScript } from "../cloud/compute/startup-script.ts";
import { type Accelerator, regionOf } from "../fleet/accelerators.ts";
import { type Located, ownerLabel } from "../fleet/cloud.ts";
import { type Pool, readReservation } from "../fleet/config/pool.ts";
import { usualDiskGb } from "../fleet/prices.ts";
import { type Claim, claimed, scopes } from "./node-settings.ts";

/** One slice, by its node's zone and name. */
export interface Order extends Located {
  readonly project: string;
  readonly pool: Pool;
  readonly claim: Claim;
}

const images = "projects/ubuntu-os-accelerator-images/global/images/family/";

function machineOf({ family, chips, hosts }: Accelerator): { machineType: string; diskType: string; image: string } {
  if (family === "tpu7x")
    return {
      machineType: "tpu7x-standard-4t",
      diskType: "hyperdisk-balanced",
      image: "ubuntu-accel-2404-amd64-tpu-tpu7x",
    };
  const image = "ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e";
  return family === "v5p"
    ? { machineType: "ct5p-hightpu-4t", diskType: "pd-balanced", image }
    : { machineType: `ct6e-standard-${chips / hosts}t`, diskType: "hyperdisk-balanced", image };
}

function schedulingOf({ capacity, maxRun = 0 }: Pool): InstanceTemplateArgs["scheduling"] {
  const always = { onHostMaintenance: "TERMINATE", automaticRestart: capacity !== "spot" };
  const ending = { ...always, instanceTerminationAction: "DELETE" };
  switch (capacity) {
    case "spot":
      return { ...always, provisioningModel: "SPOT", preemptible: true, instanceTerminationAction: "STOP" };
    case "flex-start":
      return { ...ending, provisioningModel: "FLEX_START", maxRunDuration: { seconds: Math.ceil(maxRun / 1000) } };
    case "reserved":
      return { ...ending, provisioningModel: "RESERVATION_BOUND" };
    default:
      return { ...always, provisioningModel: "STANDARD" };
  }
}

function affinityOf(reservation: string): InstanceTemplateArgs["reservationAffinity"] {
  const { owner, name } = readReservation(reservation);
  const values = [owner ? `projects/${owner}/reservations/${name}` : name];
  return {
    type: "SPECIFIC_RESERVATION",
    specificReservation: { key: "compute.googleapis.com/reservation-name", values },
  };
}

export function templateArgs({ project, zone, name, pool, claim }: Order): InstanceTemplateArgs {
  const { machineType, diskType, image } = machineOf(pool.acceleratorType);
  const { labels, metadata } = claimed(pool, claim);
  const sourceImage = pool.runtimeVersion ?? images + image;
  const dataDisks = pool.dataDisks.map(({ sourceDisk, mode }, i) => ({
    source: sourceDisk.split("/").at(-1),
    mode,
    // As the TPU API names them.
    deviceName: `persistent-disk-${i + 1}`,
    // By default the provider has it deleted with the VM.
    autoDelete: false,
    boot: false,
  }));
  const { network, subnetwork } = pool;
  return {
    project,
    region: regionOf(zone),
    description: writeOwner(claim.owner),
    machineType,
    advancedMachineFeatures: machineType.endsWith("-8t") ? { threadsPerCore: 1 } : undefined,
    disks: [
      { boot: true, autoDelete: true, sourceImage, diskType, diskSizeGb: pool.diskGb ?? usualDiskGb },
      ...dataDisks,
    ],
    networkInterfaces: [
      {
        network: network ?? (subnetwork ? undefined : "default"),
        subnetwork,
        accessConfigs: pool.externalIps ? [{}] : [],
      },
    ],
    scheduling: schedulingOf(pool),
    reservationAffinity: pool.reservation ? affinityOf(pool.reservation) : undefined,
    // Without this a VM has no account at all, not even the project's default one.
    serviceAccount: { email: pool.serviceAccount ?? "default", scopes },
    labels: { ...labels, [sliceLabel]: name },
    metadata: { ...metadata, "startup-script": startupScript },
    tags: [...pool.tags],
  };
}

export function policyArgs({ project, zone, pool, claim }: Order): ResourcePolicyArgs {
  const workloadPolicy = { type: "HIGH_THROUGHPUT", acceleratorTopology: pool.acceleratorType.topology };
  return { project, region: regionOf(zone), description: writeOwner(claim.owner), workloadPolicy };
}

/** `parts` is the name of its template and of its policy. */
export function groupArgs(order: Order, parts: string, replaces?: string): InstanceGroupManagerArgs {
  const { project, zone, name, pool, claim } = order;
  const { type, hosts, topology } = pool.acceleratorType;
  return {
    project,
    zone,
    name,
    description: writeMark({ ...pool, [ownerLabel]: claim.owner, acceleratorType: type, topology, replaces }),
    baseInstanceName: name.slice(0, 58).replace(/-+$/, ""),
    targetSize: hosts,
    versions: [{ instanceTemplate: `projects/${project}/${templates}/${parts}` }],
    // Or Google would make a new VM in a lost one's place, behind the watchdog's back.
    // Without `onRepair` the provider sends an empty one, and refuses that if Google gives it back.
    instanceLifecyclePolicy: { defaultActionOnFailure: "DO_NOTHING", onRepair: { allowChangingZone: "NO" } },
    ...(hosts > 1 && {
      targetSizePolicies: [{ mode: "BULK" }],
      resourcePolicies: { workloadPolicy: `projects/${project}/${policiesIn(zone)}/${parts}` },
    }),
  };
}
