import { z } from "zod";
import type { Backend } from "./backend.ts";
import { askPulumi, lockedWords, runPulumi, stackFlag } from "./pulumi.ts";
import { isInFleet, loginSettings, nodeTypes, partTypes, types } from "./resources.ts";
import { outputOf } from "./spawn.ts";

const resource = z.looseObject({
  type: z.string(),
  id: z.string().optional(),
  urn: z.string(),
  inputs: z.record(z.string(), z.unknown()).optional(),
  outputs: z.record(z.string(), z.unknown()).optional(),
  pendingReplacement: z.unknown().optional(),
  dependencies: z.array(z.string()).nullish(),
  propertyDependencies: z.record(z.string(), z.array(z.string()).nullish()).nullish(),
});
type Lock = Pick<Backend, "lockHolder">;
type Resource = z.infer<typeof resource>;
const exportSchema = z.looseObject({
  deployment: z.looseObject({ resources: z.array(resource).default([]), pending_operations: z.unknown().optional() }),
});

/**
 * Takes out what a killed or failed run left half done, so that the next one goes by what the cloud has:
 * its refresh drops a node that is gone, and the program imports one that is there.
 */
export function mendState(stack: string, backend: Lock): Promise<boolean> {
  return rewrite(stack, backend, (resources) => resources);
}

/**
 * A refresh signs in as the state says, so a token that has expired there fails every run that could put it right.
 * Without these the provider signs in as tpu-fleet does, until the program gives it the config's again.
 */
export function forgetStoredLogin(stack: string, backend: Lock): Promise<boolean> {
  const without = (settings: Resource["inputs"]): Resource["inputs"] =>
    settings && Object.fromEntries(Object.entries(settings).filter(([key]) => !loginSettings.includes(key)));
  return rewrite(stack, backend, (resources) =>
    resources.map((entry) =>
      entry.type === types.provider
        ? { ...entry, inputs: without(entry.inputs), outputs: without(entry.outputs) }
        : entry,
    ),
  );
}

/** Every release, on every machine, leaves a fleet alone whose state has no plan. */
export function forgetPlan(stack: string, backend: Lock): Promise<boolean> {
  return rewrite(stack, backend, (resources) => resources.filter(({ urn }) => !urn.includes(types.ledger)));
}

/**
 * Mends the state, and readies it for the fleet alone to be destroyed. Our nodes are gone by now, so their entries
 * are dropped: a name may be someone else's. No other resource depends on the fleet's any more, or Pulumi would refuse.
 */
export function detachFleet(stack: string, backend: Lock): Promise<boolean> {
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
  return rewrite(stack, backend, (resources) =>
    resources
      .filter(({ type, urn }) => ![...nodeTypes, ...partTypes].includes(type) || !isInFleet(urn))
      .map((entry) => (isInFleet(entry.urn) ? entry : detached(entry))),
  );
}

/**
 * Returns false, with nothing changed, if it met another run, whose state looks just like a killed one's. A run that
 * was live at the first reading holds the lock or has written since, and one that begins later refuses the import.
 */
async function rewrite(stack: string, backend: Lock, change: (resources: Resource[]) => Resource[]): Promise<boolean> {
  const read = (): Promise<string> => askPulumi(["stack", "export", ...stackFlag(stack)]);
  const text = await read();
  const exported = exportSchema.parse(JSON.parse(text));
  const { pending_operations: _, resources, ...rest } = exported.deployment;
  const mended = resources.map((entry) =>
    nodeTypes.includes(entry.type) ? { ...entry, pendingReplacement: undefined } : entry,
  );
  const stdin = JSON.stringify({ ...exported, deployment: { ...rest, resources: change(mended) } });
  if ((await backend.lockHolder()) || (await read()) !== text) return false;
  const args = ["stack", "import", ...stackFlag(stack)];
  const result = await runPulumi(args, { stdin });
  if (!result.ok && lockedWords.test(result.stderr)) return false;
  outputOf(args, result);
  return true;
}
