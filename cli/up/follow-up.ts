// Pulumi is not kept waiting for slow creates or hosts, nor does it try other zones. The watchdog's loop sees to those.

import { isFault, type RunFailure, type RunResult } from "../../control/run.ts";
import type { Session } from "../../control/session.ts";
import { surveyOf } from "../../control/survey.ts";
import { type Cloud, ownerLabel } from "../../fleet/cloud.ts";
import { noRepairFacts } from "../../fleet/facts.ts";
import { layoutOf, nodePrefix } from "../../fleet/layout.ts";
import { plural } from "../../fleet/text.ts";
import { harmless } from "../../host/terminal-text.ts";
import { readWatcher } from "../../stack/watcher.ts";
import { outcomeOfRun } from "../../watchdog/act.ts";
import type { Outcome } from "../../watchdog/types.ts";
import { type Audience, watchUntilSettled } from "../../watchdog/watch.ts";
import type { LiveSession } from "../shared/connect.ts";
import { inPlaceOfWatchdog } from "../shared/watcher.ts";
import { awaitWatchdog, problemsOf, refuseIfCutShort } from "./waits.ts";

/** Returns the problems that remain, and whether hosts have come up that the program's other resources do not know. */
export async function followUp(
  session: LiveSession,
  result: RunResult,
  options: Audience,
): Promise<{ problems: string[]; isStale?: boolean }> {
  // The runs have succeeded, so a cloud that cannot be read just now is left to the watchdog's rules.
  const cloud = await surveyOf(session).catch(() => undefined);
  if (result.failures.length === 0 && cloud && isSettled(session, cloud)) return { problems: [] };
  const { failures = [], ...outcome } = outcomeOfRun(result, session.ledger.desired);
  const faults = failures.filter(isFault);
  // What follows may take minutes, and may be interrupted.
  for (const fault of faults.slice(0, 20)) console.error(`error: ${harmless(describeFailure(fault))}`);
  const atWork = failures.flatMap(({ kind, slice }) => (kind === "at-work" ? slice : []));
  const isWatched = atWork.length > 0 && (await readWatcher(session.store));
  const met = isWatched ? await awaitWatchdog(session, atWork, options) : [];
  const repair = { ...noRepairFacts, revision: "", scope: [], nodes: [] };
  const afterUp = {
    ...outcome,
    failures,
    action: { kind: "repair", repair, shortages: {}, at: Date.now() },
  } satisfies Outcome;
  const settled = await inPlaceOfWatchdog(session, async (lease) => {
    console.error("Waiting for the slices that are not working, or not gone, yet.");
    const last = await watchUntilSettled(session, { ...options, lease, afterUp });
    refuseIfCutShort(options.signal, { began: afterUp.action.at, ledger: session.ledger });
    return lease.over.aborted ? undefined : { last };
  });
  if (!settled) {
    if (failures.length > atWork.length || atWork.length === 0)
      console.error("The watchdog will see to the rest. Follow it with tpu-fleet status.");
    const failed = failures.filter(
      (failure) => failure.kind !== "at-work" && !(failure.kind === "resource" && failure.isSlow),
    );
    const unread = cloud?.unread?.map(({ zone }) => `${zone} cannot be read, so this is incomplete`) ?? [];
    return { problems: [...unread, ...failed.map(describeFailure), ...met] };
  }

  const { last } = settled;
  const { plan, troubles = [] } = last?.decision ?? {};

  const queued = plan?.slices.filter(({ condition }) => condition === "queued").length;
  if (queued)
    console.error(`${plural(queued, "slice")} in Google's queue. The watchdog starts their work when they arrive.`);
  const left = last ? problemsOf(last).map(({ text }) => text) : [];
  // A repair may have got round a fault, which the next up would then meet again.
  const untold = faults.filter(({ message }) => !left.some((text) => text.includes(message))).map(describeFailure);
  return { problems: [...untold, ...left], isStale: troubles.some(({ kind }) => kind === "stale") };
}

export const describeFailure = ({ slice, message }: RunFailure): string => (slice ? `${slice}: ${message}` : message);

/** Every slice in the config is set up, and every other is gone: one that was still being created could not be released. */
function isSettled({ ledger, state }: Session, { nodes, requests, unread = [] }: Cloud): boolean {
  const layout = layoutOf(ledger.desired.config);
  const entries = Object.entries(ledger.slices);
  const isSetUp = entries.every(
    ([name, { epoch }]) => layout.get(name)?.hosts.every((host) => state.inits.get(host)?.epoch === epoch) ?? true,
  );
  const dropped = entries.flatMap(([name]) => (layout.has(name) ? [] : nodePrefix(ledger.desired.config) + name));
  if (!isSetUp || unread.length > 0) return false;
  return !dropped.some((name) => {
    const build = [...nodes, ...requests].find((each) => each.name === name);
    return build?.labels[ownerLabel] === ledger.owner;
  });
}
