// The fleet's part in a `pulumi destroy`, which runs no program.
import { z } from "zod";
import { TpuApi } from "../cloud/tpu-api/client.ts";
import { listOwned, sweep } from "../cloud/tpu-api/sweep.ts";
import type { Slices } from "../control/ports.ts";
import { disown } from "../control/removal.ts";
import { locationOf } from "../fleet/cloud.ts";
import { UserError } from "../fleet/errors.ts";
import { ancestors } from "./processes.ts";
import { readState, type StackState } from "./state.ts";

/** A Command's input, so stored states hold it. */
export const teardownSchema = z.object({
  project: z.string(),
  owner: z.string(),
  stack: z.string(),
  zones: z.array(z.string()).default([]),
  names: z.array(z.string()).default([]),
});
type Teardown = z.infer<typeof teardownSchema>;

/** Takes the label off the nodes that have `retainOnDelete`. Once Pulumi has forgotten them, nothing else would tell. */
export async function disownRetained(api: Slices, { guards }: StackState, owner: string): Promise<void> {
  for (const [path, guard] of guards) {
    const node = guard === "retainOnDelete" ? await api.getNode(locationOf(path)) : undefined;
    if (node) await disown(api, node, owner);
  }
}

/** Before any TPU has left the state. */
export async function beginTeardown({ project, owner, stack }: Teardown): Promise<void> {
  const state = await readState(stack);
  if (isEnding(state)) await disownRetained(new TpuApi(project), state, owner);
}

/** After they all have. This is what deletes them. */
export async function endTeardown(scope: Teardown, say: (line: string) => void): Promise<void> {
  const state = await readState(scope.stack);
  const [api, guarded] = [new TpuApi(scope.project), { ...scope, guards: state.guards }];
  if (isEnding(state)) return sweep(api, guarded, say);
  if (state.sweeps > 1) return;
  // It has no successor in sight: an `up` that saves only at its end may be removing the Fleet.
  const { nodes, requests } = await listOwned(api, guarded);
  const names = new Set([...nodes, ...requests].map(({ name }) => name));
  if (names.size > 0) throw new UserError(`${[...names].join(", ")} may be left to bill: run tpu-fleet down.`);
}

/**
 * A Command is also deleted when it alone is replaced, and the fleet then still has its ledger. So has a fleet whose
 * destroy saves the state only at its end, which only the engine's own arguments give away.
 */
function isEnding({ ledger }: StackState): boolean {
  if (!ledger) return true;
  const engine = ancestors().find(([program = ""]) => /(^|\/)pulumi$/.test(program));
  const verbs = ["destroy", "down", "dn"];
  return verbs.includes(engine?.find((word) => [...verbs, "up", "update"].includes(word)) ?? "");
}
