// A person's `tpu-fleet up`.

import { systemClock } from "../control/clock.ts";
import { tries } from "../control/retry.ts";
import { type FirstRead, largeFleet, type RunResult, type TrialsSoFar } from "../control/run.ts";
import type { Shortages } from "../fleet/shortage.ts";
import type { Backend } from "./backend.ts";
import { mendState } from "./mend.ts";
import { endOrphanedRuns } from "./run-folder.ts";
import { runUp, type UpOptions } from "./run-program.ts";
import { readState, removeVoidPlan, type StackState } from "./state.ts";
import { awaitTurn } from "./turn.ts";

export interface ApplyOptions extends Omit<UpOptions, "run" | "checkpoints" | "targets" | "config"> {
  readonly backend: Backend;
  readonly shortages: Shortages;
  readonly read?: FirstRead;
  readonly trials?: TrialsSoFar;
  /** Given the state before each try, once the lock is free. */
  readonly onState?: (state: StackState) => Promise<void>;
  /** Between the two runs, with the state from before them. */
  readonly onPlanSaved?: (before: StackState) => Promise<void>;
  readonly signal: AbortSignal;
  readonly say: (line: string) => void;
}

const mostTries = 60;
const splitTries = 3;

/**
 * Pulumi rewrites the whole state twice for each resource, which is quadratic, and a bucket takes one write a second.
 * So there, and for a large fleet, the work is done in a run that writes once, after another has saved any new ledger
 * and the sweep. Killing the work loses only receipts: its nodes carry our label, so the next run imports them and a
 * destroy sweeps them, and every Command is safe to repeat.
 */
export async function applyConfig(options: ApplyOptions): Promise<RunResult> {
  const { stack, home, backend, shortages, trials, signal, say } = options;
  let result: RunResult = { outcome: "busy", failures: [] };
  let { read } = options;
  let hasNeighbours = false;
  for await (const count of tries(systemClock, { firstMs: 500, mostMs: 30_000, times: mostTries, signal })) {
    endOrphanedRuns(home);
    await awaitTurn(backend, signal, say);
    const state = await readState(stack);
    await options.onState?.(state);
    if (state.needsMending) {
      say("Mending the state after a run that was cut short.");
      if (!(await mendState(stack, backend))) continue;
    }
    // If the cloud keeps changing between the two runs, one slow run is better than none.
    const isWhole = count >= splitTries || hasNeighbours || state.hasNeighbours;
    const stopsIf = isWhole ? "never" : backend.isBucket || state.inits.size > largeFleet ? "new" : "large";
    result = await runUp({
      ...options,
      checkpoints: stopsIf !== "new",
      run: { kind: "up", shortages, stopsIf, read, trials },
    });
    read ??= result.read;
    if (result.outcome === "plan-saved") {
      await options.onPlanSaved?.(state);
      result = await runUp({ ...options, checkpoints: false, run: { kind: "resume", shortages, read } });
    }
    if (state.hasPlan) await removeVoidPlan(backend, state, await readState(stack));
    if (result.outcome === "needs-checkpoints") hasNeighbours = true;
    else if (result.outcome !== "busy") break;
  }
  return result;
}
