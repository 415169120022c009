// `tpu-fleet up --confirm`: the Pulumi run, and then whatever that has left for later.

import type { Store } from "../../control/ports.ts";
import { isFault, maskedResult, type RunResult } from "../../control/run.ts";
import { UserError } from "../../fleet/errors.ts";
import { desiredDigest, type Ledger } from "../../fleet/ledger.ts";
import { once } from "../../fleet/memo.ts";
import { deploymentsIn, type Intent } from "../../fleet/shipping.ts";
import { plural } from "../../fleet/text.ts";
import { harmless } from "../../host/terminal-text.ts";
import { type ApplyOptions, applyConfig } from "../../stack/apply.ts";
import { Backend } from "../../stack/backend.ts";
import { homeOf, projectName } from "../../stack/project.ts";
import type { StackState } from "../../stack/state.ts";
import { readWatcher } from "../../stack/watcher.ts";
import { outcomeOfRun } from "../../watchdog/act.ts";
import { isSettled, problemsOf } from "../../watchdog/settled.ts";
import type { Round } from "../../watchdog/types.ts";
import { connectTo, type LiveSession } from "../shared/connect.ts";
import { converge, onTheSide } from "../shared/converge.ts";
import { openFleet } from "../shared/open-fleet.ts";
import { interruption } from "../shared/options.ts";
import { printJson } from "../shared/output.ts";
import { watchdogNotices } from "../shared/watcher.ts";
import { type Account, describeFailure } from "./account.ts";
import { Follower } from "./follow.ts";
import { preflightFirstRun } from "./preflight.ts";
import { showHostProgress, showRunProgress } from "./progress.ts";

type Options = Pick<ApplyOptions, "stack" | "signal" | "intent" | "onState" | "resumes"> & {
  readonly account: Account;
};

const interrupted = (): UserError => new UserError("Interrupted. Run up again to finish what was begun.");

export async function apply(stack: string, intent: Intent, account: Account): Promise<void> {
  const signal = interruption();
  const follower = intent.follow ? new Follower(stack, deploymentsIn(intent), signal) : undefined;
  // It takes two runs of pulumi. For a fleet that exists it can only explain a failure, so it waits for one.
  const preflight = once((name: string) => preflightFirstRun(name, account.warn));
  let before: StackState | undefined;
  const onState = async (state: StackState): Promise<void> => {
    if (state.nodes.size === 0) await preflight(stack);
    before = state;
    follower?.begin(state);
  };
  const options = { stack, intent, signal, account };
  const result = await runOnStack({ ...options, onState }).catch(async (error: unknown) => {
    if (!signal.aborted) await preflight(stack);
    throw error;
  });
  // To read the state again takes a run of pulumi, which the program's own word spares.
  const isDone = result.isSettled && result.failures.length === 0;
  const session = (isDone && before && (await connectTo(stack, before))) || (await openFleet(stack));
  const rest = isDone ? showWatchdog(session.store, options) : seeToRest(session, result, options);
  await (follower ? follower.toEnd(session.state, rest) : rest);
}

/** Throws if the run failed as a whole. The result has what failed on single slices. */
async function runOnStack({ account, ...options }: Options): Promise<RunResult> {
  const project = await projectName();
  const [home, backend] = [homeOf(project, options.stack).location, await Backend.open(project, options.stack)];
  const shown = { ...account.listeners, say: console.error };
  const { onStep, end } = showRunProgress();
  const result = await applyConfig({ ...options, ...shown, backend, home, onStep }).finally(end);
  account.tell(result);
  if (result.outcome !== "done" && result.failures.every(({ slice }) => !slice))
    throw new UserError(harmless(result.failures.map(({ message }) => message).join("\n")));
  if (options.signal.aborted) throw interrupted();
  return result;
}

/** Pulumi is not kept waiting for slow creates or hosts, nor does it try other zones. The watchdog's loop sees to those. */
async function seeToRest(session: LiveSession, result: RunResult, options: Options): Promise<void> {
  const { failures = [], ...outcome } = outcomeOfRun(result, session.ledger.desired);
  const faults = failures.filter(isFault);
  // What follows may take minutes, and may be interrupted.
  for (const fault of faults.slice(0, 20)) console.error(`error: ${describeFailure(fault)}`);
  const [showProgress, sayOnce] = [showHostProgress(), once((line: string) => console.error(line))];
  const isOurs = ({ seen }: Round): boolean => editStands(result.edit, session.ledger, seen.ledger);
  const until = (round: Round): boolean => {
    const { dropped } = round.seen.ledger;
    if (!isOurs(round) && !dropped) return true;
    sayOnce(
      isOurs(round)
        ? "Waiting for the slices and jobs that are not working, or not gone, yet."
        : "The edit has failed. Putting the old job back.",
    );
    showProgress(round);
    return isSettled(round, session.ledger);
  };
  const foundDead = result.plan?.slices.flatMap(({ name, wasDead }) => (wasDead ? name : []));
  const leads = onTheSide({ ...outcome, failures, foundDead });
  const last = await converge(session, { until, signal: options.signal, leads });
  if (!last) throw interrupted();

  const { plan, troubles } = last.decision;
  options.account.settle(plan?.slices ?? []);
  const queued = plan?.slices.filter(({ condition }) => condition === "queued").length;
  if (queued)
    console.error(`${plural(queued, "slice")} in Google's queue. The watchdog starts their work when they arrive.`);
  const left = problemsOf(last).map(({ text }) => text);
  // A repair may have got round a fault, which the next up would then meet again.
  const untold = faults.filter(({ message }) => !left.some((text) => text.includes(message)));
  if (isOurs(last) && troubles.some(({ kind }) => kind === "stale")) {
    console.error("Telling the program's other resources of the hosts that have come up since.");
    const resumed = maskedResult(await runOnStack({ ...options, resumes: true }), session.ledger.desired);
    untold.push(...resumed.failures.filter(isFault));
  }
  const problems = [...untold.map(describeFailure), ...left.map(harmless)];
  printJson({ problems });
  for (const problem of problems.slice(0, 20)) console.error(`problem: ${problem}`);
  await showWatchdog(session.store, options);
  const replaced = "Someone else has run up since, and that edit has replaced this one. See tpu-fleet status.";
  if (!isOurs(last)) throw new UserError(harmless(last.seen.ledger.dropped?.why ?? replaced));
  if (problems.length > 0)
    throw new UserError(`The rest is up, with ${plural(problems.length, "problem")}. A watchdog keeps trying.`);
}

/** `saved` is the plan just after the run. A later edit of other deployments and pools leaves this one standing. */
export function editStands(edit: string | undefined, saved: Ledger, { desired, dropped }: Ledger): boolean {
  if (!edit || desiredDigest(desired) === edit) return true;
  const parts = Object.entries(saved.desired.authors ?? {});
  const savedAt = Math.max(...parts.map(([, { at }]) => at));
  const isKept = parts.every(([part, { at }]) => at < savedAt || desired.authors?.[part]?.at === at);
  return isKept && !dropped && desiredDigest(saved.desired) === edit;
}

async function showWatchdog(store: Store, { stack, account }: Options): Promise<void> {
  const watcher = await readWatcher(store);
  const notices = await watchdogNotices(store, watcher);
  for (const { reason, next } of notices) account.warn(`${reason}; ${next}`);
  const watched = watcher !== undefined && !watcher.isCommand;
  printJson({ watched });
  if (!watched && !notices.some(({ kind }) => kind === "watchdog-quiet"))
    console.error(
      `Nothing is watching the fleet. To keep it working, run: tpu-fleet watch --stack ${stack} [--deploy]`,
    );
}
