// A round of the watchdog's, as a status.

import type { Holder } from "../../control/lease.ts";
import type { Store } from "../../control/ports.ts";
import { lastApplied } from "../../fleet/authors.ts";
import { noFacts, withMoves } from "../../fleet/facts.ts";
import { enabledRoles } from "../../fleet/gangs.ts";
import { layoutOf, locate } from "../../fleet/layout.ts";
import { memo, once } from "../../fleet/memo.ts";
import { showText } from "../../fleet/points.ts";
import { roleIdOf } from "../../fleet/roles.ts";
import { withoutSecrets } from "../../fleet/secrets.ts";
import { selectHosts } from "../../fleet/selector.ts";
import { harmless } from "../../host/terminal-text.ts";
import { isHere } from "../../stack/watcher.ts";
import type { Round } from "../../watchdog/types.ts";
import { progressOf } from "../shared/progress.ts";
import { replicasByHost, type Selection, select } from "../shared/selection.ts";
import { watchdogNotices } from "../shared/watcher.ts";
import type { HostRow, ReplicaRow, SliceRow, Status } from "./format.ts";

const iso = (ms: number | undefined): string | null => (ms === undefined ? null : new Date(ms).toISOString());

/** Of the whole fleet. */
export function statusOf(round: Round): Status {
  const { ledger, lockHolder } = round.seen;
  const clean = (text: string): string => withoutSecrets(harmless(text), ledger.desired);
  const everything = memo(ledger, "everything", () => ({
    ...select(ledger, []),
    replicas: enabledRoles(ledger).flatMap(({ replicas }) => replicas),
  }));
  return {
    version: 1,
    at: new Date(round.at).toISOString(),
    stack: round.seen.applied.stack ?? ledger.stack,
    project: ledger.desired.project,
    watchdogPid: null,
    watchdog: null,
    viewAgeSeconds: null,
    lockedBy: lockHolder ? clean(lockHolder) : null,
    lock: null,
    troubles: round.decision.troubles.map(({ kind, slice = null, replica = null, reason, next, since }) => {
      // One that this look has only just found may be much older.
      const known = since < round.at ? since : undefined;
      return { kind, slice, replica, reason: clean(reason), next: clean(next), since: iso(known) };
    }),
    slices: slicesOf(round),
    hosts: hostsOf(round, everything),
    replicas: replicasOf(round, everything),
    lastApplied: lastApplied(ledger.desired).map((row) => ({ ...row, by: clean(row.by) })),
  };
}

function slicesOf({ seen, decision }: Round): SliceRow[] {
  const plans = new Map(decision.plan?.slices.map((plan) => [plan.name, plan]));
  return [...layoutOf(seen.ledger.desired.config).values()].map(({ name, poolName, pool }) => {
    const { node, request, zone = null } = plans.get(name) ?? {};
    return {
      name,
      pool: poolName,
      acceleratorType: pool.acceleratorType.type,
      chips: pool.acceleratorType.chips,
      zone,
      phase: decision.phases.get(name) ?? "released",
      node: node ? { name: node.name, id: node.id, state: node.state } : null,
      request: request ? { name: request.name, state: request.state } : null,
    };
  });
}

function hostsOf(round: Round, selection: Selection): HostRow[] {
  const [{ ledger, statuses }, { decision }] = [round.seen, round];
  const progress = progressOf(round);
  const numbers = new Map(selectHosts(layoutOf(ledger.desired.config), []).map((host, i) => [host, i + 1]));
  const ours = decision.plan?.slices.filter(({ condition }) => condition !== "foreign");
  const nodes = new Map(ours?.map(({ name, node }) => [name, node]));
  const hidden = new Set(ours?.flatMap(({ name, hiddenIn }) => (hiddenIn ? name : [])));
  const replicas = replicasByHost(withMoves(ledger, decision.facts ?? noFacts), selection.replicas);
  return selection.hosts.map((name) => {
    const { slice, worker } = locate(name);
    const node = nodes.get(slice);
    const status = statuses.get(name);
    const heard = !status ? "unknown" : "since" in status ? status.kind : "up";
    return {
      name,
      number: numbers.get(name) ?? 0,
      slice,
      state: node?.phase === "up" || hidden.has(slice) ? heard : "down",
      internalIp: node?.workers[worker]?.internal || null,
      externalIp: node?.workers[worker]?.external || null,
      diskPercent: status?.kind === "report" ? status.report.diskPercent : null,
      progress: progress.get(name) ?? null,
      replicas: replicas.get(name) ?? [],
    };
  });
}

function replicasOf(round: Round, selection: Selection): ReplicaRow[] {
  const clean = once((text: string) => showText(harmless(text), round.seen.ledger.desired));
  return selection.replicas.flatMap((name) => {
    const { state, startedAt, exitCode = null, waitsFor } = round.decision.replicas.get(name) ?? {};
    const view = round.decision.gangs.get(name);
    if (!state) return [];
    return {
      name,
      role: roleIdOf(name),
      state,
      hosts: (view?.gang ?? round.seen.ledger.placements[name])?.hosts ?? [],
      attempt: view?.attempt || null,
      startedAt: iso(startedAt),
      exitCode,
      waitsFor: waitsFor ? clean(waitsFor) : null,
    };
  });
}

/** With where the watchdog runs, and what is amiss with that. */
export async function withWatchdog(status: Status, store: Store, watcher: Holder | undefined): Promise<Status> {
  const notices = await watchdogNotices(store, watcher);
  const troubles = notices.map((notice) => ({ slice: null, replica: null, since: null, ...notice }));
  return {
    ...status,
    watchdogPid: watcher && isHere(watcher) ? watcher.pid : null,
    watchdog: watcher ? { hostname: watcher.hostname, pid: watcher.pid, deployed: Boolean(watcher.deployment) } : null,
    troubles: [...troubles, ...status.troubles],
  };
}
