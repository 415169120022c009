// A person's `tpu-fleet up`.

import { systemClock } from "../control/clock.ts";
import { tries } from "../control/retry.ts";
import type { RunResult } from "../control/run.ts";
import type { Backend } from "./backend.ts";
import { mendState } from "./mend.ts";
import { endOrphanedRuns } from "./run-folder.ts";
import { runUp, type UpOptions } from "./run-program.ts";
import { readState, type StackState } from "./state.ts";
import { awaitTurn } from "./turn.ts";

export interface ApplyOptions extends Omit<UpOptions, "run" | "checkpoints" | "targets" | "config"> {
  readonly backend: Backend;
  /** To carry out the stored plan once more, whatever has become of the config. */
  readonly resumes?: boolean;
  /** Given the state before each try, once the lock is free. */
  readonly onState?: (state: StackState) => Promise<void>;
  readonly signal: AbortSignal;
  readonly say: (line: string) => void;
}

const mostTries = 60;

/**
 * Pulumi rewrites the whole state twice for each resource, which is quadratic, and a bucket takes one write a second.
 * So where the plan is kept beside the state, the run writes the state once. To kill it loses nothing: its nodes carry
 * our label, so the next run imports them and a destroy finds them, and every Command is safe to repeat.
 * A new fleet's key and sweep have to be in the state by then, which takes a first run that creates no TPU.
 */
export async function applyConfig(options: ApplyOptions): Promise<RunResult> {
  const { stack, home, backend, signal, say } = options;
  let result: RunResult = { outcome: "busy", failures: [] };
  let { resumes } = options;
  let needsCheckpoints = !backend.showsFiles;
  for await (const _ of tries(systemClock, { firstMs: 100, mostMs: 30_000, times: mostTries, signal })) {
    endOrphanedRuns(home);
    await awaitTurn(backend, signal, say);
    const state = await readState(stack);
    await options.onState?.(state);
    if (state.needsMending) {
      say("Mending the state after a run that was cut short.");
      if (!(await mendState(stack, backend))) continue;
    }
    const isHalfDestroyed = !state.ledger && state.slices.size > 0;
    const checkpoints = needsCheckpoints || state.hasNeighbours || state.needsMigrating || isHalfDestroyed;
    const founds = !state.ledger && !checkpoints;
    result = await runUp({ ...options, checkpoints, run: resumes ? { kind: "resume" } : { kind: "up", founds } });
    if (result.outcome === "needs-checkpoints") needsCheckpoints = true;
    else if (result.outcome === "done" && founds) resumes = true;
    else if (result.outcome !== "busy") break;
  }
  return result;
}
