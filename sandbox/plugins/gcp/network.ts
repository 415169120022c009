// Stand-ins for firewall rules, Cloud NAT and a plain VM, with only the inputs that tpu-fleet gives.
import * as z from "zod";
import { omit, type Properties, pick } from "../properties.ts";
import type { Resource, Step } from "../resource.ts";
import { changeCompute, computeResource, getCompute } from "./compute.ts";
import { restResource } from "./rest.ts";
import type { Settings } from "./settings.ts";

const text = z.string();
const texts = z.array(text);
const named = { project: text, name: text };

const allowedSchema = z.array(z.object({ IPProtocol: text, ports: texts.optional() }));
const natsSchema = z.array(z.looseObject({ name: text })).default([]);
const natSettings = [
  "natIpAllocateOption",
  "sourceSubnetworkIpRangesToNat",
  "enableDynamicPortAllocation",
  "minPortsPerVm",
];

/** The real provider keeps the network's link, and takes it for the same as its name. */
function placeOf({ selfLink, name, network }: Properties): Properties {
  const [, project, region] = /projects\/([^/]+)(?:\/regions\/([^/]+))?/.exec(String(selfLink)) ?? [];
  return { selfLink, name, project, ...(region && { region }), network: String(network).split("/").at(-1) };
}

/** A NAT's id is its router's path and then its own name. */
const routerOf = (id: string): string => id.split("/").slice(0, 6).join("/");

export function networkResources(settings: Settings): Record<string, Resource> {
  const setNats = (path: string, nats: object[], step: Step): Promise<void> =>
    changeCompute(settings, { method: "PATCH", path, body: { nats } }, step);
  const natsOf = async (path: string): Promise<Properties[]> =>
    natsSchema.parse((await getCompute(settings, path)).nats);

  return {
    "gcp:compute/firewall:Firewall": computeResource(settings, {
      inputs: z.strictObject({
        ...named,
        network: text,
        description: text,
        allows: z.array(z.strictObject({ protocol: text, ports: texts.optional() })),
        sourceRanges: texts.optional(),
        sourceTags: texts.optional(),
        targetTags: texts,
      }),
      updatable: ["description", "allows", "sourceRanges", "sourceTags", "targetTags"],
      collection: () => "global/firewalls",
      outputs: (rule) => ({
        ...placeOf(rule),
        ...pick(rule, ["description", "sourceRanges", "sourceTags", "targetTags"]),
        allows: allowedSchema.parse(rule.allowed).map(({ IPProtocol: protocol, ...ports }) => ({ protocol, ...ports })),
      }),
      imported: (outputs) => omit(outputs, ["selfLink"]),
      body: ({ project: _, allows, ...rule }) => ({
        ...rule,
        allowed: allows.map(({ protocol, ports }) => ({ IPProtocol: protocol, ports })),
      }),
    }),

    "gcp:compute/router:Router": computeResource(settings, {
      inputs: z.strictObject({ ...named, region: text, network: text }),
      collection: ({ region }) => `regions/${region}/routers`,
      body: ({ name, network }) => ({ name, network }),
      outputs: placeOf,
      imported: (outputs) => omit(outputs, ["selfLink"]),
    }),

    // tpu-fleet gives a router one.
    "gcp:compute/routerNat:RouterNat": restResource({
      inputs: z.strictObject({
        ...named,
        region: text,
        router: text,
        natIpAllocateOption: text,
        sourceSubnetworkIpRangesToNat: text,
        enableDynamicPortAllocation: z.boolean().optional(),
        minPortsPerVm: z.number().optional(),
      }),
      updatable: ["enableDynamicPortAllocation", "minPortsPerVm"],
      update: (id, nat, step) => setNats(routerOf(id), [pick(nat, ["name", ...natSettings])], step),
      async create({ project, region, router, ...nat }, step) {
        const path = `projects/${project}/regions/${region}/routers/${router}`;
        if ((await natsOf(path)).some(({ name }) => name === nat.name))
          throw new Error(`Unable to create RouterNat, existing object already found: ${nat.name}`);
        await setNats(path, [nat], step);
        return `${path}/${nat.name}`;
      },
      async read(id) {
        const [, project, , region, , router] = id.split("/");
        const [nat] = await natsOf(routerOf(id));
        return nat && { project, region, router, ...pick(nat, ["name", ...natSettings]) };
      },
      imported: (outputs) => outputs,
      remove: (id, _, step) => setNats(routerOf(id), [], step),
    }),

    "gcp:compute/instance:Instance": computeResource(settings, {
      inputs: z.strictObject({
        ...named,
        zone: text,
        machineType: text,
        bootDisk: z.strictObject({ initializeParams: z.strictObject({ image: text, size: z.number(), type: text }) }),
        networkInterfaces: z.array(
          z.strictObject({
            network: text.optional(),
            subnetwork: text.optional(),
            accessConfigs: z.array(z.object({})),
          }),
        ),
        serviceAccount: z.strictObject({ email: text, scopes: texts }),
        shieldedInstanceConfig: z.strictObject({ enableSecureBoot: z.boolean() }),
        tags: texts,
        metadata: z.record(text, text),
        metadataStartupScript: text,
      }),
      collection: ({ zone }) => `zones/${zone}/instances`,
      body: ({ name, zone, machineType, bootDisk: { initializeParams: disk }, ...vm }) => ({
        name,
        machineType: `zones/${zone}/machineTypes/${machineType}`,
        disks: [{ boot: true, initializeParams: { sourceImage: disk.image, diskSizeGb: disk.size } }],
        networkInterfaces: vm.networkInterfaces,
        serviceAccounts: [vm.serviceAccount],
        tags: { items: vm.tags },
        metadata: {
          items: Object.entries({ ...vm.metadata, "startup-script": vm.metadataStartupScript }).map(([key, value]) => ({
            key,
            value,
          })),
        },
      }),
    }),
  };
}
