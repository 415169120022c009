// A failed replica that has given up its seat is tried again by taking its failure out of the ledger.

import { UserError } from "../../fleet/errors.ts";
import { revisionOf } from "../../fleet/facts.ts";
import { foldNames } from "../../fleet/text.ts";
import { awaitTurn } from "../../stack/turn.ts";
import { act } from "../../watchdog/act.ts";
import { lookOnce } from "../../watchdog/onlooker.ts";
import type { Outcome } from "../../watchdog/types.ts";
import { watchUntilSettled } from "../../watchdog/watch.ts";
import { openPinnedFleet } from "../shared/open-fleet.ts";
import { select } from "../shared/selection.ts";
import { withProgress } from "../shared/terminal.ts";
import { inPlaceOfWatchdog } from "../shared/watcher.ts";

/** A watchdog's own runs may get in first. */
const mostTries = 10;

export async function retryFailed(stack: string | undefined, retry: string[], signal: AbortSignal): Promise<void> {
  const afterUp = await withProgress(forgetFailures(stack, retry, signal), () => "waiting for a turn at the stack");
  console.log(`Trying again, as seats come free: ${foldNames(retry)}`);
  const session = await openPinnedFleet(stack);
  const starting = inPlaceOfWatchdog(session, (lease) =>
    watchUntilSettled(session, { lease, signal, afterUp, onEvent: () => {} }),
  );
  if (await withProgress(starting, () => "starting those that have a seat"))
    console.error("No watchdog runs, so no others will be started: run tpu-fleet watch.");
}

async function forgetFailures(stack: string | undefined, retry: string[], signal: AbortSignal): Promise<Outcome> {
  for (let tries = 0; tries < mostTries && !signal.aborted; tries++) {
    const session = await openPinnedFleet(stack);
    const { seen, decision } = await lookOnce(session, select(session.ledger, []).hosts, 3000);
    if (!decision.facts) throw new UserError(seen.readFailure?.message ?? "Google cannot be read.");
    // It changes the ledger alone.
    const untouched = { scope: [], nodes: [], setUp: [], restart: [], strays: [] };
    const repair = { ...decision.facts, ...untouched, retry, revision: revisionOf(seen.ledger) };
    const action = { kind: "repair", shortages: decision.history.repairs.shortages, repair, at: Date.now() } as const;
    const outcome = await act(action, session, signal);
    if (outcome.error) throw new UserError(outcome.error);
    if (!outcome.calledOff) return outcome;
    await awaitTurn(session.engine, signal, console.error);
  }
  throw new UserError("Other runs kept changing the stack, and nothing was tried again. Run this once more.");
}
