import { V2Vm, type V2VmArgs } from "@pulumi/gcp/tpu/v2vm.js";
import * as pulumi from "@pulumi/pulumi";
import pLimit from "p-limit";
import type { Router } from "../cloud/router.ts";
import { deleteAndWait } from "../control/removal.ts";
import { nodePath, type TpuNode } from "../fleet/cloud.ts";
import type { Pool } from "../fleet/config/pool.ts";
import type { SlicePlan } from "../fleet/plan/types.ts";
import { types } from "../stack/resources.ts";
import type { Part } from "../stack/state.ts";
import { declareGroup } from "./group.ts";
import { type Claim, claimed, isClaimed, requestBody, vmArgs } from "./node-settings.ts";
import { unwrap, urnOf } from "./outputs.ts";
import { QueuedRequest } from "./queued-request.ts";

/**
 * Changes a V2Vm's arguments, by editing them or by returning new ones. It shapes nodes as they are created and never
 * replaces a live one. The name, zone, project and description, and the fleet's label and SSH key, cannot be changed.
 */
export type VmTransform = (
  args: V2VmArgs,
  slice: { readonly name: string; readonly pool: string },
) => V2VmArgs | undefined;

/** What the Fleet's plan says of one slice. */
export interface TpuSliceArgs {
  readonly plan: SlicePlan;
  readonly pool: Pool;
  /** Which of `tags`, `dataDisks` and `labels.KEY` are the config's to set and to clear. */
  readonly managed: readonly string[];
  readonly claim: Claim;
  readonly api: Router;
  /** Whether the queue has ever been asked for this slice. */
  readonly isQueued: boolean;
  /** Whether this run may change the slice: false in a preview, and outside a repair's scope. */
  readonly mayChange: boolean;
  /** How long to wait for a create. The node keeps coming, and a later run takes it on. */
  readonly createMs: number;
  /** Whether a watchdog's loop sees to what this run leaves. */
  readonly isFollowedUp: boolean;
  /** The templates and policies that the state has for it. */
  readonly parts: readonly Part[];
  /** The state has `protect` on its node, from `pulumi state protect`, which any run would otherwise take off. */
  readonly protect?: boolean;
  /** The state has `retainOnDelete` on its node, so the engine would not delete that. */
  readonly retained?: boolean;
  readonly transform?: VmTransform;
  /** What must outlast the node in a destroy. */
  readonly after: readonly pulumi.Resource[];
}

// A difference in any of these makes the provider replace the node, and it finds some that are only spelling.
const replacing = [
  "name",
  "project",
  "zone",
  "runtimeVersion",
  "acceleratorType",
  "acceleratorConfig",
  "cidrBlock",
  "networkConfig",
  "networkConfigs",
  "schedulingConfig",
  "serviceAccount",
  "shieldedInstanceConfig",
];
const labelling = ["labels", "effectiveLabels", "pulumiLabels"];
// The provider writes metadata whole, which would remove the keys that other people have added.
const neverPatched = [...replacing, "description", "metadata"];
const everything = [...neverPatched, ...labelling, "tags", "dataDisks"];

/** Each request is made by a Node process of its own. */
const asking = pLimit(8);

/** One TPU VM or pod. The Fleet makes these; they are exported so that a transform can find them. */
export class TpuSlice extends pulumi.ComponentResource {
  /** Resolves when Pulumi is done with the node: to the node, if it is up. In a preview, only a node that is up already. */
  readonly node: Promise<TpuNode | undefined>;

  constructor(name: string, args: TpuSliceArgs, opts?: pulumi.ComponentResourceOptions) {
    super(types.slice, name, {}, opts);
    // The provider deletes by name, whoever has it by then. So a destroy leaves the node to the sweep.
    const inner = { parent: this, deletedWith: opts?.parent };
    this.node = args.pool.api === "compute" ? declareGroup(args, inner) : this.declare(name, args, inner);
  }

  private async declare(
    name: string,
    args: TpuSliceArgs,
    opts: pulumi.CustomResourceOptions,
  ): Promise<TpuNode | undefined> {
    const { plan, claim, api, mayChange } = args;
    const { action, node, zone, nodeName } = plan;
    if (mayChange && plan.clear && !(await deleteAndWait(api, plan))) return undefined;
    // Before the import, since older engines refuse to import a node that needs a change.
    if (mayChange && node && plan.condition === "ready" && !isClaimed(node, claim))
      await api.patchNode(node, claimed(node, claim));

    const after = [...args.after];
    if (args.isQueued && (action === "request" || plan.request || plan.hiddenIn)) {
      const body =
        action === "request" ? requestBody(args.pool, claim, api.project, { zone, name: nodeName }) : undefined;
      const request = { project: api.project, zone, name: nodeName, owner: claim.owner, body, serial: Date.now() };
      await asking(async () => {
        const queued = new QueuedRequest(name, request, { parent: this, dependsOn: [...args.after] });
        after.push(queued);
        if (body && mayChange) await queued.made;
      });
    }

    // An entry that is left undeclared is deleted by name at the end of the run, when the name may be a new node's.
    if (!plan.inState && action !== "create" && action !== "import") return undefined;
    const inputs = this.vmArgs(name, args);
    await urnOf(new V2Vm(name, inputs, { ...optionsFor(args), ...opts, dependsOn: after }));
    if (mayChange && node && (action === "keep" || action === "import")) await relabel(node, inputs, args);
    if (action === "keep" || action === "import") return node;
    if (!mayChange || (action !== "create" && action !== "replace")) return undefined;
    const made = await api.getNode({ zone, name: nodeName });
    return made?.phase === "up" && made.id !== node?.id && isClaimed(made, claim) ? made : undefined;
  }

  private vmArgs(name: string, { plan, pool, claim, api, transform }: TpuSliceArgs): V2VmArgs {
    const description = plan.action === "replace" ? `tpu-fleet; replaces ${plan.node?.id}` : "tpu-fleet";
    const fixed = { name: plan.nodeName, zone: plan.zone, project: api.project, description };
    const own = { ...vmArgs(pool, claim), ...fixed };
    if (!transform) return own;
    const changed = transform(own, { name, pool: plan.slice?.poolName ?? "" }) ?? own;
    const marks = pulumi
      .output({ labels: changed.labels, metadata: changed.metadata })
      .apply((given) => claimed(given, claim));
    return { ...changed, ...fixed, labels: marks.labels, metadata: marks.metadata };
  }
}

const managedLabels = (managed: readonly string[]): string[] =>
  managed.flatMap((setting) => /^labels\.(.*)/.exec(setting)?.[1] ?? []);

/** The provider sets no label in an import, and takes those that it finds there for someone else's, never to remove. */
async function relabel(seen: TpuNode, inputs: V2VmArgs, { api, managed }: TpuSliceArgs): Promise<void> {
  const keys = managedLabels(managed);
  if (keys.length === 0) return;
  const wanted = ((await unwrap(inputs.labels)).value ?? {}) as TpuNode["labels"];
  const isRight = ({ labels }: TpuNode): boolean => keys.every((key) => (labels[key] ?? "") === (wanted[key] ?? ""));
  const node = isRight(seen) ? undefined : await api.getNode(seen);
  if (node?.id !== seen.id || node.phase !== "up" || isRight(node)) return;
  const others = Object.entries(node.labels).filter(([key]) => !keys.includes(key));
  await api.patchNode(node, { labels: { ...Object.fromEntries(others), ...wanted }, metadata: node.metadata });
}

function optionsFor({ plan, pool, managed, api, createMs, protect }: TpuSliceArgs): pulumi.CustomResourceOptions {
  const { action, node } = plan;
  // The provider retries a refusal for quota until its timeout, which is 20 minutes unless we say otherwise.
  const fresh = { deleteBeforeReplace: true, customTimeouts: { create: `${createMs / 1000}s` } };
  // The plan replaces a protected node only if it is dead. Its component keeps any `protect` that the program gives.
  if (action === "replace")
    return { ...fresh, replaceOnChanges: ["description"], ...(plan.clear && { protect: false }) };
  if (action === "create") return fresh;
  const always = { ...fresh, ...(protect && { protect }) };
  // Exactly the id that the provider will store: given another spelling, the engine deletes the "old" node.
  if (action === "import" && node) return { ...always, import: nodePath(api.project, node), ignoreChanges: everything };
  if (action !== "keep" || !node) return { ...always, ignoreChanges: everything };

  const relabelled = managedLabels(managed).some((key) => (node.labels[key] ?? "") !== (pool.labels[key] ?? ""));
  // The provider clears what is not declared, and an adopted node may have disks that we know nothing of.
  const undeclared = ["tags", "dataDisks"].filter((key) => !managed.includes(key));
  return { ...always, ignoreChanges: [...neverPatched, ...undeclared, ...(relabelled ? [] : labelling)] };
}
