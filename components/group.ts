// A slice of Compute Engine: a managed instance group, with a template and a workload policy of its own.
import { InstanceGroupManager } from "@pulumi/gcp/compute/instanceGroupManager.js";
import { InstanceTemplate } from "@pulumi/gcp/compute/instanceTemplate.js";
import { ResourcePolicy } from "@pulumi/gcp/compute/resourcePolicy.js";
import type * as pulumi from "@pulumi/pulumi";
import { groupPath } from "../cloud/compute/client.ts";
import { policiesIn, templates } from "../cloud/compute/parts.ts";
import { systemClock } from "../control/clock.ts";
import { deleteAndWait, isAsSeen } from "../control/removal.ts";
import { tries } from "../control/retry.ts";
import type { TpuNode } from "../fleet/cloud.ts";
import { digest } from "../fleet/collections.ts";
import { ApiError } from "../fleet/errors.ts";
import { types } from "../stack/resources.ts";
import type { Part } from "../stack/state.ts";
import { groupArgs, type Order, policyArgs, templateArgs } from "./group-settings.ts";
import { claimed, isClaimed } from "./node-settings.ts";
import { urnOf } from "./outputs.ts";
import type { TpuSliceArgs } from "./tpu-slice.ts";

const labelling = ["effectiveLabels", "pulumiLabels"];
/** The provider would update a group in place, which Google does not allow a slice. Only the plan replaces one. */
const groupInputs = [
  "project",
  "zone",
  "name",
  "description",
  "baseInstanceName",
  "targetSize",
  "versions",
  "targetSizePolicies",
  "resourcePolicies",
];
/** None of the three waits for a VM, so this only bounds the provider's retries of a refusal. */
const customTimeouts = { create: "2m" };

/** Resolves when Pulumi is done with the group: to its node, if that is up. */
export async function declareGroup(
  args: TpuSliceArgs,
  opts: pulumi.CustomResourceOptions,
): Promise<TpuNode | undefined> {
  const { plan, pool, claim, api, mayChange, protect } = args;
  const { action, node } = plan;
  const order: Order = { project: api.project, zone: plan.zone, name: plan.nodeName, pool, claim };
  // Named for all that is in them, so that an edit or another zone never changes one that a group is using.
  // The group that is being replaced still uses its own, of which the state may know nothing.
  const replaces = action === "replace" ? node?.id : undefined;
  const version = digest([templateArgs(order), policyArgs(order), replaces]).slice(0, 10);
  const wantsNew = action === "create" || action === "replace";
  const isNew = wantsNew && (!mayChange || (await makeWay(args)));
  if (mayChange && node && plan.condition === "ready" && !isClaimed(node, claim))
    await api.patchNode(node, claimed(node, claim));

  const parts = isNew ? await newParts(args, order, version) : args.parts;
  const dependsOn = [...args.after, ...parts.map((part) => declarePart(plan.name, part, order, opts))];
  if (!isNew && !plan.inState && action !== "import") return undefined;

  const inputs = groupArgs(order, partName(order, version), replaces);
  const options: pulumi.CustomResourceOptions = isNew
    ? { replaceOnChanges: ["description"], deleteBeforeReplace: true, ...(plan.clear && { protect: false }) }
    : { ignoreChanges: groupInputs, ...(protect && { protect }) };
  // To ignore this block would hand an import's copy to the provider's Check. To leave it out asks for no change.
  if (!isNew) inputs.instanceLifecyclePolicy = undefined;
  // Exactly the id that the provider will store: given another spelling, the engine deletes the "old" group.
  if (action === "import") options.import = `projects/${api.project}/${groupPath(order)}`;
  await urnOf(new InstanceGroupManager(plan.name, inputs, { ...opts, ...options, dependsOn, customTimeouts }));
  if (action === "keep" || action === "import") return node;
  return wantsNew && mayChange ? awaitVms(args, order) : undefined;
}

/**
 * Whether a new group may be made. The old one must go first, or both might come up. The provider's delete fails on a
 * group that is gone, so each group has one deleter: the engine if it would delete that group, and else the API.
 */
async function makeWay({ api, plan, retained }: TpuSliceArgs): Promise<boolean> {
  if (!plan.node) return true;
  return plan.action === "replace" && !retained ? isAsSeen(api, plan.node) : deleteAndWait(api, plan);
}

const partName = ({ name }: Order, version: string): string => `${name.slice(0, 52)}-${version}`;

/** One that a killed run left is deleted, which is simpler than an import and loses nothing. */
async function newParts({ api, parts, mayChange }: TpuSliceArgs, order: Order, version: string): Promise<Part[]> {
  const wanted: (Part & { collection: string })[] = [{ type: types.template, version, collection: templates }];
  if (order.pool.acceleratorType.hosts > 1)
    wanted.push({ type: types.policy, version, collection: policiesIn(order.zone) });
  for (const { type, collection } of mayChange ? wanted : []) {
    const isKnown = parts.some((part) => part.type === type && part.version === version);
    if (!isKnown) await api.compute.parts.delete(`${collection}/${partName(order, version)}`);
  }
  return wanted;
}

function declarePart(
  slice: string,
  { type, version }: Part,
  order: Order,
  opts: pulumi.CustomResourceOptions,
): pulumi.Resource {
  const name = partName(order, version);
  // A dead slice is replaced whatever protects it, and its parts may have to go with it.
  const optionsFor = (inputs: object): pulumi.CustomResourceOptions => {
    return { ...opts, customTimeouts, protect: false, ignoreChanges: [...Object.keys(inputs), ...labelling] };
  };
  const [template, policy] = [
    { ...templateArgs(order), name },
    { ...policyArgs(order), name },
  ];
  return type === types.template
    ? new InstanceTemplate(`${slice}.${version}`, template, optionsFor(template))
    : new ResourcePolicy(`${slice}.${version}`, policy, optionsFor(policy));
}

/** A create ends once the group exists, with or without VMs. */
async function awaitVms(
  { api, claim, plan, createMs, isFollowedUp }: TpuSliceArgs,
  order: Order,
): Promise<TpuNode | undefined> {
  let made: TpuNode | undefined;
  for await (const _ of tries(systemClock, { firstMs: 200, mostMs: 5000, withinMs: createMs })) {
    made = await api.getNode(order);
    if (made?.phase !== "creating") break;
  }
  if (!made || made.id === plan.node?.id) {
    if (isFollowedUp) return undefined;
    throw new ApiError(undefined, "no new group was made, as happens if the old one changes or goes during the run");
  }
  if (made.phase === "up") return isClaimed(made, claim) ? made : undefined;
  if (isFollowedUp || made.phase === "waiting") return undefined;
  const why = made.failure?.message ?? `it is still ${made.state}`;
  throw new ApiError(
    undefined,
    `it has not come up in ${made.zone} (${why}). Google keeps trying, and it bills once it is up: run up again, or tpu-fleet down`,
  );
}
