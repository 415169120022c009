// Stand-ins for firewall rules, Cloud NAT and a plain VM, with only the inputs that tpu-fleet gives.
import * as z from "zod";
import type { Resource, Step } from "../resource.ts";
import { changeCompute, computeResource, getCompute } from "./compute.ts";
import { restResource } from "./rest.ts";
import type { Settings } from "./settings.ts";

const text = z.string();
const texts = z.array(text);
const named = { project: text, name: text };

export function networkResources(settings: Settings): Record<string, Resource> {
  const setNats = (path: string, nats: object[], step: Step): Promise<void> =>
    changeCompute(settings, { method: "PATCH", path, body: { nats } }, step);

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
      body: ({ project: _, allows, ...rule }) => ({
        ...rule,
        allowed: allows.map(({ protocol, ports }) => ({ IPProtocol: protocol, ports })),
      }),
    }),

    "gcp:compute/router:Router": computeResource(settings, {
      inputs: z.strictObject({ ...named, region: text, network: text }),
      collection: ({ region }) => `regions/${region}/routers`,
      body: ({ name, network }) => ({ name, network }),
    }),

    // Its id is its router's path: tpu-fleet gives a router one.
    "gcp:compute/routerNat:RouterNat": restResource({
      inputs: z.strictObject({
        ...named,
        region: text,
        router: text,
        natIpAllocateOption: text,
        sourceSubnetworkIpRangesToNat: text,
      }),
      async create({ project, region, router, ...nat }, step) {
        const path = `projects/${project}/regions/${region}/routers/${router}`;
        await setNats(path, [nat], step);
        return path;
      },
      read: async (path) =>
        z
          .array(z.unknown())
          .min(1)
          .safeParse((await getCompute(settings, path)).nats).success
          ? {}
          : undefined,
      remove: (path, _, step) => setNats(path, [], step),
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
