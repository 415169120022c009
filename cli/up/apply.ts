// `tpu-fleet up --confirm`: the Pulumi runs, and then whatever they left for later.

import { systemClock } from "../../control/clock.ts";
import { Journal } from "../../control/journal.ts";
import type { Store } from "../../control/ports.ts";
import { type FirstRead, isFault, maskedResult, type RunResult } from "../../control/run.ts";
import { UserError } from "../../fleet/errors.ts";
import type { FleetEvent } from "../../fleet/events.ts";
import { desiredDigest } from "../../fleet/ledger.ts";
import { once } from "../../fleet/memo.ts";
import { plural } from "../../fleet/text.ts";
import { harmless } from "../../host/terminal-text.ts";
import { type ApplyOptions, applyConfig } from "../../stack/apply.ts";
import { Backend } from "../../stack/backend.ts";
import type { Intent } from "../../stack/intent.ts";
import { homeOf, projectName } from "../../stack/project.ts";
import type { StackState } from "../../stack/state.ts";
import { storeByName } from "../../stack/store-by-name.ts";
import { readWatcher } from "../../stack/watcher.ts";
import type { Audience } from "../../watchdog/watch.ts";
import type { LiveSession } from "../shared/connect.ts";
import { eventLine } from "../shared/event-line.ts";
import { openFleet } from "../shared/open-fleet.ts";
import { interruption } from "../shared/options.ts";
import { watchdogNotices } from "../shared/watcher.ts";
import { Follower } from "./follow.ts";
import { describeFailure, followUp } from "./follow-up.ts";
import { startTried } from "./head-start.ts";
import { preflightFirstRun } from "./preflight.ts";
import { showHostProgress, showRunProgress } from "./progress.ts";
import { awaitTrial, refuseIfCutShort } from "./waits.ts";

/** Each follows the end of one role's trial, or the loss of its host. */
const mostTrialRuns = 50;

interface Options extends Audience, Pick<ApplyOptions, "intent" | "onState" | "onPlanSaved"> {}

export async function apply(stack: string, intent: Intent, follows: boolean): Promise<void> {
  const signal = interruption();
  const follower = follows ? new Follower(stack, intent.deployments, signal) : undefined;
  // It takes two runs of pulumi. For a fleet that exists it can only explain a failure, so it waits for one.
  const preflight = once(preflightFirstRun);
  let isFirst = true;
  const onState = async (state: StackState): Promise<void> => {
    if (!isFirst) return;
    isFirst = false;
    if (state.nodes.size === 0) await preflight(stack);
    follower?.begin(state);
  };
  const onPlanSaved = follower && ((before: StackState) => startTried(stack, before, intent.deployments));
  const options = { intent, signal, onState, onPlanSaved, onEvent: showEvent, onRound: showHostProgress() };
  const result = await runOnStack(stack, options).catch(async (error: unknown) => {
    if (!signal.aborted) await preflight(stack);
    throw error;
  });
  const session = await openFleet(stack);
  const rest = seeToRest(stack, session, result, options);
  await (follower ? follower.toEnd(session.state, rest) : rest);
}

async function seeToRest(stack: string, session: LiveSession, first: RunResult, options: Options): Promise<void> {
  let result = first;
  const { problems, isStale } = await followUp(session, result, options);
  // Unless someone else has run up meanwhile.
  if (isStale && desiredDigest((await openFleet(stack)).ledger.desired) === result.read?.digest) {
    console.error("Telling the program's other resources of the hosts that have come up since.");
    result = maskedResult(await runOnStack(stack, options, result.read), session.ledger.desired);
    problems.push(...result.failures.filter(isFault).map(describeFailure));
  }
  for (const problem of problems.slice(0, 20)) console.error(`problem: ${harmless(problem)}`);
  await showWatchdog(session.store, stack);
  if (problems.length > 0)
    throw new UserError(`The rest is up, with ${plural(problems.length, "problem")}. A watchdog keeps trying.`);
}

/** Throws if the run failed as a whole. The result has what failed on single slices. */
async function runOnStack(stack: string, watch: Options, first?: FirstRead): Promise<RunResult> {
  const { signal, intent, onState, onPlanSaved } = watch;
  const project = await projectName();
  const home = homeOf(project, stack);
  const [backend, { store }] = await Promise.all([Backend.open(project, stack), storeByName(stack)]);
  const { repairs } = await new Journal(store, systemClock).loadHistory();
  // The runs of one `up` mostly say the same.
  const shown = { onMessage: once((text: string) => console.log(harmless(text))), say: console.error };
  const options = { ...shown, stack, intent, signal, backend, home: home.location, shortages: repairs.shortages };
  const run = ({ read, trials }: Partial<RunResult>): Promise<RunResult> => {
    const { onStep, end } = showRunProgress();
    return applyConfig({ ...options, onState, onPlanSaved, onStep, read, trials }).finally(end);
  };

  const result = await seeTrialThrough(stack, await run({ read: first }), run, watch);
  if (result.outcome !== "done" && result.failures.every(({ slice }) => !slice))
    throw new UserError(harmless(result.failures.map(({ message }) => message).join("\n")));
  return result;
}

/** Runs again each time that an edit's trial has ended. Throws if the edit has failed, once the old job is back. */
async function seeTrialThrough(
  stack: string,
  first: RunResult,
  run: (last: RunResult) => Promise<RunResult>,
  audience: Audience,
): Promise<RunResult> {
  let result = first;
  for (let runs = 1; result.outcome === "on-trial"; runs++) {
    if (runs > mostTrialRuns) throw new UserError("The edit's trial does not come to an end. See tpu-fleet status.");
    await awaitTrial(await openFleet(stack), result, audience);
    result = await run(result);
  }
  refuseIfCutShort(audience.signal);
  if (result.outcome !== "edit-failed") return result;
  const atWork = result.failures.filter(({ slice }) => slice);
  if (atWork.length > 0) {
    console.error("The edit has failed. Putting the old job back.");
    await followUp(await openFleet(stack), { outcome: "done", failures: atWork }, audience);
  }
  throw new UserError(harmless(result.failures.find(({ slice }) => !slice)?.message ?? ""));
}

async function showWatchdog(store: Store, stack: string): Promise<void> {
  const watcher = await readWatcher(store);
  const notices = await watchdogNotices(store, watcher);
  for (const { reason, next } of notices) console.error(`warning: ${reason}; ${next}`);
  if (!watcher && !notices.some(({ kind }) => kind === "watchdog-quiet"))
    console.error(
      `Nothing is watching the fleet. To keep it working, run: tpu-fleet watch --stack ${stack} [--deploy]`,
    );
}

function showEvent(event: FleetEvent): void {
  const line = event.kind === "started" || event.kind === "stopped" ? undefined : eventLine(event);
  if (line) console.error(line);
}
