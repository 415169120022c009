// The fleet's part in a `pulumi destroy`, which runs no program.
import { z } from "zod";
import { Estate } from "../cloud/estate.ts";
import { UserError } from "../fleet/errors.ts";
import { Backend } from "./backend.ts";
import { sweptBy } from "./holdings.ts";
import { ancestors } from "./processes.ts";
import { readState, type StackState } from "./state.ts";

/** A Command's input, so stored states hold it. */
export const teardownSchema = z.object({
  project: z.string(),
  owner: z.string(),
  stack: z.string(),
  zones: z.array(z.string()).default([]),
  computeZones: z.array(z.string()).default([]),
  names: z.array(z.string()).default([]),
});
type Teardown = z.infer<typeof teardownSchema>;

/** Before any TPU has left the state. */
export async function beginTeardown({ stack, ...scope }: Teardown): Promise<void> {
  const state = await readState(stack);
  // Without the note, the lock of a destroy that is killed needs a person.
  await (await Backend.open(state.pulumiProject ?? "", stack)).notePlainRun().catch(() => {});
  if (isEnding(state)) await new Estate({ ...scope, ...sweptBy(state), guards: state.guards }).disownRetained();
}

/** After they all have. This is what deletes them. */
export async function endTeardown(scope: Teardown, say: (line: string) => void): Promise<void> {
  const state = await readState(scope.stack);
  const estate = new Estate({ ...scope, guards: state.guards });
  if (isEnding(state)) return estate.sweep(say);
  if (state.sweeps > 1) return;
  // It has no successor in sight: an `up` that saves only at its end may be removing the Fleet.
  const { nodes, requests } = await estate.list();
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
