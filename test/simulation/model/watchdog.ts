// One watchdog process: the loop, observer, monitor and actions of watchdog/, around the real `decide`.
import { type Cloud, lastSeenNodes, ownerLabel, remembering, type TpuNode } from "../../../fleet/cloud.ts";
import { layoutOf, locate } from "../../../fleet/layout.ts";
import { type Ledger, zonesOf } from "../../../fleet/ledger.ts";
import type { Refusal } from "../../../fleet/shortage.ts";
import { type History, historySchema, newHistory } from "../../../watchdog/history.ts";
import { nodesToDial } from "../../../watchdog/observer.ts";
import { pulseEveryMs } from "../../../watchdog/pulses.ts";
import type {
  Action,
  Decision,
  GangAction,
  Observation,
  Outcome,
  PulseReading,
  Sight,
} from "../../../watchdog/types.ts";
import { day, type Life, minute, type Steps, second, wait, waitAll } from "./clock.ts";
import { keyOf } from "./cloud.ts";
import type { Actor, Machine, Problem } from "./machine.ts";
import type { World } from "./world.ts";

interface Link {
  readonly node: TpuNode;
  readonly machine?: Machine;
  sight?: Sight;
  /** The connection stands, so its reports are current. */
  live: boolean;
  dialling: boolean;
  readonly listener: () => void;
}

type Result = Omit<Outcome, "action">;

export class ModelWatchdog {
  decision?: Decision;
  private readonly life: Life = { over: false };
  private history: History;
  private readonly awakeSince: number;
  private readonly links = new Map<string, Link>();
  private readonly running = new Set<Action>();
  private readonly pulses = new Map<string, PulseReading>();
  private dialled: TpuNode[] = [];
  private outcomes: Outcome[] = [];
  private refusals: Refusal[] = [];
  private state?: { stamp: number; ledger: Ledger; applied: Observation["applied"] };
  private view: Pick<Observation, "cloud" | "blind" | "lockHolder"> = {};
  private newsAt: number;
  private polledAt = 0;
  private pollAt = 0;
  private passAt = Number.POSITIVE_INFINITY;
  private aborted = false;
  /** A poll would see something new. */
  private stale = true;

  constructor(
    private readonly world: World,
    private readonly who: Actor,
  ) {
    this.history = historySchema.parse(JSON.parse(JSON.stringify(world.histories.get(who) ?? newHistory(""))));
    this.awakeSince = this.newsAt = world.clock.now;
    this.passBy(world.clock.now);
  }

  kill(): void {
    this.life.over = true;
    for (const host of this.links.keys()) this.drop(host);
  }

  /** It is seen at the next poll. */
  worldChanged(): void {
    if (this.stale) return;
    const { now } = this.world.clock;
    const everyMs = this.pollAt - this.polledAt;
    this.stale = true;
    this.passBy(Math.max(this.pollAt, this.polledAt + Math.ceil((now - this.polledAt) / everyMs) * everyMs));
  }

  private passBy(at: number): void {
    if (at >= this.passAt) return;
    const { clock } = this.world;
    this.passAt = Math.max(at, clock.now);
    clock.after(at - clock.now, () => this.passAt === clock.now && this.pass(), this.life);
  }

  private wake(): void {
    this.passBy(this.world.clock.now + 20);
  }

  private pass(): void {
    const { world } = this;
    const { now } = world.clock;
    this.passAt = Number.POSITIVE_INFINITY;
    const running = [...this.running];
    const outcomes = this.outcomes.splice(0);
    const changesFleet = ({ kind }: Action): boolean => kind === "repair" || kind === "delete";
    const fresh = outcomes.some(({ action }) => changesFleet(action)) || now >= this.pollAt;
    if (fresh) this.look();
    const pulseAt = this.readPulses();
    const judge = (): Decision | undefined => {
      if (!this.state) return undefined;
      const { ledger, applied } = this.state;
      const seen = {
        ...this.view,
        ledger,
        applied,
        sights: this.sights(),
        pulses: this.pulses,
        refusals: this.refusals,
      };
      const observation = { ...seen, awakeSince: this.awakeSince, running, outcomes };
      world.referee.shown(observation, this.who);
      world.passes++;
      return world.rules.decide(observation, this.history, now);
    };
    let decision = judge();
    if (!fresh && decision?.actions.some(changesFleet)) {
      const wasStale = this.stale;
      this.look();
      if (wasStale) decision = judge();
    }
    if (!decision) return;
    this.refusals = [];
    if (decision.expecting) this.pollAt = Math.min(this.pollAt, this.polledAt + second);
    this.decision = decision;
    this.history = decision.history;
    world.histories.set(this.who, this.history);
    world.record(decision.events);
    for (const action of decision.actions) this.begin(action);

    // Some rules wait for the next poll without asking to be woken, so a quiet fleet is still judged now and then.
    if (decision.events.length + outcomes.length > 0) this.newsAt = now;
    const lookAgainMs = [11 * minute, 61 * minute].map((ms) => this.newsAt + ms - now).find((ms) => ms > 0);
    this.passBy(this.stale ? this.pollAt : now + Math.min(lookAgainMs ?? day, world.idlePassMs));
    this.passBy(pulseAt);
    if (decision.wakeAt) this.passBy(decision.wakeAt);
  }

  private look(): void {
    const { stack, cloud, clock, cutOff } = this.world;
    const ownRun = [...this.running].some(({ kind }) => kind === "repair");
    const wasStale = this.stale;
    this.stale = false;
    this.polledAt = clock.now;
    if (!ownRun && !stack.ledger) this.state = undefined;
    if (!ownRun && stack.ledger && stack.stamp !== this.state?.stamp) {
      this.state = { stamp: stack.stamp, ledger: stack.ledger, applied: stack.applied() };
      for (const [host, { sight }] of this.links) if (sight?.kind === "bare") this.drop(host);
    } else if (!wasStale) {
      if (this.view.cloud && !this.view.blind)
        this.view = { ...this.view, cloud: { ...this.view.cloud, readAt: clock.now } };
      this.pollAt = clock.now + (this.state?.ledger.order.config.watchdog.poll ?? second);
      return;
    }
    this.pollAt = clock.now + (this.state?.ledger.order.config.watchdog.poll ?? second);
    const lockHolder = ownRun ? undefined : stack.run?.by;
    const error = cloud.error ?? (cutOff === "everything" ? "the network is down" : undefined);
    const [before, ledger] = [this.view.cloud, this.state?.ledger];
    if (error)
      this.view = { cloud: before, lockHolder, blind: this.view.blind ?? { since: clock.now, message: error } };
    else
      this.view = {
        cloud: remembering(cloud.list(ledger ? zonesOf(ledger.order.config, ledger) : []), before, clock.now),
        lockHolder,
      };
    if (!error && (before?.nodes.some((node) => node.state === "CREATING" && !cloud.get(node)) ?? true))
      this.refusals.push(...this.world.recentRefusals());
    if (this.view.cloud && this.state) this.follow(this.view.cloud, this.state.ledger);
  }

  private follow(cloud: Cloud, { order, owner, slices }: Ledger): void {
    this.dialled = nodesToDial(cloud.nodes, this.dialled);
    const ready = [...this.dialled, ...lastSeenNodes(cloud)].filter(
      ({ state, labels }) => state === "READY" && labels[ownerLabel] === owner,
    );
    const byKey = new Map(ready.map((node) => [keyOf(node), node]));
    const wanted = new Map<string, TpuNode>();
    for (const { name, hosts } of layoutOf(order.config).values()) {
      const node = byKey.get(keyOf({ name, zone: slices[name]?.zone ?? "" }));
      if (node) for (const host of hosts.slice(0, node.workers.length)) wanted.set(host, node);
    }
    for (const [host, { node }] of this.links) if (wanted.get(host)?.workers !== node.workers) this.drop(host);
    for (const [host, node] of wanted) {
      if (this.links.has(host)) continue;
      const listener = (): void => this.hear(host, link);
      const link: Link = { node, machine: this.world.machineAt(host, node), live: false, dialling: false, listener };
      this.links.set(host, link);
      link.machine?.listeners.add(listener);
      listener();
    }
  }

  /** Returns when the next is due. */
  private readPulses(): number {
    const { now } = this.world.clock;
    let dueAt = Number.POSITIVE_INFINITY;
    for (const [host, { node, sight }] of this.links) {
      const isReady = this.view.cloud?.nodes.some(({ id, state }) => id === node.id && state === "READY");
      if (sight?.kind !== "silent" || !isReady) continue;
      let reading = this.pulses.get(host);
      if (reading?.node !== node.id || now >= reading.at + pulseEveryMs) {
        const answer = this.askPulses(node);
        const found = typeof answer === "string" ? { error: answer } : { value: answer[locate(host).worker] };
        reading = { node: node.id, at: now, ...found };
        this.pulses.set(host, reading);
      }
      dueAt = Math.min(dueAt, reading.at + pulseEveryMs);
    }
    return dueAt;
  }

  private askPulses(node: TpuNode): string | (string | undefined)[] {
    return this.world.cutOff === "everything" ? "no network" : this.world.cloud.pulses(node);
  }

  private drop(host: string): void {
    const link = this.links.get(host);
    link?.machine?.listeners.delete(link.listener);
    this.links.delete(host);
  }

  /** A standing connection carries news at once. Silence takes time to notice, and so does the end of it. */
  private hear(host: string, link: Link): void {
    const { clock, delays } = this.world;
    const { machine, node } = link;
    const reachable = (): boolean => Boolean(machine?.reachable && this.world.machineAt(host, node));
    if (this.life.over || link.dialling) return;
    if (link.live && reachable()) {
      this.see(link);
      return;
    }
    link.live = false;
    link.dialling = true;
    const dialled = (): void => {
      link.dialling = false;
      if (this.links.get(host) !== link) return;
      if (reachable()) this.see(link);
      const kind = (machine?.answers && machine.refusal) || "silent";
      if (link.live || link.sight?.kind === kind) return;
      link.sight = { node: node.id, kind, since: clock.now, message: `it is ${kind}` };
      this.pollAt = Math.min(this.pollAt, this.polledAt + second);
      this.wake();
    };
    clock.after(reachable() ? (link.sight ? 2 * second : 200) : delays.notice(), dialled, this.life);
  }

  private see(link: Link): void {
    const { machine, node } = link;
    link.live = true;
    link.sight = machine?.hasRunner
      ? { node: node.id, kind: "report", report: machine.report() }
      : { node: node.id, kind: "bare" };
    this.wake();
  }

  private sights(): Map<string, Sight> {
    const sights = new Map<string, Sight>();
    for (const [host, link] of this.links) {
      if (link.live && link.machine && link.sight?.kind === "report")
        link.sight = { node: link.node.id, kind: "report", report: link.machine.report() };
      if (link.sight) sights.set(host, link.sight);
    }
    return sights;
  }

  private begin(action: Action): void {
    const { stack, clock } = this.world;
    if (action.kind === "abort") {
      this.aborted = true;
      if (stack.run?.by === this.who) stack.run.kill();
      return;
    }
    this.running.add(action);
    const task = clock.spawn(this.perform(action), this.life);
    task.whenDone(() => {
      this.running.delete(action);
      this.outcomes.push({ action, ...task.value });
      this.wake();
    });
  }

  private *perform(action: Exclude<Action, { kind: "abort" }>): Steps<Result> {
    const { world } = this;
    switch (action.kind) {
      case "stop": {
        const { replica, hash, attempt, culprit, node } = action;
        const machine = culprit ? world.machineAt(culprit, node) : undefined;
        const log = machine?.reachable ? machine.jobs.get(replica)?.log : undefined;
        if (culprit) yield second;
        const error = yield* this.onEveryHost(action, (each) => each.stop(replica, hash, attempt));
        return error ? { error } : { log };
      }
      case "start": {
        const { replica, hash, attempt } = action;
        return { error: yield* this.onEveryHost(action, (each) => each.start(replica, hash, attempt, this.who)) };
      }
      case "archive":
        yield second;
        return {};
      case "delete": {
        const { node, silent, pulses, witnesses = [] } = action;
        if (witnesses.some(({ hosts }) => hosts.length > 0)) yield 5 * second;
        if (node && silent) {
          const answers = (host: string): boolean => world.machineAt(host, node)?.answers ?? false;
          if (!silent.every(answers)) yield 10 * second;
          const still = silent.filter((host) => !answers(host));
          const now = pulses && still.length > 0 ? this.askPulses(node) : [];
          if (typeof now === "string") return { error: now };
          if (!still.some((host) => now[locate(host).worker] === pulses?.[host])) return { gaveWay: true };
        }
        yield 200;
        const operation = world.cutOff === "everything" ? "no network" : world.cloud.remove(action, this.who);
        if (typeof operation === "string") return { error: operation };
        yield world.clock.within(second, operation, undefined);
        return {};
      }
      case "repair": {
        this.aborted = false;
        const result = yield* world.stack.repair(action, this.who);
        return this.aborted ? { gaveWay: true } : result;
      }
    }
  }

  private *onEveryHost({ hosts, node }: GangAction, steps: (machine: Machine) => Steps<Problem>): Steps<Problem> {
    const { clock } = this.world;
    const visit = function* (machine: Machine | undefined): Steps<Problem> {
      if (machine) return yield* wait(clock.within(150 * second, machine.ssh(steps(machine)), "timed out"));
      yield 10 * second;
      return "no answer";
    };
    const visits = hosts.map((host) => clock.spawn(visit(this.world.machineAt(host, node)), this.life));
    return (yield* waitAll(visits)).find(Boolean);
  }
}
