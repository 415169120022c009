// What really runs and what has finished, by the hosts' own records. The ledger may be stale, restored or new.

import { groupBy, sortBy } from "./collections.ts";
import type { Copy, Entry, Seen } from "./copies.ts";
import { ageOf, attemptOf, copiesOf, isRunning, isWhole } from "./copies.ts";
import { portsPerProcess } from "./frameworks.ts";
import { assessGangs, type Views } from "./gang-state.ts";
import { slicesOf } from "./gangs.ts";
import type { History } from "./history.ts";
import { jobsOn, reportOf } from "./host-status.ts";
import { hasFinished } from "./job.ts";
import { bySlice, locate, sliceOf } from "./layout.ts";
import type { Placement } from "./ledger.ts";
import { type Ledger, workMark } from "./ledger.ts";
import { markOf, workByRole } from "./plan/memory.ts";
import { type Facts, noFacts, withMoves } from "./repair.ts";
import { roleIdOf } from "./roles.ts";

/** The facts, and each gang's state once the ledger has been put right. */
export function learn(seen: Seen): { facts: Facts; gangs: Views } {
  const current = copiesOf(seen, ({ jobs }) => jobs);
  const all = [...current, ...copiesOf(seen, ({ retired = [] }) => retired)];
  const attempts = [...groupBy(all, ({ replica }) => replica)].map(([replica, copies]) => [
    replica,
    attemptOf(copies.flatMap(({ entries }) => entries)),
  ]);
  const facts = { ...noFacts, ...locateCopies(current, seen), attempts: Object.fromEntries(attempts) };
  const gangs = assessGangs(withMoves(seen.ledger, facts), seen.nodes, seen.statuses);
  const last = seen.going?.size ? copiesOf({ ...seen, nodes: seen.going }, ({ jobs }) => jobs) : [];
  return { facts: { ...facts, finished: finishesOf([...all, ...last], current, gangs, seen) }, gangs };
}

/** A sole copy is adopted where it is. Of several, the oldest is, since it has the most to lose. */
function locateCopies(
  copies: readonly Copy[],
  { ledger, nodes, statuses }: Seen,
): Pick<Facts, "moved" | "strays" | "setUp"> {
  const isLeaving = ({ replica, hosts }: Copy): boolean =>
    ledger.pendingStops.some((each) => each.replica === replica && each.hosts.some((host) => hosts.includes(host)));
  const isAt = ({ hosts, role }: Copy, placement: Placement | undefined): boolean =>
    role.slices > 1 ? `${placement?.hosts}` === `${hosts}` : placement?.hosts[0] === hosts[0];
  const moved: Facts["moved"] = {};
  // The watchdog starts a point that is lined up, and only then has that recorded.
  for (const copy of copies) {
    const next = ledger.lineUp[copy.replica];
    if (next && isAt(copy, next) && attemptOf(copy.entries) > 0) moved[copy.replica] = next;
  }
  const placementOf = (replica: string): Placement | undefined => moved[replica] ?? ledger.placements[replica];
  const isPlanned = (copy: Copy): boolean => isAt(copy, placementOf(copy.replica));
  const running = copies.filter((copy) => copy.entries.some(isRunning) && (isPlanned(copy) || !isLeaving(copy)));
  const strays: Facts["strays"] = [];
  const isUnheard = (host: string): boolean => {
    const node = nodes.get(locate(host).slice);
    return node !== undefined && statuses.get(host)?.node !== node.id;
  };

  for (const [replica, rivals] of groupBy(running, (copy) => copy.replica)) {
    const planned = placementOf(replica)?.hosts ?? [];
    if (rivals.every(isPlanned) || planned.some(isUnheard)) continue;
    const [kept] = sortBy(rivals.filter(isWhole), (copy) => [-ageOf(copy)]);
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
  return { moved, strays, setUp: strays.map(({ hosts }) => sliceOf(hosts)) };
}

/** Only those that the ledger lacks. */
function finishesOf(
  copies: readonly Copy[],
  current: readonly Copy[],
  gangs: Views,
  { ledger, desired }: Seen,
): Facts["finished"] {
  const finished: Facts["finished"] = {};
  const busy = new Set(current.flatMap(({ replica, entries }) => (entries.some(isRunning) ? replica : [])));
  for (const copy of sortBy(copies, ({ entries }) => [attemptOf(entries)])) {
    const { replica, role, hosts, entries } = copy;
    const { work, hash, attempt = 0 } = entries[0]?.record ?? {};
    const isAlike = ({ record }: Entry): boolean =>
      hasFinished(record) && record.hash === hash && record.attempt === attempt;
    if (!work || entries.length < hosts.length || !isWhole(copy) || !entries.every(isAlike) || busy.has(replica))
      continue;
    const past = ledger.past[replica];
    // Another host may have finished other work since.
    const isOld = (replica in ledger.finished || past?.finished) && attempt <= (past?.attempt ?? 0);
    const isWanted = [ledger.desired, desired].some((each) => workByRole(each).get(role.id) === work);
    const mark = workMark(work, ledger.desired);
    if (isWanted && !isOld && ledger.finished[replica] !== mark) finished[replica] = mark;
  }
  for (const [replica, { gang, state }] of gangs)
    if (state === "finished") finished[replica] = markOf(gang.role.id, ledger.desired);
  return finished;
}

/** Adds the attempts that the history has seen, and its finishes of the ledger's work that the ledger lacks. */
export function withHistory(facts: Facts, jobs: History["jobs"], ledger: Ledger): Facts {
  const [attempts, finished] = [{ ...facts.attempts }, { ...facts.finished }];
  for (const [replica, past] of Object.entries(jobs)) {
    attempts[replica] = Math.max(past.attempt, attempts[replica] ?? 0);
    const isNews = !(replica in ledger.finished) && past.finished === markOf(roleIdOf(replica), ledger.desired);
    if (isNews && past.finished) finished[replica] ??= past.finished;
  }
  return { ...facts, attempts, finished };
}

/**
 * For a person's run, which would otherwise pass over every Command that the state has as done. The watchdog has rules
 * of its own for these, since it first saves evidence and backs off.
 */
export function withSetUp(facts: Facts, gangs: Views, { ledger, nodes, statuses }: Seen): Facts {
  const setUp = new Set(facts.setUp);
  const restart = [...facts.restart];
  const meant = new Set(
    Object.entries(ledger.lineUp).flatMap(([replica, { hosts }]) => hosts.map((host) => `${host} ${replica}`)),
  );
  for (const [replica, { gang, targets, hash, state, uneven }] of gangs) {
    for (const host of gang.hosts) meant.add(`${host} ${replica}`);
    if (!targets || replica in facts.finished || state === "waiting") continue;
    const reports = targets.map((target) => reportOf(target, statuses));
    const records = targets.map((target) => jobsOn(target, statuses).find((job) => job.replica === replica));
    const isOutOfStep = state === "unset" || uneven || reports.some((report, rank) => report && !records[rank]);
    const isOutdated = records.some((record) => record && (record.hash !== hash || record.attempt === 0));
    if (isOutOfStep || isOutdated) for (const slice of slicesOf(gang)) setUp.add(slice);
    // All its ranks must start anew, or one would start alone.
    if (isOutOfStep) restart.push(replica);
  }
  for (const host of statuses.keys()) {
    const { slice } = locate(host);
    const node = nodes.get(slice);
    const report = node && reportOf({ host, node }, statuses);
    if (report === "bare" || report?.jobs.some(({ replica }) => !meant.has(`${host} ${replica}`))) setUp.add(slice);
  }
  return { ...facts, setUp: [...setUp], restart };
}
