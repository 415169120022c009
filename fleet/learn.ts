// What really runs and what has finished, by the hosts' own records. The ledger may be stale, restored or new.

import { groupBy, sortBy } from "./collections.ts";
import type { Copy, Entry, Seen } from "./copies.ts";
import { ageOf, attemptOf, copiesOf, isRunning, isWhole } from "./copies.ts";
import { type Facts, withMoves } from "./facts.ts";
import { portsPerProcess } from "./frameworks.ts";
import { assessGangs, type Views } from "./gang-state.ts";
import type { History } from "./history.ts";
import { hasFinished } from "./job.ts";
import { bySlice, locate } from "./layout.ts";
import type { Placement } from "./ledger.ts";
import { type Ledger, workMark } from "./ledger.ts";
import { markOf, workByRole } from "./plan/memory.ts";
import { roleIdOf } from "./roles.ts";

/** The facts, and each gang's state once the plan has been put right. */
export function learn(seen: Seen): { facts: Facts; gangs: Views } {
  const current = copiesOf(seen, ({ jobs }) => jobs);
  const all = [...current, ...copiesOf(seen, ({ retired = [] }) => retired)];
  const attempts = [...groupBy(all, ({ replica }) => replica)].map(([replica, copies]) => [
    replica,
    attemptOf(copies.flatMap(({ entries }) => entries)),
  ]);
  // A fleet that is going has no place for any copy.
  const located = locateCopies(seen.ledger.isGoing ? [] : current, seen);
  const gangs = assessGangs(withMoves(seen.ledger, located), seen.nodes, seen.statuses);
  const last = seen.going?.size ? copiesOf({ ...seen, nodes: seen.going }, ({ jobs }) => jobs) : [];
  const finished = finishesOf([...all, ...last], current, seen);
  for (const [replica, { gang, state }] of gangs)
    if (state === "finished") finished[replica] = markOf(gang.role.id, seen.ledger.desired);
  return { facts: { ...located, attempts: Object.fromEntries(attempts), finished }, gangs };
}

/** Whether the hosts of these nodes say that the replica has finished the work that the plan has for it. */
export function hasJustFinished(replica: string, seen: Seen): boolean {
  const current = copiesOf(seen, ({ jobs }) => jobs);
  const all = [...current, ...copiesOf(seen, ({ retired = [] }) => retired)];
  return finishesOf(all, current, seen)[replica] === markOf(roleIdOf(replica), seen.ledger.desired);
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

/** Only those that the ledger lacks. */
function finishesOf(copies: readonly Copy[], current: readonly Copy[], { ledger, desired }: Seen): Facts["finished"] {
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
    if (isOld) continue;
    const isWanted = [ledger.desired, desired, ledger.former].some(
      (each) => each && workByRole(each).get(role.id) === work,
    );
    const mark = workMark(work, ledger.desired);
    if (isWanted && ledger.finished[replica] !== mark) finished[replica] = mark;
  }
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
