// A cloud, its hosts and a stack on one fake clock, for the shipped watchdog and program to work on.

import type { RunResult } from "../../../control/run.ts";
import { planFile, unsealPlan, updatePlan } from "../../../control/stored-plan.ts";
import { ownerLabel } from "../../../fleet/cloud.ts";
import { parseConfig } from "../../../fleet/config/parse.ts";
import type { ConfigInput } from "../../../fleet/config/schema.ts";
import type { FleetEvent } from "../../../fleet/events.ts";
import type { Target } from "../../../fleet/host-status.ts";
import { locate } from "../../../fleet/layout.ts";
import type { Desired, Ledger } from "../../../fleet/ledger.ts";
import type { Decision, Outcome, Round } from "../../../watchdog/types.ts";
import { day, type Life, ModelClock, minute, second, type Task } from "./clock.ts";
import { ModelCloud, type Node } from "./cloud.ts";
import { Dice } from "./dice.ts";
import { LeaseClock } from "./lease-clock.ts";
import type { Actor, Machine } from "./machine.ts";
import { ModelStore } from "./ports.ts";
import { Referee } from "./referee.ts";
import { Results } from "./results.ts";
import { type How, owner, project, Stack } from "./stack.ts";
import { ModelWatchdog } from "./watchdog.ts";

const usualDelays = {
  create: (): number => 180 * second,
  delete: (): number => 60 * second,
  /** Until a create fails for want of capacity. */
  stockout: (): number => 10 * second,
  /** From READY until sshd answers. */
  boot: (): number => 0,
  init: (): number => second,
  ssh: (): number => 100,
  /** Until a connection to a host that has gone quiet is given up. */
  notice: (): number => 10 * second,
  upload: (): number => 2 * second,
  /** What a Pulumi run takes beyond its creates and Commands. */
  run: (): number => 5 * second,
};
export type Delays = typeof usualDelays;

export interface WorldOptions {
  readonly dice?: Dice;
  readonly delays?: Partial<Delays>;
  /** The longest time between rounds. Polls that would see nothing new are left out, where the real loop makes all. */
  readonly idleMs?: number;
  readonly onEvent?: (event: FleetEvent) => void;
}

export function desiredOf(written: ConfigInput): Desired {
  const blank = { snapshots: {}, commits: {}, managed: {}, secrets: [] };
  return { written, config: parseConfig(written), project, privateKey: "key", ...blank };
}

export class World {
  readonly clock = new ModelClock();
  readonly cloud = new ModelCloud(this);
  readonly stack = new Stack(this);
  readonly referee = new Referee(this);
  readonly dice: Dice;
  readonly delays: Delays;
  idleMs: number;
  /** Commands or replicas that fail on every host, and the log that they leave. */
  readonly broken = new Map<string, string>();
  /** What the watchdog's machine cannot reach. */
  cutOff?: "hosts" | "everything";
  /** A zone that SSH does not reach. */
  cutZone?: string;
  /** No host can fetch what a new job needs. */
  registryDown = false;
  /** Why no results can be saved. */
  saveError?: string;
  readonly results = new Results();
  /** Hosts send a finished job's results themselves. */
  hasBucket = false;
  /** The store. */
  readonly files = new Map<string, { text: string; stamp: string; writtenAt: number }>();
  writes = 0;
  planWrittenAt = 0;
  hasLostPlan = false;
  /** Why the plan cannot be written. */
  planError?: string;
  /** Someone who alone cannot write the plan. */
  readOnly?: Actor;
  private opened?: { stamp: string; ledger?: Ledger };
  /** Someone whose calls to hosts, and writes of the plan, arrive this late, as from a laptop that was suspended while it made them. */
  lag?: { by: Actor; ms: number };
  /** A watchdog that reaches all but the store. */
  cutFromStore?: Actor;
  readonly leaseClock = new LeaseClock(this.clock);
  readonly watchdogs = new Map<Actor, ModelWatchdog>();
  rounds = 0;
  onPlanWritten?: () => void;
  onRound = (_: Round): void => {};
  readonly onEvent = (event: FleetEvent): void => this.options.onEvent?.(event);

  constructor(private readonly options: WorldOptions = {}) {
    this.dice = options.dice ?? new Dice(0);
    this.delays = { ...usualDelays, ...options.delays };
    this.idleMs = options.idleMs ?? day;
  }

  get decision(): Decision | undefined {
    return [...this.watchdogs.values()].find(({ round }) => round)?.round?.decision;
  }

  up(config: ConfigInput, how: How = "tpu-fleet up"): Task<RunResult & { readonly error?: string }> {
    return this.clock.spawn(this.stack.up(desiredOf(config), how));
  }

  storedPlan(copy: Ledger): Ledger | undefined {
    const file = this.files.get(planFile(copy));
    if (file && file.stamp !== this.opened?.stamp)
      this.opened = {
        stamp: file.stamp,
        ledger: unsealPlan(file.text, this.opened?.ledger?.id === copy.id ? this.opened.ledger : copy),
      };
    return file && this.opened?.ledger;
  }

  planWasWritten(by: Actor, file: string): void {
    this.planWrittenAt = this.clock.now;
    const { stack, referee } = this;
    const { ledger } = stack;
    this.changed();
    if (!ledger || planFile(ledger) !== file) return;
    if (stack.needsMigrating && by !== "person")
      referee.foul("the plan was written while an earlier release could still act");
    if (by === "person" || ledger.dropped) stack.announced = ledger.desired.config.limits.expires;
    referee.stored(ledger, by);
    referee.recorded(ledger);
    referee.releasing(ledger);
    if (by === "person") this.onPlanWritten?.();
  }

  /** As a release before this one might have left it. */
  async editPlan(change: (plan: Ledger) => Ledger): Promise<void> {
    const life = { over: false };
    const ports = { store: new ModelStore(this, "watchdog", life), clock: this.clock.portFor(life) };
    this.clock.launch(async () => this.stack.copy && updatePlan(ports, this.stack.copy, change), life);
    await this.clock.advance(second);
  }

  async lagOf(by: Actor, life: Life): Promise<void> {
    if (this.lag?.by === by) await this.clock.portFor(life).sleep(this.dice.span(100, this.lag.ms));
  }

  startWatchdog(who: Actor = "watchdog", afterUp?: Outcome): void {
    if (this.watchdogs.has(who)) return;
    this.leaseClock.run(2 * minute);
    // It ends what is left of its forerunner's run, and clears the lock.
    if (this.stack.run?.by === who) this.stack.run.kill();
    this.watchdogs.set(who, new ModelWatchdog(this, who, afterUp));
  }

  /** As `kill -9` would: a repair that it began runs on. */
  killWatchdog(who: Actor = "watchdog"): void {
    this.leaseClock.run(2 * minute);
    this.watchdogs.get(who)?.kill();
    this.watchdogs.delete(who);
  }

  cut(what: World["cutOff"]): void {
    this.cutOff = what;
    this.leaseClock.run();
    for (const machine of this.machines()) machine.changed();
    this.changed();
  }

  cutSsh(zone: string | undefined): void {
    this.cutZone = zone;
    for (const machine of this.machines()) machine.changed();
  }

  failApi(error: string | undefined): void {
    this.cloud.error = error;
    this.changed();
  }

  /** The cloud, the state or the lock is not as it was. */
  changed(): void {
    for (const watchdog of this.watchdogs.values()) watchdog.worldChanged();
  }

  /** A line of the model's own in the event log. */
  note(message: string): void {
    this.onEvent({ version: 1, at: this.clock.now, kind: "model", message: `[${message}]` });
  }

  /** Those of this stack. */
  nodes(): Node[] {
    return [...this.cloud.nodes.values()].filter(({ seen }) => seen.labels[ownerLabel] === owner);
  }

  machines(): Machine[] {
    return this.nodes().flatMap(({ machines }) => machines);
  }

  /** Whoever is at the address that `node` gave for this host. */
  machineAt({ host, node }: Target): Machine | undefined {
    const current = this.cloud.get(node);
    return current?.seen.workers === node.workers ? current.machines[locate(host).worker] : undefined;
  }
}
