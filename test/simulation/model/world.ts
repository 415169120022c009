// A cloud, its hosts, a stack and a watchdog on one fake clock. Only `rules` is the product's own code.
import { ownerLabel, type TpuNode } from "../../../fleet/cloud.ts";
import { parseConfig } from "../../../fleet/config/parse.ts";
import type { ConfigInput } from "../../../fleet/config/schema.ts";
import type { FleetEvent } from "../../../fleet/events.ts";
import { locate } from "../../../fleet/layout.ts";
import type { Order } from "../../../fleet/ledger.ts";
import { planFleet } from "../../../fleet/plan/plan.ts";
import type { Refusal } from "../../../fleet/shortage.ts";
import { decide } from "../../../watchdog/decide.ts";
import type { History } from "../../../watchdog/history.ts";
import type { Decision } from "../../../watchdog/types.ts";
import { Clock, day, hour, second, type Task } from "./clock.ts";
import { ModelCloud, type Node } from "./cloud.ts";
import { Dice } from "./dice.ts";
import type { Actor, Machine } from "./machine.ts";
import { Referee } from "./referee.ts";
import { type How, owner, project, type RunResult, Stack } from "./stack.ts";
import { ModelWatchdog } from "./watchdog.ts";

export const realRules = { decide, planFleet };
export type Rules = typeof realRules;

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
  /** What a Pulumi run takes beyond its creates and Commands. */
  run: (): number => 5 * second,
};
export type Delays = typeof usualDelays;

export interface WorldOptions {
  readonly dice?: Dice;
  readonly delays?: Partial<Delays>;
  readonly rules?: Rules;
  /** The longest time between passes. Polls that would see nothing new are left out, where the real loop makes all. */
  readonly idlePassMs?: number;
  readonly onEvent?: (event: FleetEvent) => void;
}

export function orderOf(written: ConfigInput): Order {
  const blank = { snapshots: {}, commits: {}, oldRules: {}, managed: {}, secrets: [] };
  return { written, config: parseConfig(written), project, privateKey: "key", ...blank };
}

export class World {
  readonly clock = new Clock();
  readonly cloud = new ModelCloud(this);
  readonly stack = new Stack(this);
  readonly referee = new Referee(this);
  readonly dice: Dice;
  readonly delays: Delays;
  readonly rules: Rules;
  idlePassMs: number;
  /** Commands or replicas that fail on every host, and the log that they leave. */
  readonly broken = new Map<string, string>();
  /** What the watchdog's machine cannot reach. */
  cutOff?: "hosts" | "everything";
  /** A zone that SSH does not reach. */
  cutZone?: string;
  /** No host can fetch what a new job needs. */
  registryDown = false;
  /** What each watchdog has on its own machine's disk. */
  readonly histories = new Map<Actor, History>();
  readonly watchdogs = new Map<Actor, ModelWatchdog>();
  passes = 0;

  constructor(private readonly options: WorldOptions = {}) {
    this.dice = options.dice ?? new Dice(0);
    this.delays = { ...usualDelays, ...options.delays };
    this.rules = options.rules ?? realRules;
    this.idlePassMs = options.idlePassMs ?? day;
  }

  get decision(): Decision | undefined {
    return this.watchdogs.get("watchdog")?.decision;
  }

  up(config: ConfigInput, how: How = "tpu-fleet up"): Task<RunResult> {
    return this.clock.spawn(this.stack.up(orderOf(config), how));
  }

  startWatchdog(who: Actor = "watchdog"): void {
    if (this.watchdogs.has(who)) return;
    // It ends what is left of its forerunner's run, and clears the lock.
    if (this.stack.run?.by === who) this.stack.run.kill();
    this.watchdogs.set(who, new ModelWatchdog(this, who));
  }

  /** As `kill -9` would: a repair that it began runs on. */
  killWatchdog(who: Actor = "watchdog"): void {
    this.watchdogs.get(who)?.kill();
    this.watchdogs.delete(who);
  }

  cut(what: World["cutOff"]): void {
    this.cutOff = what;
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

  record(events: readonly FleetEvent[]): void {
    for (const event of events) this.options.onEvent?.(event);
  }

  /** A line of the model's own in the event log. */
  note(message: string): void {
    this.options.onEvent?.({ version: 1, at: this.clock.now, kind: "model", message: `[${message}]` });
  }

  /** Those of this stack. */
  nodes(): Node[] {
    return [...this.cloud.nodes.values()].filter(({ seen }) => seen.labels[ownerLabel] === owner);
  }

  machines(): Machine[] {
    return this.nodes().flatMap(({ machines }) => machines);
  }

  /** Whoever is at the address that `node` gave for this host. */
  machineAt(host: string, node: TpuNode): Machine | undefined {
    const current = this.cloud.get(node);
    return current?.seen.workers === node.workers ? current.machines[locate(host).worker] : undefined;
  }

  recentRefusals(): Refusal[] {
    return this.cloud.refusals.filter(({ at }) => at > this.clock.now - hour);
  }
}
