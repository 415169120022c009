// Managed instance groups of TPUs. A group is made at once, and goes on trying for its VMs for as long as it exists.
import { randomBytes } from "node:crypto";
import { z } from "zod";
import { asApiError, badRequest, withHttpCode } from "../cloud/errors.ts";
import { addressShortage, checkQuota } from "../cloud/limits.ts";
import { nodeSpec, parseBody, regionOf } from "../cloud/spec.ts";
import { type Route, readJson } from "../http.ts";
import { Collection, type Item, named } from "./collection.ts";
import { attributesOf } from "./instances.ts";
import { API, type ComputeOperations, linkTo, missing, pathFrom } from "./operations.ts";
import { type Fault, GroupSlice, metadataBody, newMetadata, type Surroundings } from "./slice.ts";
import {
  checkTemplate,
  type Policy,
  policyBody,
  shapeOf,
  type Template,
  templateBody,
  templateView,
} from "./templates.ts";

const groupBody = named.extend({
  baseInstanceName: z.string().max(58).optional(),
  instanceTemplate: z.string().optional(),
  versions: z.array(z.looseObject({ instanceTemplate: z.string() })).optional(),
  targetSize: z.number().int().min(1),
  targetSizePolicy: z.looseObject({ mode: z.string() }).optional(),
  instanceLifecyclePolicy: z.looseObject({ defaultActionOnFailure: z.string().optional() }).optional(),
  resourcePolicies: z
    .object({
      workloadPolicy: z
        .string()
        .regex(/projects\//, "The URL is malformed.")
        .optional(),
    })
    .optional(),
});
type Group = z.infer<typeof groupBody>;

/** What Google fills in. These have not been compared with a real group. */
const GROUP_DEFAULTS = {
  listManagedInstancesResults: "PAGELESS",
  standbyPolicy: { mode: "MANUAL", initialDelaySec: 0 },
  targetSizePolicy: { mode: "INDIVIDUAL" },
  targetStoppedSize: 0,
  targetSuspendedSize: 0,
  updatePolicy: { type: "OPPORTUNISTIC", minimalAction: "REPLACE", replacementMethod: "SUBSTITUTE" },
};
const LIFECYCLE_DEFAULTS = {
  defaultActionOnFailure: "REPAIR",
  forceUpdateOnRepair: "NO",
  onFailedHealthCheck: "DEFAULT_ACTION",
};

const STOCKOUT: Fault = {
  code: "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS",
  message: "Waiting for resources. Currently there are not enough resources available to fulfill the request.",
};

const templateOf = ({ versions, instanceTemplate }: Group): string =>
  pathFrom(versions?.[0]?.instanceTemplate ?? instanceTemplate ?? "");
const policyOf = ({ resourcePolicies }: Group): string => pathFrom(resourcePolicies?.workloadPolicy ?? "");
const recreates = (group: Group): boolean => group.instanceLifecyclePolicy?.defaultActionOnFailure !== "DO_NOTHING";

export class Groups {
  private readonly templates: Collection<Template>;
  private readonly policies: Collection<Policy>;
  private readonly groups: Collection<Group>;
  private readonly slices = new Map<Group, GroupSlice>();

  constructor(
    operations: ComputeOperations,
    private readonly around: Surroundings,
  ) {
    const admitDelete = (item: Item<object>): void => this.checkUnused(pathFrom(item.selfLink));
    const template = { collection: "instanceTemplates", scope: "global", body: templateBody } as const;
    this.templates = new Collection<Template>(operations, {
      ...template,
      admit: checkTemplate,
      admitDelete,
      view: templateView,
    });
    this.policies = new Collection<Policy>(operations, {
      collection: "resourcePolicies",
      scope: "regions",
      body: policyBody,
      admitDelete,
    });
    this.groups = new Collection(operations, {
      collection: "instanceGroupManagers",
      scope: "zones",
      body: groupBody,
      admit: (group, parent) => void this.sliceFor(group, parent),
      admitDelete: (group) => {
        if (this.slices.get(group)?.isDeleting)
          throw badRequest(`The resource '${pathFrom(group.selfLink)}' is not ready`);
      },
      created: (group) => {
        this.slices.set(group, this.sliceFor(group, pathFrom(group.selfLink)));
        this.advance();
      },
      deleted: (group) => this.delete(group),
      isListed: ({ name }) => !around.conditions.has("unlisted", name),
      view: (group) => this.view(group),
    });
    around.conditions.on("change", () => this.advance());
    around.nodes.on("freed", () => this.advance());
  }

  /** To be called before any of the API is read. */
  sync(): void {
    for (const slice of this.slices.values()) slice.sync();
  }

  routes(): Route[] {
    const { templates, policies, groups } = this;
    const { instances } = this.around;
    return [
      ...[templates, policies, groups].flatMap((collection) => collection.routes()),
      // gcloud looks an image up before it names it.
      {
        kind: "compute.images.get",
        method: "GET",
        path: new RegExp(`^${API}(?<path>projects/[^/]+/global/images/family/[^/]+)$`),
        handle: ({ params: { path = "" } }) => ({ selfLink: linkTo(path) }),
      },
      groups.route("POST", "listManagedInstances", (group) => ({
        managedInstances: this.slices.get(group)?.managedInstances(),
      })),
      groups.route("PATCH", "", async (group, { request }) => {
        Object.assign(group, parseBody(z.strictObject({ description: z.string() }), await readJson(request)));
        return groups.operate(group, "patch");
      }),
      instances.route("GET", "getGuestAttributes", (vm, { query }) => {
        const queryPath = query.get("queryPath") ?? "";
        const isEnabled = attributesOf(vm)["enable-guest-attributes"] === "TRUE";
        const all = [...this.slices.values()].flatMap((slice) => slice.hostOf(vm)?.metadata.queryAttributes() ?? []);
        const items = all.filter(({ namespace, key }) => isEnabled && `${namespace}/${key}`.startsWith(queryPath));
        if (items.length === 0) throw missing(queryPath);
        return { queryPath, queryValue: { items } };
      }),
      instances.route("POST", "setMetadata", async (vm, { request }) => {
        const { fingerprint, items } = parseBody(metadataBody, await readJson(request));
        if (fingerprint !== vm.metadata?.fingerprint)
          throw withHttpCode(412, "Supplied fingerprint does not match current metadata fingerprint.");
        vm.metadata = newMetadata(attributesOf({ ...vm, metadata: { items } }));
        this.sync();
        return instances.operate(vm, "setMetadata");
      }),
    ];
  }

  private sliceFor(group: Group, path: string): GroupSlice {
    const [, project = "", , zone = ""] = path.split("/");
    const template = this.templates.get(templateOf(group));
    const policy = policyOf(group) ? this.policies.get(policyOf(group)) : undefined;
    if (policy && !policy.selfLink.includes(`/${regionOf(zone)}/`))
      throw badRequest("The policy is in another region.");
    if (policy && group.targetSizePolicy?.mode !== "BULK")
      throw badRequest("MIGs with TPU accelerator topology require BULK mode in target size policy");
    if (policy && recreates(group)) throw badRequest("MIGs in BULK mode require the action on failure DO_NOTHING");

    const { properties } = template;
    const { provisioningModel: model, maxRunDuration } = properties.scheduling;
    const email = properties.serviceAccounts?.[0]?.email;
    const base = nodeSpec({ project, zone }, group.name, {
      runtimeVersion: properties.disks[0]?.initializeParams?.sourceImage ?? "",
      acceleratorType: "v6e-1",
      labels: properties.labels,
      metadata: attributesOf({ ...properties, name: group.name }),
      networkConfig: {
        enableExternalIps: z.array(z.unknown()).min(1).safeParse(properties.networkInterfaces[0]?.accessConfigs)
          .success,
      },
      schedulingConfig: { spot: model === "SPOT" },
      serviceAccount: { email: email === "default" ? undefined : email },
    });
    const shape = shapeOf(properties, group.targetSize, policy?.workloadPolicy.acceleratorTopology);
    const names = new Set<string>();
    while (names.size < shape.workers)
      names.add(`${group.baseInstanceName ?? group.name}-${randomBytes(2).toString("hex")}`);
    const runMs = maxRunDuration && Number(maxRunDuration.seconds) * 1000;
    return new GroupSlice({ ...base, shape, runMs, vmNames: [...names] }, template, this.around);
  }

  private advance(): void {
    this.sync();
    for (const [group, slice] of this.slices) {
      if (slice.state === "FAILED" && recreates(group) && slice.node?.state !== "DELETING")
        slice.stop().then(() => this.advance(), console.error);
      if (!slice.isWaiting) continue;
      slice.fault = this.obstacleTo(slice);
      if (!slice.fault) slice.start();
    }
  }

  private obstacleTo({ spec }: GroupSlice): Fault | undefined {
    const { nodes, conditions } = this.around;
    const { settings } = conditions;
    const running = [...nodes.byPath.values()].filter(({ hosts }) => hosts.length > 0).map((node) => node.spec);
    try {
      checkQuota(
        settings,
        [spec],
        running.filter(({ vmNames }) => vmNames),
        "node",
      );
    } catch (error) {
      const limit = /Limit: (\d+)/.exec(asApiError(error).message)?.[1];
      return { code: "QUOTA_EXCEEDED", message: `Quota 'TPUS_PER_TPU_FAMILY' exceeded. Limit: ${limit}.0` };
    }
    if (settings.refusals[spec.zone] === "addresses" || addressShortage(settings, spec, running))
      return { code: "QUOTA_EXCEEDED", message: "Quota 'IN_USE_ADDRESSES' exceeded." };
    if (settings.refusals[spec.zone] === "no-access")
      return { code: "PERMISSIONS_ERROR", message: "The project is not allowed to use the machine type." };
    return nodes.hasRoom(spec.zone, 1) && !settings.refusals[spec.zone] ? undefined : STOCKOUT;
  }

  private async delete(group: Group): Promise<void> {
    const slice = this.slices.get(group);
    if (slice) slice.isDeleting = true;
    await slice?.stop();
    this.slices.delete(group);
  }

  private checkUnused(path: string): void {
    const user = [...this.groups.byPath].find(([, group]) => templateOf(group) === path || policyOf(group) === path);
    if (user) throw badRequest(`The resource '${path}' is already being used by '${user[0]}'`);
  }

  private view(group: Item<Group>): object {
    const slice = this.slices.get(group);
    const instanceTemplate = linkTo(templateOf(group));
    const ofSlice = policyOf(group) && {
      appliedAcceleratorTopologies: [{ acceleratorTopology: slice?.spec.shape.config.topology, state: slice?.state }],
      bulkInstanceOperation: {
        inProgress: slice?.state === "ACTIVATING",
        lastProgressCheck: slice?.fault && { error: { errors: [slice.fault] } },
      },
    };
    const isStable = slice?.state === "ACTIVE" || slice?.state === "FAILED";
    return {
      ...GROUP_DEFAULTS,
      ...group,
      instanceGroup: group.selfLink.replace("/instanceGroupManagers/", "/instanceGroups/"),
      instanceTemplate,
      versions: [{ instanceTemplate, targetSize: { calculated: slice?.size } }],
      targetSize: slice?.size,
      // Whether Google echoes an empty `onRepair` or fills it in is not known. The echo is the harder to live with.
      instanceLifecyclePolicy: { ...LIFECYCLE_DEFAULTS, ...group.instanceLifecyclePolicy },
      resourcePolicies: policyOf(group) ? { workloadPolicy: linkTo(policyOf(group)) } : undefined,
      status: { isStable, versionTarget: { isReached: true }, stateful: { hasStatefulConfig: false }, ...ofSlice },
    };
  }
}
