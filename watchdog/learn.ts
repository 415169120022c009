// What really runs and what has finished, by the hosts' own records. The ledger may be stale, restored or new.
import type { TpuNode } from "../fleet/cloud.ts";
import { groupBy, sortBy } from "../fleet/collections.ts";
import { portsPerProcess } from "../fleet/frameworks.ts";
import { type HostReport, hasFinished, type JobRecord } from "../fleet/job.ts";
import { hostNames, locate, sliceOf } from "../fleet/layout.ts";
import { type Ledger, type Order, workMark } from "../fleet/ledger.ts";
import { workByRole } from "../fleet/plan/memory.ts";
import { type Facts, noFacts, withMoves } from "../fleet/repair.ts";
import { type Role, roleIdOf, rolesOf } from "../fleet/roles.ts";
import { assessGangs, reportOf, type Views } from "./assess.ts";
import type { Sight } from "./types.ts";

export interface Seen {
  readonly ledger: Ledger;
  /** What is wanted now, which may have roles that the ledger's has not. */
  readonly order: Order;
  /** By slice, those that are up. */
  readonly nodes: ReadonlyMap<string, TpuNode>;
  readonly sights: ReadonlyMap<string, Sight>;
}

interface Entry {
  readonly host: string;
  readonly report: HostReport;
  readonly record: Omit<JobRecord, "heartbeatAt">;
}

/** The records of one replica on one set of hosts that could run it. */
interface Copy {
  readonly replica: string;
  readonly role: Role;
  readonly hosts: string[];
  readonly entries: readonly Entry[];
}

const isRunning = ({ record }: Entry): boolean => record.state === "running";
const attemptOf = (entries: readonly Entry[]): number => Math.max(0, ...entries.map(({ record }) => record.attempt));
/** By each host's own clock, so that it does not matter whose is right. */
const ageOf = ({ entries }: Copy): number =>
  Math.max(...entries.map(({ record, report }) => report.now - (record.startedAt ?? report.now)));

/** The facts, and each gang's state once the ledger has been put right. */
export function learn(seen: Seen): { facts: Facts; gangs: Views } {
  const current = copiesOf(seen, ({ jobs }) => jobs);
  const all = [...current, ...copiesOf(seen, ({ retired = [] }) => retired)];
  const attempts = [...groupBy(all, ({ replica }) => replica)].map(([replica, copies]) => [
    replica,
    attemptOf(copies.flatMap(({ entries }) => entries)),
  ]);
  const facts = { ...noFacts, ...locateCopies(current, seen), attempts: Object.fromEntries(attempts) };
  const gangs = assessGangs(withMoves(seen.ledger, facts), seen.nodes, seen.sights);
  return { facts: { ...facts, finished: finishesOf(all, current, gangs, seen) }, gangs };
}

function copiesOf(
  { ledger, order, nodes, sights }: Seen,
  recordsOf: (report: HostReport) => Entry["record"][],
): Copy[] {
  const roles = new Map([ledger.order, order].flatMap(({ config }) => rolesOf(config)).map((role) => [role.id, role]));
  return [...nodes].flatMap(([slice, node]) => {
    const hosts = hostNames(slice, node.workers.length);
    const entries = hosts.flatMap((host) => {
      const report = reportOf(host, node, sights);
      return typeof report === "object" ? recordsOf(report).map((record) => ({ host, report, record })) : [];
    });
    return [...groupBy(entries, ({ record }) => record.replica)].flatMap(([replica, own]): Copy[] => {
      const role = roles.get(roleIdOf(replica));
      if (!role) return [];
      return role.per === "slice"
        ? [{ replica, role, hosts, entries: own }]
        : own.map((entry) => ({ replica, role, hosts: [entry.host], entries: [entry] }));
    });
  });
}

/** A sole copy is adopted where it is. Of several, the oldest is, since it has the most to lose. */
function locateCopies(
  copies: readonly Copy[],
  { ledger, nodes, sights }: Seen,
): Pick<Facts, "moved" | "strays" | "setUp"> {
  const isLeaving = ({ replica, hosts }: Copy): boolean =>
    ledger.departures.some((each) => each.replica === replica && each.hosts.includes(hosts[0] ?? ""));
  const isPlanned = ({ replica, hosts }: Copy): boolean => ledger.placements[replica]?.hosts[0] === hosts[0];
  const running = copies.filter((copy) => copy.entries.some(isRunning) && (isPlanned(copy) || !isLeaving(copy)));
  const moved: Facts["moved"] = {};
  const strays: Facts["strays"] = [];

  for (const [replica, rivals] of groupBy(running, (copy) => copy.replica)) {
    const planned = ledger.placements[replica]?.hosts ?? [];
    const node = nodes.get(sliceOf(planned));
    if (rivals.every(isPlanned) || (node && planned.some((host) => sights.get(host)?.node !== node.id))) continue;
    const [kept, ...others] = sortBy(rivals, (copy) => [-ageOf(copy)]);
    strays.push(...others.map(({ hosts }) => ({ replica, hosts })));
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
  { ledger, order }: Seen,
): Facts["finished"] {
  const finished: Facts["finished"] = {};
  const busy = new Set(current.flatMap(({ replica, entries }) => (entries.some(isRunning) ? replica : [])));
  for (const { replica, role, hosts, entries } of sortBy(copies, (copy) => [attemptOf(copy.entries)])) {
    const { work, hash, attempt = 0 } = entries[0]?.record ?? {};
    const isAlike = ({ record }: Entry): boolean =>
      hasFinished(record) && record.hash === hash && record.attempt === attempt;
    if (!work || entries.length < hosts.length || !entries.every(isAlike) || busy.has(replica)) continue;
    const past = ledger.past[replica];
    // Another host may have finished other work since.
    const isOld = (replica in ledger.finished || past?.finished) && attempt <= (past?.attempt ?? 0);
    const isWanted = [ledger.order, order].some((each) => workByRole(each).get(role.id) === work);
    const mark = workMark(work, ledger.order);
    if (isWanted && !isOld && ledger.finished[replica] !== mark) finished[replica] = mark;
  }
  for (const [replica, { gang, state }] of gangs)
    if (state === "finished")
      finished[replica] = workMark(workByRole(ledger.order).get(gang.role.id) ?? "", ledger.order);
  return finished;
}

/**
 * For a person's run, which would otherwise pass over every Command that the state has as done. The watchdog has rules
 * of its own for these, since it first saves evidence and backs off.
 */
export function withSetUp(facts: Facts, gangs: Views, { nodes, sights }: Seen): Facts {
  const setUp = new Set(facts.setUp);
  const { restart, strays } = { restart: [...facts.restart], strays: [...facts.strays] };
  const meant = new Set<string>();
  for (const [replica, { gang, node, hash, state }] of gangs) {
    for (const host of gang.hosts) meant.add(`${host} ${replica}`);
    if (!node || replica in facts.finished || state === "waiting") continue;
    const reports = gang.hosts.map((host) => reportOf(host, node, sights));
    const records = reports.map((report) =>
      typeof report === "object" ? report.jobs.find((job) => job.replica === replica) : undefined,
    );
    const isWiped = reports.some((report, rank) => report && !records[rank]);
    const mayRun = reports.some((report, rank) => !report || records[rank]?.state === "running");
    const isOutdated = records.some((record) => record && (record.hash !== hash || record.attempt === 0));
    if (isWiped || isOutdated || state === "unset") setUp.add(gang.slice.name);
    if (!isWiped && state !== "unset") continue;
    // Its other ranks must stop before any starts, or the new one would start alone.
    restart.push(replica);
    if (mayRun) strays.push({ replica, hosts: gang.hosts });
  }
  for (const host of sights.keys()) {
    const { slice } = locate(host);
    const node = nodes.get(slice);
    const report = node && reportOf(host, node, sights);
    if (report === "bare" || report?.jobs.some(({ replica }) => !meant.has(`${host} ${replica}`))) setUp.add(slice);
  }
  return { ...facts, setUp: [...setUp], restart, strays };
}
