// The invariants, judged at the moment of each deed from what is so, and never from what the watchdog believes.
import { isDeepStrictEqual } from "node:util";
import { findAccelerator } from "../../../fleet/accelerators.ts";
import { type Build, isDead, isSpot, ownerLabel, type QueuedRequest } from "../../../fleet/cloud.ts";
import { sum } from "../../../fleet/collections.ts";
import type { Config } from "../../../fleet/config/schema.ts";
import type { Statuses } from "../../../fleet/host-status.ts";
import type { HostReport, JobRecord } from "../../../fleet/job.ts";
import { layoutOf, poolNameOf, sliceOf } from "../../../fleet/layout.ts";
import type { Ledger } from "../../../fleet/ledger.ts";
import { type Role, roleIdOf, rolesOf } from "../../../fleet/roles.ts";
import { hour, minute, second } from "./clock.ts";
import { keyOf, type Node, type Wanted } from "./cloud.ts";
import type { Actor, Job, Machine, Spec } from "./machine.ts";
import { owner } from "./stack.ts";
import type { World } from "./world.ts";

export class Violation extends Error {}

/** The fastest legitimate pace is one try a minute, under the rate limit. */
const mostAsksAnHour = 60;
const mostNodesAnHour = 10;

/** Work that a replica finished, and who can know of that. */
export interface Finish {
  readonly work: string;
  readonly spec: Spec;
  readonly at: number;
  readonly ranks: readonly { readonly machine: Machine; readonly record: JobRecord }[];
  /** Those whom the hosts have told. */
  readonly toldTo: Set<Actor>;
  /** Since when the store should have had it. */
  sharedAt?: number;
  /** The state has held it, and has not been overwritten since. */
  isRecorded: boolean;
  isLost?: boolean;
}

/** What has to change for a finished replica to run again. For a point of a sweep, only its `runId` counts. */
export const workOf = (
  of: Partial<Pick<Spec, "command" | "runId" | "setup" | "image" | "point">> & Pick<Partial<Role>, "points">,
): string => (of.point || of.points ? `${of.runId}` : [of.command, of.runId, of.setup, of.image].join());
const endOf = (expires: string | undefined): number =>
  expires ? Date.parse(expires) + (expires.length === 10 ? 24 * hour : 0) : Number.POSITIVE_INFINITY;
const quotaOf = ({ capacity }: Wanted): string => (capacity === "flex-start" ? "spot" : capacity);
export const isOurs = ({ labels }: Pick<Build, "labels">): boolean => labels[ownerLabel] === owner;
const exitedUnprompted = ({ record }: Job): boolean => !record.stopped && record.noticeAt === null;

function showsFinish({ ranks }: Finish, reportOn: (machine: Machine) => HostReport | undefined): boolean {
  return ranks.every(({ machine, record: { hash, attempt } }) => {
    const { jobs = [], retired = [] } = reportOn(machine) ?? {};
    return [...jobs, ...retired].some((each) => each.hash === hash && each.attempt === attempt && each.exitCode === 0);
  });
}

export class Referee {
  readonly live = new Map<string, Set<Job>>();
  /** By replica, its last. */
  readonly finishes = new Map<string, Finish>();
  /** All that no one has since asked to have done again, oldest first. */
  standing: Finish[] = [];
  /** The ids of the runs after which someone has allowed another. */
  readonly mayBeRedone = new Set<string>();
  /** The ids of the nodes that people have let go with their outputs. */
  readonly discarded = new Set<string>();
  /** By replica, when it failed through no doing of ours. */
  readonly failures = new Map<string, number[]>();
  readonly deleted: { at: number; slice: string; excuse: string }[] = [];
  readonly starts: { at: number; replica: string; host: string; attempt: number }[] = [];
  /** The ids of the nodes that people have asked to have replaced. */
  readonly toReplace = new Set<string>();
  /** By replica, when a person stopped it. */
  readonly stoppedAt = new Map<string, number>();
  /** Launches that have failed as soon as they began, which may be final. */
  readonly falseStarts = new Set<string>();
  /** When a person began to take the fleet down. */
  downAt?: number;
  onStart?: (job: Job) => void;
  onEnd?: (job: Job) => void;
  /** When it is preempted, and again when it is gone. */
  onLoss?: (node: Node) => void;
  onCreate?: (node: Node) => void;
  onDelete?: (node: Node, by: Actor) => void;
  /** By node id, when its release was stored, if it was truly idle then. */
  private readonly releasedAt = new Map<string, number>();
  /** By fleet, the last. */
  private readonly storedConfigs = new Map<string, Config>();
  private readonly asks = new Map<string, number[]>();
  private readonly creates = new Map<string, number[]>();

  constructor(private readonly world: World) {}

  started(job: Job, by: Actor): void {
    const { machine, spec, record } = job;
    const { replica } = spec;
    const others = this.live.get(replica) ?? new Set();
    for (const other of others) {
      const isTwin =
        other.machine.nodeId !== machine.nodeId && sliceOf([other.machine.host]) === sliceOf([machine.host]);
      const sameGang = !isTwin && spec.hosts.includes(other.machine.host);
      if (!sameGang) this.foul(`${replica} runs twice: on ${other.machine.host}, and now on ${machine.host}`);
      const apart = other.record.hash !== record.hash || other.record.attempt !== record.attempt;
      if (apart) this.foul(`${replica} was started on ${machine.host} before it had stopped on ${other.machine.host}`);
    }
    const builds = this.world.machines().flatMap(({ running }) => running.filter((each) => each !== job));
    // The model's tags move all the time, so a host that is told no build finds one of its own.
    const isAlike = ({ spec: other }: Job): boolean =>
      roleIdOf(other.replica) === roleIdOf(replica) &&
      workOf(other) === workOf(spec) &&
      (!spec.build || other.build !== spec.build);
    if (spec.image && !this.world.hasLostPlan && builds.some(isAlike))
      this.foul(`${replica} runs another build than its peers`);
    // Someone who has yet to read the plan again may still start it, on a host that has not been told.
    if (this.world.clock.now > (this.stoppedAt.get(replica) ?? Number.POSITIVE_INFINITY) + 2 * minute)
      this.foul(`${replica} had been stopped, and was started on ${machine.host}`);
    if (machine.isForeign) this.foul(`${replica} was started on ${machine.host}, which is not ours`);
    if (spec.usesChips && machine.running.some((other) => other !== job && other.spec.usesChips))
      this.foul(`${replica} was started on ${machine.host}, whose chips are in use`);

    const counts = (finish: Finish): boolean =>
      !this.hasLostOutputs(finish) &&
      this.couldKnow(finish, by) &&
      (finish.spec.run === spec.run || !this.mayBeRedone.has(finish.spec.run));
    const done = this.finishesOf(replica, spec).find((finish) => counts(finish) && !this.isOvertaken(replica, finish));
    if (done)
      this.foul(`${replica} had finished, and was run again on ${machine.host}: ${done.spec.run} as ${spec.run}`);
    this.live.set(replica, others.add(job));
    this.starts.push({ at: this.world.clock.now, replica, host: machine.host, attempt: record.attempt });
    this.world.note(`${replica} starts on ${machine.host}, attempt ${record.attempt}`);
    this.onStart?.(job);
  }

  /** A point's `setup` may overwrite what another point is using. */
  settingUp({ replica, usesChips }: Spec, machine: Machine): void {
    const other = machine.running.find(({ spec }) => usesChips && spec.usesChips && spec.replica !== replica);
    if (other) this.foul(`${replica} was set up on ${machine.host} while ${other.spec.replica} ran there`);
  }

  ended(job: Job): void {
    this.live.get(job.spec.replica)?.delete(job);
    this.onEnd?.(job);
  }

  exited(job: Job): void {
    const { spec, record } = job;
    if (!exitedUnprompted(job)) return;
    if (record.exitCode !== 0) this.failed(job);
    const machines = this.world.machines().filter(({ host }) => spec.hosts.includes(host));
    const ranks = machines
      .flatMap(({ jobs }) => jobs.get(spec.replica) ?? [])
      .filter((rank) => rank.record.hash === record.hash && rank.record.attempt === record.attempt)
      .filter((rank) => rank.record.exitCode === 0 && exitedUnprompted(rank));
    if (ranks.length < spec.hosts.length) return;
    const copies = ranks.map(({ machine, record }) => ({ machine, record }));
    const finish = {
      work: workOf(spec),
      spec,
      at: this.world.clock.now,
      ranks: copies,
      toldTo: new Set<Actor>(),
      isRecorded: false,
    };
    this.finishes.set(spec.replica, finish);
    this.standing.push(finish);
    this.stoppedAt.delete(spec.replica);
    this.world.note(`${spec.replica} has finished`);
  }

  finishesOf(replica: string, of: Parameters<typeof workOf>[0]): Finish[] {
    return this.standing.filter(({ spec, work }) => spec.replica === replica && work === workOf(of));
  }

  isStored({ spec, ranks }: Finish): boolean {
    return this.world.results.has(spec, ranks[0]?.record.attempt ?? 0);
  }

  /** They are not stored, and one of the disks that had them is gone. */
  hasLostOutputs(finish: Finish): boolean {
    const hasDisk = (machine: Machine): boolean =>
      machine.isAlive ||
      this.world
        .nodes()
        .some(({ seen, machines }) => !isDead(seen) && seen.phase !== "deleting" && machines.includes(machine));
    const isKept = ({ machine }: Finish["ranks"][number]): boolean =>
      hasDisk(machine) && machine.unsaved.has(finish.spec.run);
    if (!finish.spec.outputs?.length || this.isStored(finish)) return false;
    // For good, since a later attempt's files on that disk are not the finish's.
    finish.isLost ||= !finish.ranks.every(isKept);
    return finish.isLost;
  }

  failed({ spec, record }: Job): void {
    const isQuick = this.world.clock.now - (record.startedAt ?? 0) < 30 * second;
    if (isQuick && spec.replica.endsWith("/launch/0")) this.falseStarts.add(spec.replica);
    this.failures.set(spec.replica, [...(this.failures.get(spec.replica) ?? []), this.world.clock.now]);
  }

  told(to: Actor, statuses: Statuses): void {
    const reportOn = ({ host, nodeId }: Machine): HostReport | undefined => {
      const status = statuses.get(host);
      return status?.kind === "report" && status.node === nodeId ? status.report : undefined;
    };
    for (const finish of this.standing) if (showsFinish(finish, reportOn)) finish.toldTo.add(to);
    // A watchdog that lives for another two seconds has had time to store it.
    const { clock, watchdogs } = this.world;
    const watchdog = watchdogs.get(to);
    for (const finish of this.standing) {
      if (!watchdog || finish.sharedAt || !finish.toldTo.has(to)) continue;
      finish.sharedAt = Number.POSITIVE_INFINITY;
      clock.after(2 * second, () => {
        const { round } = watchdog;
        const isActing = watchdogs.get(to) === watchdog && round && !round.seen.leaseFailure;
        finish.sharedAt = isActing && !this.world.cutOff && !this.world.cutFromStore ? clock.now : undefined;
      });
    }
  }

  forgetWhatWasTold(to: Actor): void {
    for (const { toldTo } of this.standing) toldTo.delete(to);
  }

  /** A watchdog may drop an edit that has failed its trial, and says so. It may undo no other. */
  stored({ id, desired, dropped }: Ledger, by: Actor): void {
    const { config } = desired;
    const last = this.storedConfigs.get(id) ?? config;
    this.storedConfigs.set(id, config);
    if (by !== "person" && !dropped && last !== config && !isDeepStrictEqual(last, config))
      this.foul(`the ${by} undid a person's edit`);
  }

  recorded({ finished, desired }: Ledger): void {
    for (const role of rolesOf(desired.config))
      for (const replica of role.replicas.filter((each) => each in finished)) {
        const finish = this.finishesOf(replica, role).findLast(({ spec }) => spec.run === finished[replica]);
        if (finish) finish.isRecorded = true;
      }
  }

  /** Once a release is stored, its delete may be on its way, so work that arrives just afterwards cannot stop it. */
  releasing({ slices }: Ledger): void {
    for (const node of this.world.nodes()) {
      const { id, name } = node.seen;
      if (slices[name]?.deleting !== id) this.releasedAt.delete(id);
      else if (!this.releasedAt.has(id) && this.excuseFor(node) === "is idle")
        this.releasedAt.set(id, this.world.clock.now);
    }
  }

  /** A new fleet starts every history afresh too. */
  stateWasOverwritten(ledger: Ledger | undefined): void {
    this.world.hasLostPlan = true;
    for (const finish of this.standing)
      Object.assign(finish, { isRecorded: false }, !ledger && { toldTo: new Set(), sharedAt: undefined });
    if (ledger) this.recorded(ledger);
  }

  lost(node: Node): void {
    this.onLoss?.(node);
  }

  deleting(node: Node, by: Actor): void {
    const { name } = node.seen;
    const { holder } = JSON.parse(this.world.files.get("lease.json")?.text ?? "{}");
    if (by !== "person" && holder?.machine !== by) this.foul(`the ${by} deleted ${name} without the lease`);
    const excuse = isOurs(node.seen) && this.excuseFor(node);
    if (!excuse) this.foul(`${name} was healthy or not ours, and the ${by} deleted it`);
    if (excuse === "is silent" && this.tooManySilent(node.seen.zone))
      this.foul(`${name} was deleted for silence, with more than maxSick of the slices silent`);
    const hasOutputs = ({ unsaved }: Machine): boolean =>
      [...unsaved.values()].some(({ spec }) => spec.outputs?.length);
    const isSound = node.seen.phase === "up" && !/dead|silent|defect|grant|its run/.test(excuse || "");
    if (isSound && node.machines.some(hasOutputs) && !this.discarded.has(node.seen.id))
      this.foul(`${name} had outputs that were not saved, and the ${by} deleted it`);
    this.onDelete?.(node, by);
    this.deleted.push({ at: this.world.clock.now, slice: name, excuse: excuse || "" });
    this.world.note(`the ${by} deletes ${name}, which ${excuse}`);
  }

  grantHasEnded(): boolean {
    return this.world.clock.now >= endOf(this.world.stack.announced);
  }

  withdrawing(request: QueuedRequest): void {
    if (!isOurs(request)) this.foul(`the request ${request.name} was not ours, and was deleted`);
  }

  asking(wanted: Wanted): void {
    const { cloud, stack } = this.world;
    const { name, zone } = wanted;
    const config = stack.ledger?.desired.config;
    if (!config || !layoutOf(config).has(name)) {
      this.foul(`${name} was asked for, and is not in the config`);
      return;
    }
    if (this.count(this.asks, name) > mostAsksAnHour) this.foul(`runaway: ${name} is asked for too often`);
    // A run that was planned in time may get here late, and what it makes is then released.
    if (stack.lastRunAt >= endOf(config.limits.expires)) this.foul(`${name} was asked for after the grant had ended`);

    const zones = config.quota[name.slice(0, name.lastIndexOf("-"))]?.zone.length ?? 0;
    if (zones < 2 && !config.limits.chips) return;
    const { nodes, requests } = cloud.list();
    const ours = [...nodes, ...requests].filter(isOurs);
    const twin = ours.find((build) => build.name === name && build.zone !== zone);
    if (twin) this.foul(`past quota: ${name} was asked for in ${zone}, and exists in ${twin.zone}`);
    if (!config.limits.chips) return;
    const family = (build: Wanted): string | undefined => findAccelerator(build.acceleratorType ?? "")?.family;
    const alike = [...new Map([...ours, wanted].map((build) => [keyOf(build), build])).values()].filter(
      (build) => build.zone === zone && family(build) === family(wanted) && quotaOf(build) === quotaOf(wanted),
    );
    const held = sum(alike.map((build) => findAccelerator(build.acceleratorType ?? "")?.chips ?? 0));
    const granted = config.limits.chips.filter(
      (grant) => grant.zone === zone && grant.family === family(wanted) && grant.capacity === quotaOf(wanted),
    );
    if (held > sum(granted.map(({ chips }) => chips))) this.foul(`past limits: ${name} makes ${held} chips in ${zone}`);
  }

  created(node: Node): void {
    const { seen } = node;
    this.onCreate?.(node);
    this.world.note(`${seen.name} is being created in ${seen.zone}`);
    // A person who takes the fleet down and up again is no runaway.
    const count = this.count(this.creates, `${this.world.stack.ledger?.id} ${seen.name}`);
    if (count > mostNodesAnHour) this.foul(`runaway: ${seen.name} is created too often`);
  }

  /** Whether a stage before it has been run again since it began. */
  private isOvertaken(replica: string, { ranks }: Finish): boolean {
    const at = ranks[0]?.record.startedAt ?? 0;
    const [deployment = "", name = ""] = replica.split("/");
    const { after = [] } = this.world.stack.ledger?.desired.config.deployments[deployment]?.roles[name] ?? {};
    return [...this.finishes].some(([other, finish]) => after.includes(other.split("/")[1] ?? "") && finish.at > at);
  }

  /** No one can know of a finish that has gone with its hosts before they could tell anyone. */
  private couldKnow(finish: Finish, by: Actor): boolean {
    const { lastRunAt, run } = this.world.stack;
    const couldBeAsked = (machine: Machine): boolean =>
      machine.reachableSince < lastRunAt &&
      this.world.nodes().some((node) => node.seen.phase === "up" && node.machines.includes(machine));
    const couldAsk = run?.by === "person" && by === "person" && finish.at < lastRunAt;
    return (
      finish.isRecorded ||
      (this.isStored(finish) && finish.ranks.every(({ machine }) => !this.world.machines().includes(machine))) ||
      finish.toldTo.has(by) ||
      (finish.sharedAt ?? Number.POSITIVE_INFINITY) < lastRunAt ||
      (couldAsk && showsFinish(finish, (machine) => (couldBeAsked(machine) ? machine.report() : undefined)))
    );
  }

  private tooManySilent(zone: string): boolean {
    const { stack, clock } = this.world;
    const { silence = 0, maxSick = 1 } = stack.ledger?.desired.config.watchdog ?? {};
    const isSilent = ({ frozen, pulseless, running, downSince = clock.now }: Machine): boolean =>
      (frozen || pulseless) && running.length > 0 && clock.now - downSince >= silence;
    // A slice that is still booting is not sick yet, and one that Google has given up on is past it.
    const isSick = ({ machines, seen }: Node): boolean =>
      seen.state === "READY" && machines.every((m) => m.initialized) && machines.some(isSilent);
    // A zone that cannot be read must hold up no other.
    const all = this.world.nodes().filter(({ seen }) => !this.world.cloud.errorIn(seen.zone));
    return [all, all.filter(({ seen }) => seen.zone === zone)].some(
      (nodes) => nodes.filter(isSick).length > Math.ceil(maxSick * nodes.length),
    );
  }

  foul(message: string): void {
    this.world.clock.failure ??= new Violation(message);
  }

  private count(times: Map<string, number[]>, name: string): number {
    const { now } = this.world.clock;
    const recent = [...(times.get(name) ?? []).filter((at) => at > now - hour), now];
    times.set(name, recent);
    return recent.length;
  }

  /** Whether the config's unfinished work needs more of its pool's slices than would be left without this one. */
  private isNeeded({ seen }: Node, config: Config): boolean {
    const pool = poolNameOf(seen.name);
    const roles = rolesOf(config).filter(({ enabled }) => enabled);
    const ageOf = (replica: string): number =>
      this.world.clock.now - (this.starts.find((start) => start.replica === replica)?.at ?? this.world.clock.now);
    const hasEnded = (role: Role, replica: string): boolean =>
      (role.timeout !== undefined && ageOf(replica) >= role.timeout) ||
      this.finishesOf(replica, role).length > 0 ||
      this.falseStarts.has(replica) ||
      this.world.stack.ledger?.stopped.includes(replica) ||
      (this.failures.get(replica)?.length ?? 0) > role.restarts;
    const isWhole = (name: string): boolean =>
      roles.some(
        (role) =>
          role.name === name &&
          (role.count === 0 ? [`${role.id}/0`] : role.replicas).every((each) =>
            this.finishesOf(each, role).some((finish) => !this.hasLostOutputs(finish)),
          ),
      );
    const isSound = (name: string): boolean =>
      roles.some(
        (role) =>
          role.name === name &&
          !role.replicas.some((each) => this.failures.has(each) || (role.timeout && hasEnded(role, each))),
      );
    const wanted = roles
      .filter((role) => !role.serves && `${role.pools}` === pool && role.count !== 0)
      .filter((role) => role.after.every(isWhole) && role.needs.every(isSound) && (!role.points || isSound(role.name)))
      .map((role) => {
        const left = role.replicas.filter((replica) => !hasEnded(role, replica)).length;
        return role.per === "host" ? left / (config.quota[pool]?.acceleratorType.hosts ?? 1) : left * role.slices;
      });
    const others = this.world.nodes().filter((other) => poolNameOf(other.seen.name) === pool && other.seen !== seen);
    return seen.state === "READY" && Math.ceil(sum(wanted)) > others.length;
  }

  /** Why a node is not one that is healthy and wanted. */
  private excuseFor(node: Node): string | undefined {
    const { seen, machines, endsAt, isUnbuilt, hasFailed } = node;
    const { stack, clock } = this.world;
    const { ledger } = stack;
    if (this.toReplace.has(seen.id)) return "a person wants replaced";
    if (!ledger) return undefined;
    const { config } = ledger.desired;
    const pool = layoutOf(config).get(seen.name)?.pool;
    if (isUnbuilt) return "has been refused";
    if (isDead(seen) || hasFailed) return "is dead";
    if (!pool) return "has left the config";
    const asBuilt = pool.acceleratorType.type === seen.acceleratorType && pool.capacity === seen.capacity;
    if (!asBuilt || !pool.zone.includes(seen.zone)) return "is not what its pool asks for";
    const hasWork = machines.some(({ running }) => running.length > 0) || this.isNeeded(node, config);
    const holdsResults = seen.phase === "up" && machines.some(({ unsaved }) => unsaved.size > 0);
    if (pool.idle === "release" && !hasWork && !holdsResults) return "is idle";
    if (pool.idle === "release" && this.discarded.has(seen.id) && !this.isNeeded(node, config)) return "is let go";
    const hasSaved = machines.every(({ running }) => running.length === 0);
    // Pulumi deletes at the end of the run that chose to, which is no worse than deleting at once.
    const chosenSince = Math.min(clock.now - minute, stack.run?.by === "person" ? stack.lastRunAt : clock.now);
    if (hasSaved && !holdsResults && (this.releasedAt.get(seen.id) ?? -hour) > chosenSince)
      return "was idle a moment ago";
    const graceMs = Math.max(0, ...rolesOf(config).map(({ stopGrace }) => stopGrace));
    if (endsAt && endsAt - clock.now <= graceMs + 2 * minute && hasSaved) return "has had its run";
    // A job must have had its chance to save, unless its host could not be told.
    const isCutShort = (end: number): boolean =>
      machines.some(({ running, reachableSince }) => running.length > 0 && reachableSince <= end);
    const mayOutlast = pool.protect || stack.guards.has(seen.name);
    if (this.grantHasEnded() && !mayOutlast && !isCutShort(endOf(stack.announced))) return "has outlasted the grant";
    if (this.downAt !== undefined && !isCutShort(this.downAt)) return "is being taken down";
    if (seen.state !== "READY") return undefined;
    if (machines.some(({ defect }) => defect)) return "has a defect";
    if (seen.inMaintenance && machines.every(({ isAlive }) => !isAlive)) return isSpot(seen) ? "is dead" : undefined;
    const { silence } = config.watchdog;
    // It may come back while the call to delete it is on its way.
    const silentMs = ({ downSince, lastDown: { since, until } }: Machine): number =>
      downSince !== undefined ? clock.now - since : until > clock.now - second ? until - since : 0;
    // No way leads to it, and none shows that it works.
    const isMute = ({ isAlive, initialized, pulseless }: Machine): boolean => !isAlive || !initialized || pulseless;
    return machines.some((machine) => isMute(machine) && silentMs(machine) >= silence) ? "is silent" : undefined;
  }
}
