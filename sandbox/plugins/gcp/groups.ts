// Stand-ins for a TPU slice of Compute Engine, with only the inputs that tpu-fleet gives, and the provider's defaults.
import * as z from "zod";
import { pick } from "../properties.ts";
import type { Resource } from "../resource.ts";
import { computeResource } from "./compute.ts";
import type { Settings } from "./settings.ts";

const text = z.string();
const texts = z.array(text);
const named = { project: text, name: text, description: text };

const template = z.strictObject({
  ...named,
  region: text,
  machineType: text,
  advancedMachineFeatures: z.strictObject({ threadsPerCore: z.number() }).optional(),
  disks: z.array(
    z.strictObject({
      boot: z.boolean().optional(),
      autoDelete: z.boolean().default(true),
      sourceImage: text.optional(),
      diskType: text.default("pd-standard"),
      diskSizeGb: z.number().optional(),
      source: text.optional(),
      mode: text.optional(),
      deviceName: text.optional(),
    }),
  ),
  networkInterfaces: z.array(
    z.strictObject({
      network: text.optional(),
      subnetwork: text.optional(),
      accessConfigs: z.array(z.object({})).optional(),
    }),
  ),
  scheduling: z.strictObject({
    provisioningModel: text,
    onHostMaintenance: text.default("MIGRATE"),
    automaticRestart: z.boolean().default(true),
    preemptible: z.boolean().optional(),
    instanceTerminationAction: text.optional(),
    maxRunDuration: z.strictObject({ seconds: z.number() }).optional(),
  }),
  reservationAffinity: z
    .strictObject({ type: text, specificReservation: z.strictObject({ key: text, values: texts }) })
    .optional(),
  serviceAccount: z.strictObject({ email: text, scopes: texts }),
  labels: z.record(text, text),
  metadata: z.record(text, text),
  tags: texts,
});

const group = z.strictObject({
  ...named,
  zone: text,
  baseInstanceName: text,
  targetSize: z.number(),
  versions: z.array(z.strictObject({ instanceTemplate: text })),
  instanceLifecyclePolicy: z.strictObject({ defaultActionOnFailure: text }).optional(),
  targetSizePolicies: z.array(z.strictObject({ mode: text })).optional(),
  resourcePolicies: z.strictObject({ workloadPolicy: text }).optional(),
});

/** What the provider sends for these inputs. */
export function templateBody(inputs: unknown): object {
  const {
    project: _,
    region: __,
    name,
    description,
    serviceAccount,
    reservationAffinity: affinity,
    ...vm
  } = template.parse(inputs);
  const disks = vm.disks.map(({ sourceImage, diskType, diskSizeGb, ...disk }) =>
    disk.source ? disk : { ...disk, initializeParams: { sourceImage, diskType, diskSizeGb } },
  );
  const properties = {
    ...vm,
    disks,
    serviceAccounts: [serviceAccount],
    reservationAffinity: affinity && { consumeReservationType: affinity.type, ...affinity.specificReservation },
    tags: { items: vm.tags },
    metadata: { items: Object.entries(vm.metadata).map(([key, value]) => ({ key, value })) },
  };
  return { name, description, properties };
}

export function groupBody(inputs: unknown): object {
  const { project: _, zone: __, targetSizePolicies, ...rest } = group.parse(inputs);
  return { ...rest, targetSizePolicy: targetSizePolicies?.[0] };
}

export function groupResources(settings: Settings): Record<string, Resource> {
  return {
    "gcp:compute/instanceTemplate:InstanceTemplate": computeResource(settings, {
      inputs: template,
      collection: () => "global/instanceTemplates",
      body: templateBody,
    }),

    "gcp:compute/resourcePolicy:ResourcePolicy": computeResource(settings, {
      inputs: z.strictObject({
        ...named,
        region: text,
        workloadPolicy: z.strictObject({ type: text, acceleratorTopology: text.optional() }),
      }),
      collection: ({ region }) => `regions/${region}/resourcePolicies`,
      body: ({ name, description, workloadPolicy }) => ({ name, description, workloadPolicy }),
    }),

    "gcp:compute/instanceGroupManager:InstanceGroupManager": computeResource<z.infer<typeof group>>(settings, {
      inputs: group,
      // The provider tries these in place, and the API refuses all but the first.
      updatable: ["description", "versions", "targetSize", "resourcePolicies", "instanceLifecyclePolicy"],
      collection: ({ zone }) => `zones/${zone}/instanceGroupManagers`,
      body: groupBody,
      outputs: (item) => {
        const [, project, zone] = /projects\/([^/]+)\/zones\/([^/]+)/.exec(String(item.selfLink)) ?? [];
        const targetSizePolicies = item.targetSizePolicy ? [item.targetSizePolicy] : [];
        return { ...pick(item, ["selfLink", ...Object.keys(group.shape)]), project, zone, targetSizePolicies };
      },
      imported: (outputs) => pick(outputs, Object.keys(group.shape)),
    }),
  };
}
