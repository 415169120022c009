// What a deployed watchdog's VM does before it first watches, so that its first real repair is not its first test.
import { systemClock } from "../../control/clock.ts";
import { readRehearsal, saveRehearsal } from "../../control/deployment.ts";
import { tries } from "../../control/retry.ts";
import { maskedResult } from "../../control/run.ts";
import { openFleet } from "../shared/open-fleet.ts";

const deadlineMs = 5 * 60_000;

/** `watch --deploy` reads the result. It is tried once for each deployment, so a restart does not wait for it. */
export async function rehearse(stack: string, deployment: string): Promise<void> {
  const { store, engine, ledger } = await openFleet(stack);
  if (await readRehearsal(store, deployment)) return;
  let error: string | undefined;
  for await (const count of tries(systemClock, { firstMs: 2000, mostMs: 10_000, times: 3 })) {
    if (count > 0) await engine.readState();
    const { outcome, failures } = maskedResult(await engine.rehearse(AbortSignal.timeout(deadlineMs)), ledger.desired);
    // A run that gives way to a person's has got as far as the program.
    error = outcome === "failed" ? (failures[0]?.message ?? "Pulumi gave no reason") : undefined;
    if (!error) break;
  }
  await saveRehearsal(store, { deployment, error });
}
