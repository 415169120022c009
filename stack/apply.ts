// A person's `tpu-fleet up`.

import { systemClock } from "../control/clock.ts";
import { tries } from "../control/retry.ts";
import { type FirstRead, largeFleet, type RunResult } from "../control/run.ts";
import type { Shortages } from "../fleet/shortage.ts";
import type { Backend } from "./backend.ts";
import { mendState } from "./mend.ts";
import { endOrphanedRuns } from "./run-folder.ts";
import { runUp, type UpOptions } from "./run-program.ts";
import { readState } from "./state.ts";
import { awaitTurn } from "./turn.ts";

export interface ApplyOptions extends Omit<UpOptions, "run" | "targets" | "config"> {
  readonly backend: Backend;
  readonly shortages: Shortages;
  readonly read?: FirstRead;
  readonly signal: AbortSignal;
  readonly say: (line: string) => void;
}

const mostTries = 60;
const splitTries = 3;

/**
 * Pulumi rewrites the whole state twice for each resource, which is quadratic. So a large fleet's work is done in a run
 * that writes once, after another has saved any new ledger and the sweep. Killing the work loses only receipts: its
 * nodes carry our label, so the next run imports them and a destroy sweeps them, and every Command is safe to repeat.
 */
export async function applyConfig(options: ApplyOptions): Promise<RunResult> {
  const { stack, home, backend, shortages, signal, say } = options;
  let result: RunResult = { outcome: "busy", failures: [] };
  let { read } = options;
  for await (const count of tries(systemClock, { firstMs: 500, mostMs: 30_000, times: mostTries, signal })) {
    endOrphanedRuns(home);
    await awaitTurn(backend, signal, say);
    const state = await readState(stack);
    if (state.needsMending) {
      say("Mending the state after a run that was cut short.");
      if (!(await mendState(stack, backend))) continue;
    }
    // If the cloud keeps changing between the two runs, one slow run is better than none.
    const stopsIf = count >= splitTries ? "never" : state.inits.size > largeFleet ? "new" : "large";
    result = await runUp({ ...options, run: { kind: "up", shortages, stopsIf, read } });
    read ??= result.read;
    if (result.outcome === "plan-saved") result = await runUp({ ...options, run: { kind: "resume", shortages, read } });
    if (result.outcome !== "busy") break;
  }
  return result;
}
