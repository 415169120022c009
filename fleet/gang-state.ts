// Reads the records of a gang's hosts as one state.

import type { TpuNode } from "./cloud.ts";
import { sortBy } from "./collections.ts";
import { type Gang, gangsOf, slicesOf, targetsOfGang } from "./gangs.ts";
import { reportOf, type Statuses, type Target } from "./host-status.ts";
import { type HostReport, hasFinished, type JobRecord } from "./job.ts";
import type { Ledger } from "./ledger.ts";
import { memo } from "./memo.ts";
import type { Role } from "./roles.ts";
import { wiringOf } from "./specs.ts";
import { span } from "./text.ts";

export type GangState =
  /** Its slice is not up, or a role that it needs has no address. */
  | "waiting"
  /** One of its hosts does not answer. */
  | "unknown"
  /** No host has started its current spec. */
  | "pending"
  | "running"
  /** It has had a notice, and some ranks are still saving their work. */
  | "draining"
  | "finished"
  | "crashed"
  | "hung"
  | "interrupted"
  /** It was started, and a host has since been rebooted or has lost its disk. */
  | "unset";

export interface GangView {
  readonly gang: Gang;
  readonly state: GangState;
  /** Its hosts in rank order, if all their nodes are up. */
  readonly targets?: readonly Target[];
  readonly hash?: string;
  /** That is the hash of what its hosts have, since it is held or its new spec cannot be worked out yet. */
  readonly isKept?: boolean;
  /** Its `ready` command has not succeeded on every host. */
  readonly unready?: boolean;
  /** The highest on any host; 0 if none has started. */
  readonly attempt: number;
  /** How long that attempt has worked, or did. */
  readonly ranMs: number;
  /** From its start until its end, or until now. Absent if it has not started. */
  readonly ageMs?: number;
  /** Since a rank first exited with an error, by that host's clock. */
  readonly failedMs?: number;
  /** The age of its oldest heartbeat, if it has any. */
  readonly quietMs?: number;
  readonly why?: string;
  /** The host that failed first, and the first exit code, if there is one. */
  readonly culprit?: string;
  readonly exitCode?: number;
  /** What the culprit raised, where the end of its log may show only what came of that. */
  readonly error?: string;
  /** Only some of its hosts report that attempt. */
  readonly uneven?: boolean;
  /** It asked for a restart by its exit code, with no notice and no stop. */
  readonly selfEnded?: boolean;
  /** It failed in a way that no restart cures. */
  readonly hopeless?: boolean;
  /** Google has said that it is taking one of its hosts back. */
  readonly preempted?: boolean;
  /** It runs, and may be getting nowhere. */
  readonly stall?: Stall;
}

export interface Stall {
  /** A rank has exited 0 while others run on, or the role has `heartbeat` and none has come. */
  readonly kind: "stalled" | "no-heartbeat";
  readonly host: string;
  readonly forMs: number;
}

/** By replica. */
export type Views = ReadonlyMap<string, GangView>;

/** One host's part of a gang. */
interface Part {
  readonly host: string;
  readonly report: HostReport;
  readonly record: JobRecord;
}

/** How long after a notice a job's exit is put down to it. Maintenance can be announced an hour ahead. */
const noticeMs = 3_600_000;
/** How long ranks wait for one that has failed, at most. PyTorch's collectives give up after half an hour. */
const peersWaitMs = 35 * 60_000;
/** TensorFlow's codes for "restart me", the second being SIGTERM's too. */
const restartCodes = [42, 143];

/** Changes when any of its nodes does. */
export const nodeIdOf = ({ targets }: Pick<GangView, "targets">): string | undefined =>
  targets && [...new Set(targets.map(({ node }) => node.id))].join();

/** Each job on that node whose host answers. */
export function jobsAnsweringOn(
  node: TpuNode,
  gangs: Views,
  statuses: Statuses,
): { replica: string; target: Target }[] {
  return [...gangs].flatMap(([replica, { targets = [] }]) =>
    targets.flatMap((target) => (target.node.id === node.id && reportOf(target, statuses) ? { replica, target } : [])),
  );
}

type Nodes = ReadonlyMap<string, TpuNode>;

/** `nodes` has the slices that are up. */
export function assessGangs(ledger: Ledger, nodes: Nodes, statuses: Statuses): Map<string, GangView> {
  const assess = assessor(ledger, nodes, statuses);
  return new Map([...gangsOf(ledger)].map(([replica, gang]) => [replica, assess(gang)]));
}

/** The same, one gang at a time. */
export function assessor(ledger: Ledger, nodes: Nodes, statuses: Statuses): (gang: Gang) => GangView {
  const wantedHash = hasher(gangsOf(ledger), ledger, nodes);
  return (gang) => {
    const targets = targetsOfGang(gang, (slice) => nodes.get(slice));
    if (!targets) return { gang, attempt: 0, ranMs: 0, state: "waiting", isKept: true };
    const reports = targets.map((target) => ({ host: target.host, report: reportOf(target, statuses) }));
    const parts = reports.flatMap(({ host, report }) => {
      const record = typeof report === "object" ? report.jobs.find((job) => job.replica === gang.replica) : undefined;
      return typeof report === "object" && record ? { host, report, record } : [];
    });
    // While a role that it needs is being replaced, a gang runs on with the addresses that it has.
    const [wanted, own] = [wantedHash(gang), parts[0]?.record.hash];
    const isKept = !wanted || (gang.isHeld && own !== wanted && !parts.every(({ record }) => hasFinished(record)));
    const hash = isKept ? own : wanted;
    const started = parts.filter(({ record }) => record.hash === hash && record.attempt > 0);
    const attempt = Math.max(0, ...started.map(({ record }) => record.attempt));
    const view = { gang, targets, hash, isKept, attempt, ranMs: 0 };

    if (reports.some(({ report }) => !report)) return { ...view, state: "unknown" };
    // It has left these hosts and come back before they were cleared.
    const isLeftOver = ({ record }: Part): boolean =>
      !hasFinished(record) && record.state !== "running" && attempt < gang.attempt;
    if (started.every(isLeftOver)) return { ...view, attempt: 0, state: isKept ? "waiting" : "pending" };
    return {
      ...view,
      ranMs: Math.min(...started.map(workedMs)),
      ageMs: Math.max(
        ...started.map(({ record, report }) => (record.endedAt ?? report.now) - (record.startedAt ?? report.now)),
      ),
      failedMs: Math.max(...started.map(failedMs)),
      quietMs: Math.max(...started.map(quietMs)),
      unready: started.some(({ record }) => record.unready && !hasFinished(record)),
      ...judge(gang, started, attempt),
      // Its hosts start one by one.
      ...(started.length < parts.length && parts.length === targets.length && { uneven: true }),
    };
  };
}

/** A gang's hash changes only with its own addresses, and with those of the roles that it needs. */
function hasher(gangs: ReadonlyMap<string, Gang>, ledger: Ledger, nodes: Nodes): (gang: Gang) => string | undefined {
  const addressesOf = (gang: Gang | undefined): string =>
    `${gang && slicesOf(gang).map((slice) => nodes.get(slice)?.workers.map(({ internal }) => internal))}`;
  const needed = new Map<Role, string>();
  return (gang) => {
    // Replicas of one role need the same others, but for Ray's head, which does not need itself.
    const shared = gang.role.framework !== "ray";
    const others = (shared && needed.get(gang.role)) || gang.needs.map((name) => addressesOf(gangs.get(name))).join();
    needed.set(gang.role, others);
    const hashOf = (): string | undefined => wiringOf(gang, gangs, ledger, (slice) => nodes.get(slice))?.hash;
    return memo(gang, "hash", hashOf, `${addressesOf(gang)} ${others}`);
  };
}

function quietMs({ record, report }: Part): number {
  return record.state === "running" ? report.now - (record.heartbeatAt ?? report.now) : 0;
}

const failedMs = ({ record, report }: Part): number =>
  record.exitCode ? report.now - (record.endedAt ?? report.now) : 0;

function workedMs({ record, report }: Part): number {
  return (record.heartbeatAt ?? record.endedAt ?? report.now) - (record.startedAt ?? report.now);
}

function judge(gang: Gang, parts: readonly Part[], attempt: number): Omit<GangView, "gang" | "attempt" | "ranMs"> {
  const absent = gang.hosts.find((host, rank) => parts[rank]?.host !== host);
  if (absent) return { state: "unset", why: `${absent} does not have the job` };
  const isOver = parts.every(({ record }) => hasFinished(record));
  // What `setup` mounted or started is gone after a reboot.
  const needsSetUp = ({ state }: JobRecord): boolean => state === "lost" || (Boolean(gang.role.setup) && !isOver);
  const rebooted = parts.find(({ record, report }) => record.bootId !== report.bootId && needsSetUp(record));
  if (rebooted) return { state: "unset", why: `${rebooted.host} was rebooted` };
  if (parts.some(({ record }) => record.attempt !== attempt))
    return { state: "interrupted", why: "a restart was cut short", uneven: true };

  const noticed = ({ record, report }: Part): boolean =>
    record.noticeAt !== null && (record.endedAt ?? report.now) - record.noticeAt < noticeMs;
  const alive = parts.filter(({ record }) => record.state === "running");
  const fallen = parts.filter(
    (part) => part.record.state !== "running" && (part.record.exitCode !== 0 || part.record.stopped || noticed(part)),
  );
  // A host that died without a trace took the others down, whatever their clocks say.
  const [first] = sortBy(fallen, ({ record }) => [
    Number(record.stopped),
    record.exitCode === null ? 0 : (record.endedAt ?? 0),
  ]);

  if (!first) {
    if (alive.length === 0) return { state: "finished", exitCode: 0 };
    const [quietest] = sortBy(alive, (part) => [-quietMs(part)]);
    if (!quietest || quietMs(quietest) <= (gang.role.heartbeat ?? Number.POSITIVE_INFINITY) || alive.some(noticed))
      return { state: "running", stall: stallOf(gang, parts) };
    const why = `no heartbeat from ${quietest.host} for ${span(quietMs(quietest))}`;
    const raiser = firstToRaise(alive, quietest.report.now, quietMs(quietest) + peersWaitMs);
    return { state: "hung", culprit: quietest.host, why, ...(raiser && blame(raiser, why)) };
  }
  const { host, record } = first;
  const exitCode = record.exitCode ?? undefined;
  if (alive.some(noticed)) return { state: "draining" };
  const preempted = parts.some(({ report }) => report.preempted);
  if (parts.some(noticed)) return { state: "interrupted", exitCode, preempted, why: `${host} ended after a notice` };
  if (record.stopped) return { state: "interrupted", exitCode, why: `it was stopped on ${host}` };
  const why =
    exitCode === undefined
      ? `it died on ${host} with no exit code`
      : `${host} exited ${exitCode}${parts.length > 1 ? " first" : ""}${explanationOf(record)}`;
  if (restartCodes.includes(exitCode ?? 0)) return { state: "interrupted", exitCode, why, selfEnded: true };
  const crash = { state: "crashed", culprit: host, exitCode, why, hopeless: Boolean(record.detached) } as const;
  const raiser = exitCode !== undefined && firstToRaise(parts, record.endedAt ?? 0, peersWaitMs);
  if (!raiser || (raiser.host === host && gang.role.processes === 1)) return crash;
  return { ...crash, ...blame(raiser, `${host} exited ${exitCode}${explanationOf(record)}`) };
}

type Raiser = { readonly host: string } & NonNullable<JobRecord["raised"]>;

/** A rank that raises may linger in an exit handler until its peers have timed out and ended. */
function firstToRaise(parts: readonly Part[], before: number, withinMs: number): Raiser | undefined {
  const raisers = parts.flatMap(({ host, record: { raised, heartbeatAt, exitCode } }) => {
    const isOverIt = !raised || exitCode === 0 || (heartbeatAt ?? 0) > raised.at;
    return isOverIt || raised.at > before || raised.at < before - withinMs ? [] : { host, ...raised };
  });
  // An error with no traceback may be a library's noise.
  return sortBy(raisers, ({ traced = 0, at }) => [-traced, at])[0];
}

function blame({ host, line }: Raiser, sequel: string): Pick<GangView, "culprit" | "error" | "why"> {
  return { culprit: host, error: line, why: `${host} raised ${line}, and then ${sequel}` };
}

const signalNames = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM".split(" ");

function explanationOf({ exitCode, cause }: JobRecord): string {
  const signal = signalNames[(exitCode ?? 0) - 129];
  return `${signal ? ` (SIG${signal})` : ""}${cause ? `: ${cause}` : ""}`;
}

function stallOf({ role }: Gang, parts: readonly Part[]): Stall | undefined {
  const stalls = parts.flatMap(({ host, record, report }): Stall[] => {
    const ended = record.firstEndedAt ?? record.endedAt;
    if (ended) return [{ kind: "stalled", host, forMs: report.now - ended }];
    const isAwaited = role.heartbeat && parts.every((part) => part.record.heartbeatAt === null);
    return isAwaited ? [{ kind: "no-heartbeat", host, forMs: report.now - (record.startedAt ?? report.now) }] : [];
  });
  return sortBy(stalls, ({ kind, forMs }) => [Number(kind !== "stalled"), -forMs])[0];
}
