// A person's `tpu-fleet up`.
import { setTimeout as sleep } from "node:timers/promises";
import type { Shortages } from "../fleet/shortage.ts";
import type { Backend } from "./backend.ts";
import { largeFleet, ledgerSaved } from "./brief.ts";
import { mendState } from "./mend.ts";
import { endOrphanedRuns } from "./run-folder.ts";
import { readState } from "./state.ts";
import { awaitTurn } from "./turn.ts";
import { runUp, type UpOptions, type UpResult } from "./up.ts";

export interface ApplyOptions extends Omit<UpOptions, "brief" | "targets" | "config"> {
  readonly backend: Backend;
  readonly shortages: Shortages;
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
export async function applyConfig(options: ApplyOptions): Promise<UpResult> {
  const { stack, home, backend, shortages, signal, say } = options;
  let result: UpResult = { outcome: "busy", failures: [] };
  for (let tries = 0; result.outcome === "busy" && tries < mostTries && !signal.aborted; tries++) {
    await sleep(Math.min(30_000, 500 * tries));
    endOrphanedRuns(home);
    await awaitTurn(backend, signal, say);
    const state = await readState(stack);
    if (state.needsMending) {
      say("Mending the state after a run that was cut short.");
      if (!(await mendState(stack, backend))) continue;
    }
    // If the cloud keeps changing between the two runs, one slow run is better than none.
    const part = tries >= splitTries ? undefined : state.inits.size > largeFleet ? "all-if-saved" : "all-if-small";
    result = await runUp({ ...options, brief: { shortages, part } });
    if (result.failures.some(({ message }) => message.includes(ledgerSaved)))
      result = await runUp({ ...options, brief: { shortages, part: "rest" } });
  }
  return result;
}
