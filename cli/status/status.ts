// What `status --json` prints. Scripts rely on it: add fields freely, and raise `version` to change or remove one.
import type { Phase } from "../../fleet/events.ts";
import type { SshFault } from "../../fleet/host-status.ts";
import { layoutOf, locate } from "../../fleet/layout.ts";
import { roleIdOf } from "../../fleet/roles.ts";
import { withoutSecrets } from "../../fleet/secrets.ts";
import { selectHosts } from "../../fleet/selector.ts";
import { harmless } from "../../host/terminal-text.ts";
import type { Round } from "../../watchdog/types.ts";
import { type Progress, progressOf } from "../shared/progress.ts";
import { type ReplicaState, replicaStates, timesOf } from "../shared/replicas.ts";
import { replicasByHost, type Selection } from "../shared/selection.ts";
import { troublesOf } from "./troubles.ts";

export interface Status {
  readonly version: 1;
  readonly at: string;
  readonly stack: string;
  readonly project: string;
  readonly watchdogPid: number | null;
  readonly lockedBy: string | null;
  readonly troubles: readonly TroubleRow[];
  readonly slices: readonly SliceRow[];
  readonly hosts: readonly HostRow[];
  readonly replicas: readonly ReplicaRow[];
}

export interface TroubleRow {
  readonly kind: string;
  readonly slice: string | null;
  readonly replica: string | null;
  readonly reason: string;
  readonly next: string;
  readonly since: string | null;
}

export interface SliceRow {
  readonly name: string;
  readonly pool: string;
  readonly acceleratorType: string;
  readonly chips: number;
  readonly zone: string | null;
  readonly phase: Phase;
  readonly node: { readonly name: string; readonly id: string; readonly state: string } | null;
  readonly request: { readonly name: string; readonly state: string } | null;
}

export interface HostRow {
  readonly name: string;
  readonly number: number;
  readonly slice: string;
  readonly state: "up" | "down" | "unknown" | SshFault;
  readonly internalIp: string | null;
  readonly externalIp: string | null;
  readonly diskPercent: number | null;
  readonly progress: Progress | null;
  readonly replicas: readonly string[];
}

export interface ReplicaRow {
  readonly name: string;
  readonly role: string;
  readonly state: ReplicaState;
  readonly hosts: readonly string[];
  readonly attempt: number | null;
  readonly startedAt: string | null;
  readonly exitCode: number | null;
}

const iso = (ms: number | undefined): string | null => (ms === undefined ? null : new Date(ms).toISOString());

/** `watcher` is the process id of a watchdog on this machine. */
export function statusOf(round: Round, selection: Selection, watcher?: number): Status {
  const { ledger, lockHolder } = round.seen;
  const clean = (text: string): string => withoutSecrets(harmless(text), ledger.desired);
  const slices = slicesOf(round, selection);
  const replicas = replicasOf(round, selection);
  const shown = new Set([...slices, ...replicas].map(({ name }) => name));
  // A slice that the config no longer has cannot be selected, and may be billing all the same.
  const concerns = (name: string | undefined): boolean =>
    !name || shown.has(name) || !(name in ledger.placements || layoutOf(ledger.desired.config).has(name));
  const troubles = troublesOf(round).filter(({ slice, replica }) => concerns(replica ?? slice));
  return {
    version: 1,
    at: new Date(round.at).toISOString(),
    stack: ledger.stack,
    project: ledger.desired.project,
    watchdogPid: watcher ?? null,
    lockedBy: lockHolder ? clean(lockHolder) : null,
    troubles: troubles.map(({ kind, slice = null, replica = null, reason, next, since }) => {
      return { kind, slice, replica, reason: clean(reason), next: clean(next), since: iso(since) };
    }),
    slices,
    hosts: hostsOf(round, selection),
    replicas,
  };
}

function slicesOf({ seen, decision }: Round, { hosts }: Selection): SliceRow[] {
  const plans = new Map(decision.plan?.slices.map((plan) => [plan.name, plan]));
  const wanted = new Set(hosts.map((host) => locate(host).slice));
  return [...layoutOf(seen.ledger.desired.config).values()]
    .filter(({ name }) => wanted.has(name))
    .map(({ name, poolName, pool }) => {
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
  const replicas = replicasByHost(ledger, selection.replicas);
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
  const states = replicaStates(round);
  return selection.replicas.flatMap((name) => {
    const state = states.get(name);
    const view = round.decision.gangs.get(name);
    if (!state) return [];
    return {
      name,
      role: roleIdOf(name),
      state,
      hosts: round.seen.ledger.placements[name]?.hosts ?? [],
      attempt: view?.attempt || null,
      startedAt: iso(timesOf(round, view).startedAt),
      exitCode: state === "finished" ? 0 : (view?.exitCode ?? null),
    };
  });
}
