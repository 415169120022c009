// Gathers what `jobs` shows: the hosts' word if there is a fleet, and what has been saved.

import { UserError } from "../../fleet/errors.ts";
import type { History } from "../../fleet/history.ts";
import { splitSelectors } from "../../fleet/points.ts";
import { selectedStack } from "../../stack/pulumi.ts";
import { lookOnce } from "../../watchdog/onlooker.ts";
import { chooseSaved, listRuns, openRuns, type RunSource, readContents, sourceOf } from "../runs/read.ts";
import { type SavedReplica, type SavedRun, selectSaved } from "../runs/saved-runs.ts";
import type { LiveSession } from "../shared/connect.ts";
import { select } from "../shared/selection.ts";
import { type Evidence, type JobRow, rowsOf, type Subject } from "./rows.ts";

interface Scope {
  readonly stack?: string;
  readonly all?: boolean;
  readonly attempts?: boolean;
}

export async function readRows(
  session: LiveSession | undefined,
  selectors: readonly string[],
  scope: Scope,
): Promise<JobRow[]> {
  if (!session) return readSavedRows(await openRuns(scope.stack ?? (await selectedStack())), selectors, scope);
  const { ledger, store, slices } = session;
  // With --all, a selector may name a role that has left the config.
  const { replicas, gangHosts } = select(ledger, scope.all ? [] : selectors);
  const round = await lookOnce(session, gangHosts, 1000);
  const source = sourceOf({ store, google: slices.google }, round.decision.plan?.ledger ?? ledger);
  const saved = await listRuns(source, "values");
  const configured = replicas.filter((replica) => round.decision.replicas.has(replica));
  const named = scope.all ? new Set((await chooseSaved(source, saved, selectors)).replicas) : undefined;
  const shown = named ? [...new Set([...configured.filter((each) => named.has(each)), ...named])] : configured;
  return rowsFrom(source, saved, shown, scope, { round, history: round.decision.history });
}

/** Without --all, each selector means the replicas that the last fleet had, if it had any of that name. */
export async function readSavedRows(
  source: RunSource,
  selectors: readonly string[],
  scope: Scope,
  history?: History,
): Promise<JobRow[]> {
  const saved = await listRuns(source, "values");
  if (saved.size === 0 && !history)
    throw new UserError("This stack has no fleet, and no saved runs. Launch one with: tpu-fleet up --confirm");
  const { replicas: named } = await chooseSaved(source, saved, selectors);
  const [chosen, current] = [new Set(named), source.fleet?.current ?? {}];
  const { names } = splitSelectors(selectors);
  const shown = (names.length > 0 ? names : ["*"]).flatMap((name) => {
    const own = selectSaved(saved, [name]).filter((replica) => chosen.has(replica));
    const last = own.filter((replica) => replica in current);
    // A point that was only ever queued has left nothing to show, and no values.
    const begun = own.filter((replica) => replica in current || saved.get(replica)?.runs.some(hasBegun));
    return scope.all || last.length === 0 ? begun : last;
  });
  const isShown = new Set(shown);
  const inOrder = new Set([...Object.keys(current).filter((replica) => isShown.has(replica)), ...shown]);
  return rowsFrom(source, saved, [...inOrder], scope, { history });
}

const hasBegun = ({ logs, records, archives, isFinished, isSaving }: SavedRun): boolean =>
  logs.length + records.length + archives.length > 0 || Boolean(isFinished || isSaving);

async function rowsFrom(
  source: RunSource,
  saved: ReadonlyMap<string, SavedReplica>,
  replicas: readonly string[],
  scope: Scope,
  watched: Pick<Evidence, "round" | "history">,
): Promise<JobRow[]> {
  const subjects = replicas.flatMap((replica): Subject[] => {
    const { runs = [], current } = saved.get(replica) ?? {};
    const begun = runs.filter(hasBegun);
    const earlier = scope.all ? begun.filter((run) => run !== current) : [];
    return [...earlier.map((run) => ({ replica, run, isCurrent: false })), { replica, run: current, isCurrent: true }];
  });
  const contents = await readContents(
    source,
    subjects.flatMap(({ run }) => run ?? []),
    true,
  );
  return rowsOf(subjects, { ...contents, ...source, ...watched }, scope.attempts);
}
