// Compute Engine's VMs, as the API shows them.
import { createHash } from "node:crypto";
import { basename } from "node:path";
import { z } from "zod";
import { regionOf } from "../../fleet/accelerators.ts";
import { type Call, type Route, routesFrom } from "../http.ts";
import { Collection, type Item, type Kind, named } from "./collection.ts";
import { API, type ComputeOperations, linkTo, missing, pathFrom } from "./operations.ts";

const text = z.string().optional();
const diskParams = z.looseObject({ sourceImage: text, diskType: text, diskSizeGb: z.coerce.number().optional() });

export const instanceBody = named.extend({
  machineType: z.string(),
  status: z.string().optional(),
  labels: z.record(z.string(), z.string()).optional(),
  metadata: z.looseObject({ items: z.array(z.object({ key: z.string(), value: z.string() })).optional() }).optional(),
  networkInterfaces: z.array(z.looseObject({ network: text, subnetwork: text })).min(1),
  disks: z.array(z.looseObject({ boot: z.boolean().optional(), initializeParams: diskParams.optional() })).optional(),
  scheduling: z.looseObject({}).optional(),
  serviceAccounts: z.array(z.object({ email: z.string(), scopes: z.array(z.string()).default([]) })).optional(),
});

export type InstanceBody = z.infer<typeof instanceBody>;
export type Instance = Item<InstanceBody>;

/** What lies behind the API's record of a VM. */
export interface Machines {
  boot(instance: Instance): Promise<void>;
  destroy(instance: Instance): Promise<void>;
}

export const attributesOf = ({ metadata }: InstanceBody): Record<string, string> =>
  Object.fromEntries(metadata?.items?.map(({ key, value }) => [key, value]) ?? []);

export function instanceCollection(
  operations: ComputeOperations,
  machines?: Machines,
  isListed?: Kind<InstanceBody>["isListed"],
): Collection<InstanceBody> {
  return new Instances(operations, {
    collection: "instances",
    scope: "zones",
    body: instanceBody,
    isListed,
    view: viewOf,
    async created(instance) {
      instance.status = "STAGING";
      await machines?.boot(instance);
      instance.status = "RUNNING";
    },
    async deleted(instance) {
      instance.status = "STOPPING";
      await machines?.destroy(instance);
    },
  });
}

/** Also each VM's boot disk, which has its name, and the list of every zone's VMs. */
class Instances extends Collection<InstanceBody> {
  override routes(): Route[] {
    const project = `${API}(?<parent>projects/(?<project>[^/]+))`;
    return [
      ...super.routes(),
      ...routesFrom([
        [
          "compute.disks.get",
          "GET",
          `${project}/zones/(?<place>[^/]+)/disks/(?<name>[^/]+)`,
          (call) => this.disk(call),
        ],
        ["compute.instances.aggregatedList", "GET", `${project}/aggregated/instances`, (call) => this.byZone(call)],
      ]),
    ];
  }

  private disk({ params: { parent, place, name } }: Call): object {
    const vm = this.byPath.get(`${parent}/zones/${place}/instances/${name}`);
    if (!vm) throw missing(`${parent}/zones/${place}/disks/${name}`);
    const { sourceImage, diskSizeGb = 10, diskType = "pd-standard" } = vm.disks?.[0]?.initializeParams ?? {};
    return {
      kind: "compute#disk",
      name,
      zone: linkTo(`${parent}/zones/${place}`),
      selfLink: diskLinkOf(vm),
      status: "READY",
      sizeGb: String(diskSizeGb),
      type: linkTo(`${parent}/zones/${place}/diskTypes/${basename(diskType)}`),
      sourceImage: sourceImage && linkTo(pathFrom(sourceImage)),
      users: [vm.selfLink],
    };
  }

  /** One zone a page. The filter is applied to each page, so a page may be empty and not be the last. */
  private byZone({ query, params: { parent = "" } }: Call): object {
    const all = [...this.byPath].filter(([path]) => path.startsWith(`${parent}/`));
    const zoneOf = (path: string): string => path.split("/").slice(2, 4).join("/");
    const [zone = "", next] = [...new Set(all.map(([path]) => zoneOf(path)))]
      .filter((each) => each > (query.get("pageToken") ?? ""))
      .sort();
    const name = /^name = "(.*)"$/.exec(query.get("filter") ?? "")?.[1];
    const instances = all.flatMap(([path, vm]) =>
      zoneOf(path) === zone && vm.name === (name ?? vm.name) ? viewOf(vm) : [],
    );
    const scoped = instances.length > 0 ? { instances } : { warning: { code: "NO_RESULTS_ON_PAGE" } };
    return {
      kind: "compute#instanceAggregatedList",
      items: zone ? { [zone]: scoped } : {},
      nextPageToken: next && zone,
    };
  }
}

const diskLinkOf = ({ selfLink }: Instance): string => selfLink.replace(/\/instances\/(?=[^/]+$)/, "/disks/");

/** Google fills in defaults, spells links out, and forgets what a disk was made from. */
function viewOf(vm: Instance): object {
  const [, project = "", zone = ""] = /(projects\/[^/]+)\/zones\/([^/]+)/.exec(vm.selfLink) ?? [];
  const link = (given: string, within: string): string =>
    linkTo(given.includes("projects/") ? pathFrom(given) : `${project}/${within}/${basename(given)}`);
  const fingerprint = createHash("sha256")
    .update(JSON.stringify(attributesOf(vm)))
    .digest("base64")
    .slice(0, 12);
  return {
    ...vm,
    machineType: link(vm.machineType, `zones/${zone}/machineTypes`),
    metadata: { kind: "compute#metadata", fingerprint, ...vm.metadata },
    scheduling: {
      automaticRestart: true,
      onHostMaintenance: "MIGRATE",
      provisioningModel: "STANDARD",
      ...vm.scheduling,
    },
    disks: vm.disks?.map(({ initializeParams: _, ...disk }) => ({
      type: "PERSISTENT",
      mode: "READ_WRITE",
      ...(disk.boot && { source: diskLinkOf(vm) }),
      ...disk,
    })),
    networkInterfaces: vm.networkInterfaces.map(
      ({ network = "default", subnetwork = basename(network), ...rest }, i) => ({
        name: `nic${i}`,
        network: link(network, "global/networks"),
        subnetwork: link(subnetwork, `regions/${regionOf(zone)}/subnetworks`),
        ...rest,
      }),
    ),
  };
}
