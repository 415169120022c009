// Stand-ins for a TPU slice of Compute Engine, with only the inputs that tpu-fleet gives, and the provider's defaults.
import { setTimeout as sleep } from "node:timers/promises";
import * as z from "zod";
import { messageOf } from "../../../fleet/errors.ts";
import { changesBetween, omit, type Properties, pick } from "../properties.ts";
import { HalfMade, type Resource, type Step } from "../resource.ts";
import { beginCompute, changeCompute, computeResource, finishCompute, getCompute } from "./compute.ts";
import { restResource } from "./rest.ts";
import type { Settings } from "./settings.ts";

const DELETE_RETRIES = 20;
const DELETE_RETRY_MS = 2000;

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
  instanceLifecyclePolicy: z
    .strictObject({
      defaultActionOnFailure: text,
      forceUpdateOnRepair: text.optional(),
      onFailedHealthCheck: text.optional(),
      onRepair: z.strictObject({ allowChangingZone: z.enum(["YES", "NO"]) }).optional(),
    })
    .optional(),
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
    scheduling: { ...vm.scheduling, nodeAffinities: [null] },
    serviceAccounts: [serviceAccount],
    reservationAffinity: affinity && { consumeReservationType: affinity.type, ...affinity.specificReservation },
    tags: { items: vm.tags },
    metadata: { items: Object.entries(vm.metadata).map(([key, value]) => ({ key, value })) },
  };
  return { name, description, properties };
}

export function groupBody(inputs: unknown): Properties {
  const { project: _, zone: __, targetSizePolicies, ...rest } = group.parse(inputs);
  return {
    ...rest,
    instanceLifecyclePolicy: rest.instanceLifecyclePolicy && { onRepair: {}, ...rest.instanceLifecyclePolicy },
    resourcePolicies: rest.resourcePolicies ?? { workloadPolicy: null },
    targetSizePolicy: targetSizePolicies?.[0],
  };
}

const groupAnswer = z.looseObject({
  selfLink: text,
  versions: z.array(z.object({ instanceTemplate: text })),
  instanceLifecyclePolicy: z.looseObject({ onRepair: z.object({ allowChangingZone: text.default("") }).optional() }),
});

/** A string that the API leaves out is read as an empty one, which the provider's own Check may then refuse. */
function groupOutputs(answer: Properties): Properties {
  const item = groupAnswer.parse(answer);
  const [, project, zone] = /projects\/([^/]+)\/zones\/([^/]+)/.exec(item.selfLink) ?? [];
  const targetSizePolicies = [item.targetSizePolicy];
  return { ...pick(item, ["selfLink", ...Object.keys(group.shape)]), project, zone, targetSizePolicies };
}

/** The provider tries again after any error, and takes a 404 for one. */
async function deleteGroup(settings: Settings, path: string, step: Step): Promise<void> {
  for (let retries = 0; ; retries++) {
    const begun = await beginCompute(settings, { method: "DELETE", path }, step).catch(messageOf);
    if (typeof begun !== "string") return finishCompute(settings, begun, step);
    if (retries === DELETE_RETRIES) throw new Error(`Error deleting instance group manager: ${begun}`);
    await sleep(DELETE_RETRY_MS);
  }
}

function groupResource(settings: Settings): Resource {
  const read = async (id: string): Promise<Properties> => groupOutputs(await getCompute(settings, id));
  const plain = restResource<z.infer<typeof group>>({
    inputs: group,
    computed: ["selfLink"],
    // The provider tries these in place, and the API refuses all but the first.
    updatable: ["description", "versions", "targetSize", "resourcePolicies", "instanceLifecyclePolicy"],
    async create(inputs, step) {
      const path = `projects/${inputs.project}/zones/${inputs.zone}/instanceGroupManagers`;
      const begun = await beginCompute(settings, { method: "POST", path, body: groupBody(inputs) }, step);
      const id = `${path}/${inputs.name}`;
      await finishCompute(settings, begun, step).catch((error: unknown) => {
        throw new HalfMade(messageOf(error), { id, outputs: inputs });
      });
      return id;
    },
    read,
    imported: (outputs) => pick(outputs, Object.keys(group.shape)),
    remove: (path, _, step) => deleteGroup(settings, path, step),
  });
  // Google fills this block in, so leaving it out asks for no change.
  const unasked = (news: Properties): string[] => (news.instanceLifecyclePolicy ? [] : ["instanceLifecyclePolicy"]);
  return {
    ...plain,
    diff: ({ oldInputs = {}, ...revision }) =>
      plain.diff({ ...revision, oldInputs: omit(oldInputs, unasked(revision.news)) }),
    // It sends only what has changed, which is nothing when the engine is finishing a create that timed out.
    async update({ id, oldInputs = {}, news }, step) {
      const changed = changesBetween(omit(oldInputs, unasked(news)), news).map(({ path }) => String(path[0]));
      const body = pick(groupBody(omit(news, ["__defaults"])), changed);
      if (Object.keys(body).length > 0) await changeCompute(settings, { method: "PATCH", path: id, body }, step);
      return { ...news, ...(await read(id)) };
    },
  };
}

function templateResource(settings: Settings): Resource {
  const byNumber = (id: string, numericId: unknown): string => id.replace(/[^/]+$/, String(numericId));
  return restResource({
    inputs: template,
    computed: ["selfLink", "numericId"],
    async create(inputs, step) {
      const path = `projects/${inputs.project}/global/instanceTemplates`;
      await changeCompute(settings, { method: "POST", path, body: templateBody(inputs) }, step);
      return `${path}/${inputs.name}`;
    },
    // By number once that is known, so a namesake that someone has made since is not taken for this template.
    async read(id, { numericId }) {
      const found = await getCompute(settings, numericId ? byNumber(id, numericId) : id);
      return { selfLink: found.selfLink, numericId: found.id };
    },
    remove: (path, _, step) =>
      changeCompute(settings, { method: "DELETE", path }, step).catch((error: unknown) => {
        throw new Error(`Error deleting instance template: ${messageOf(error)}`);
      }),
  });
}

export function groupResources(settings: Settings): Record<string, Resource> {
  return {
    "gcp:compute/instanceTemplate:InstanceTemplate": templateResource(settings),
    "gcp:compute/instanceGroupManager:InstanceGroupManager": groupResource(settings),
    "gcp:compute/resourcePolicy:ResourcePolicy": computeResource(settings, {
      inputs: z.strictObject({
        ...named,
        region: text,
        workloadPolicy: z.strictObject({ type: text, acceleratorTopology: text.optional() }),
      }),
      collection: ({ region }) => `regions/${region}/resourcePolicies`,
      body: ({ name, description, workloadPolicy }) => ({ name, description, workloadPolicy }),
    }),
  };
}
