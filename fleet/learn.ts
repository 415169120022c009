// What really runs and what has finished, by the hosts' own records. The ledger may be stale, restored or new.

import { groupBy, sortBy } from "./collections.ts";
import type { Copy, Entry, Seen } from "./copies.ts";
import { ageOf, attemptOf, copiesOf, isRunning, isWhole } from "./copies.ts";
import { type Facts, withMoves } from "./facts.ts";
import { portsPerProcess } from "./frameworks.ts";
import { assessGangs, type Views } from "./gang-state.ts";
import type { History } from "./history.ts";
import type { Target } from "./host-status.ts";
import { type HostReport, hasFinished } from "./job.ts";
import { bySlice, locate } from "./layout.ts";
import type { Ledger, Placement } from "./ledger.ts";
import { isUnsent, unsavedOn } from "./results.ts";
import { roleIdOf, rolesOf } from "./roles.ts";
import { isNews, parseToken, type Run, type Runs, runNamed, runOf, withNews } from "./runs.ts";

/** The facts, and each gang's state once the plan has been put right. */
export function learn(seen: Seen): { facts: Facts; gangs: Views } {
  const current = copiesOf(seen, ({ jobs }) => jobs);
  const all = copiesOf(seen, lastAttemptsIn);
  const attempts = [...groupBy(all, ({ replica }) => replica)].map(([replica, copies]) => [
    replica,
    attemptOf(copies.flatMap(({ entries }) => entries)),
  ]);
  // A fleet that is going has no place for any copy.
  const located = locateCopies(seen.ledger.isGoing ? [] : current, seen);
  const gangs = assessGangs(withMoves(seen.ledger, located), seen.nodes, seen.statuses);
  const last = seen.going?.size ? copiesOf({ ...seen, nodes: seen.going }, lastAttemptsIn) : [];
  // A record that names no run, or an older name of this one, still has the hash of the plan's.
  const planned = [...gangs.values()].flatMap(({ gang: { replica, role }, state, targets = [] }) =>
    state === "finished"
      ? { replica, run: finishOn(targets, { replica, role }, runOf(replica, role, seen.ledger), seen) }
      : [],
  );
  const runs = newsIn([...planned, ...runsIn([...all, ...last], seen)], seen.ledger);
  return { facts: { ...located, attempts: Object.fromEntries(attempts), runs }, gangs };
}

/** The hosts of one gang may be at different points: one has cleared a finished job away, and another has not yet. */
function lastAttemptsIn({ jobs, retired = [] }: HostReport): Entry["record"][] {
  const begun = jobs.filter(({ attempt }) => attempt > 0);
  return [...begun, ...retired.filter(({ replica }) => !begun.some((job) => job.replica === replica))];
}

/** Whether the hosts of these nodes say that the replica has finished the run that the plan has for it. */
export function hasJustFinished(replica: string, seen: Seen): boolean {
  const { id } = seen.ledger.runs[replica]?.at(-1) ?? {};
  return runsIn(copiesOf(seen, lastAttemptsIn), seen).some(({ run }) => run.finished && run.id === id);
}

/** A sole copy is adopted where it is. Of several, the oldest is, since it has the most to lose. */
function locateCopies(copies: readonly Copy[], { ledger, nodes, statuses }: Seen): Pick<Facts, "moved" | "strays"> {
  const isLeaving = ({ replica, hosts }: Copy): boolean =>
    ledger.pendingStops.some((each) => each.replica === replica && each.hosts.some((host) => hosts.includes(host)));
  const isAt = ({ hosts, role }: Copy, placement: Placement | undefined): boolean =>
    role.slices > 1 ? `${placement?.hosts}` === `${hosts}` : placement?.hosts[0] === hosts[0];
  const moved: Record<string, Placement | null> = {};
  // A seat takes the next point of its queue before the plan says so.
  for (const copy of copies) {
    const next = ledger.lineUp[copy.replica];
    if (next && isAt(copy, next) && attemptOf(copy.entries) > 0) moved[copy.replica] = next;
  }
  const placementOf = (replica: string): Placement | undefined => moved[replica] ?? ledger.placements[replica];
  const isPlanned = (copy: Copy): boolean => isAt(copy, placementOf(copy.replica));
  const running = copies.filter((copy) => copy.entries.some(isRunning) && (isPlanned(copy) || !isLeaving(copy)));
  const strays: Facts["strays"][number][] = [];
  // Its hosts have yet to hear of a later plan, or have said this before they did.
  const isOutdated = (copy: Copy): boolean =>
    !isPlanned(copy) &&
    copy.entries.some(({ host, report }) => (report.generation ?? 0) < (ledger.generations[host] ?? 0));
  const isUnheard = (host: string): boolean => {
    const node = nodes.get(locate(host).slice);
    return node !== undefined && statuses.get(host)?.node !== node.id;
  };

  for (const [replica, rivals] of groupBy(running, (copy) => copy.replica)) {
    const planned = placementOf(replica)?.hosts ?? [];
    if (rivals.every(isPlanned) || planned.some(isUnheard)) continue;
    const [kept] = sortBy(
      rivals.filter((copy) => isWhole(copy) && !isOutdated(copy)),
      (copy) => [-ageOf(copy)],
    );
    const staying = kept?.hosts ?? planned;
    const others = rivals.flatMap((copy) =>
      copy === kept ? [] : copy.hosts.filter((host) => !staying.includes(host)),
    );
    strays.push(...[...bySlice(others).values()].map((hosts) => ({ replica, hosts })));
    if (!kept || isPlanned(kept)) continue;
    const { hosts, role, entries } = kept;
    const port = entries.find(({ host }) => host === hosts[0])?.record.port ?? ledger.placements[replica]?.port;
    const ports = port ? hosts.length * role.processes * portsPerProcess(role) : 0;
    moved[replica] = { hosts, attempt: attemptOf(entries), port: port ?? 0, ports };
  }

  const taken = new Set(Object.values(moved).flatMap((placement) => placement?.hosts ?? []));
  const present = new Set(copies.filter(isPlanned).map(({ replica }) => replica));
  for (const [replica, { hosts }] of Object.entries(ledger.placements))
    if (!(replica in moved) && !present.has(replica) && hosts.some((host) => taken.has(host))) moved[replica] = null;
  return { moved, strays };
}

interface Sighting {
  readonly replica: string;
  readonly run: Run;
}

function newsIn(sightings: readonly Sighting[], { runs }: Ledger): Runs {
  const news = groupBy(
    sightings.filter(({ replica, run }) => isNews(run, runs[replica])),
    ({ replica }) => replica,
  );
  return Object.fromEntries([...news].map(([replica, all]) => [replica, all.map(({ run }) => run)]));
}

function finishOn(
  targets: readonly Target[],
  { replica, role }: Pick<Copy, "replica" | "role">,
  run: Run,
  seen: Seen,
): Run {
  const unsent = unsavedOn(role.outputs.length > 0 ? targets : [], seen.statuses).filter((each) =>
    isUnsent(each, replica, run),
  );
  const savingOn = [...new Set(unsent.map(({ target }) => target.node.id))];
  return { ...run, finished: true, savingOn: savingOn.length > 0 ? savingOn : undefined };
}

/** The run of each copy, oldest first. */
function runsIn(copies: readonly Copy[], seen: Seen): Sighting[] {
  const { ledger, nodes, going } = seen;
  const running = copies.flatMap(({ entries }) => entries.filter(isRunning));
  const busy = new Set(running.map(({ record }) => `${record.replica} ${parseToken(record.work ?? "")?.id}`));
  return sortBy(copies, ({ entries }) => [attemptOf(entries)]).flatMap((copy) => {
    const { replica, hosts, entries } = copy;
    const { work = "", hash, attempt = 0 } = entries[0]?.record ?? {};
    const run = attempt > 0 && runNamed(work, replica, ledger);
    if (!run) return [];
    const isAlike = ({ record }: Entry): boolean =>
      hasFinished(record) && record.hash === hash && record.attempt === attempt;
    if (entries.length < hosts.length || !isWhole(copy) || !entries.every(isAlike) || busy.has(`${replica} ${run.id}`))
      return { replica, run };
    const targets = hosts.flatMap((host) => {
      const node = nodes.get(locate(host).slice) ?? going?.get(locate(host).slice);
      return node ? { host, node } : [];
    });
    return { replica, run: finishOn(targets, copy, run, seen) };
  });
}

/** Adds the attempts that the history has seen, and its finishes that had no outputs to wait for. */
export function withHistory(facts: Facts, jobs: History["jobs"], ledger: Ledger): Facts {
  const attempts = { ...facts.attempts };
  const hasNoOutputs = new Set(rolesOf(ledger.desired.config).flatMap(({ id, outputs }) => (outputs[0] ? [] : id)));
  const finishes = Object.entries(jobs).flatMap(([replica, { attempt, finished }]) => {
    if (attempt > (ledger.past[replica]?.attempt ?? 0)) attempts[replica] = Math.max(attempt, attempts[replica] ?? 0);
    const isDue = finished && !(replica in ledger.finished) && hasNoOutputs.has(roleIdOf(replica));
    const run = isDue && runNamed(finished, replica, ledger);
    return run ? { replica, run: { ...run, finished: true } } : [];
  });
  return { ...facts, attempts, runs: withNews(facts.runs, newsIn(finishes, ledger)) };
}
