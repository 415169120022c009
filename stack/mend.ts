import { z } from "zod";
import { askPulumi, stackFlag } from "./pulumi.ts";
import { isInFleet, types } from "./resources.ts";

const resource = z.looseObject({
  type: z.string(),
  id: z.string().optional(),
  urn: z.string(),
  pendingReplacement: z.unknown().optional(),
  dependencies: z.array(z.string()).nullish(),
  propertyDependencies: z.record(z.string(), z.array(z.string()).nullish()).nullish(),
});
type Resource = z.infer<typeof resource>;
const exportSchema = z.looseObject({
  deployment: z.looseObject({ resources: z.array(resource).default([]), pending_operations: z.unknown().optional() }),
});

/**
 * Takes out what a killed or failed run left half done, so that the next one goes by what the cloud has:
 * its refresh drops a node that is gone, and the program imports one that is there.
 */
export function mendState(stack: string): Promise<void> {
  return rewrite(stack, (resources) => resources);
}

/**
 * Mends the state, and readies it for the fleet alone to be destroyed. The nodes in `spared` are dropped from it, and
 * left as they are in the cloud. No other resource depends on the fleet's any more, since Pulumi would refuse.
 */
export function detachFleet(stack: string, spared: readonly string[]): Promise<void> {
  const outside = (urns: readonly string[] | null | undefined): string[] =>
    urns?.filter((urn) => !isInFleet(urn)) ?? [];
  const detached = (entry: Resource): Resource => {
    const byProperty = Object.entries(entry.propertyDependencies ?? {}).map(([key, urns]) => [key, outside(urns)]);
    return {
      ...entry,
      dependencies: outside(entry.dependencies),
      propertyDependencies: Object.fromEntries(byProperty),
    };
  };
  return rewrite(stack, (resources) =>
    resources
      .filter(({ type, id = "" }) => type !== types.vm || !spared.includes(id))
      .map((entry) => (isInFleet(entry.urn) ? entry : detached(entry))),
  );
}

async function rewrite(stack: string, change: (resources: Resource[]) => Resource[]): Promise<void> {
  const exported = exportSchema.parse(JSON.parse(await askPulumi(["stack", "export", ...stackFlag(stack)])));
  const { pending_operations: _, resources, ...rest } = exported.deployment;
  const mended = resources.map((entry) =>
    entry.type === types.vm ? { ...entry, pendingReplacement: undefined } : entry,
  );
  const stdin = JSON.stringify({ ...exported, deployment: { ...rest, resources: change(mended) } });
  await askPulumi(["stack", "import", ...stackFlag(stack)], { stdin });
}
