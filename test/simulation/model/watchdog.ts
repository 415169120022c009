// One watchdog process: the shipped one, on the model's ports.

import { Journal } from "../../../control/journal.ts";
import { type Holder, Lease } from "../../../control/lease.ts";
import type { Action, Outcome, Round } from "../../../watchdog/types.ts";
import { watchFleet } from "../../../watchdog/watch.ts";
import { day, type Life, minute, second, Task } from "./clock.ts";
import { ModelHosts } from "./hosts.ts";
import type { Actor } from "./machine.ts";
import { ModelSlices, ModelStore } from "./ports.ts";
import type { World } from "./world.ts";

/** Many times what a busy week takes. */
const mostRounds = 100_000;

export class ModelWatchdog {
  round?: Round;
  private readonly life: Life = { over: false };
  private readonly hosts: ModelHosts;
  /** A poll would see something new. */
  private isStale = true;
  private polledAt = 0;
  private answeredAt = 0;
  private newsAt = 0;
  private resting = new Task<void>();

  constructor(
    private readonly world: World,
    private readonly who: Actor,
    private readonly afterUp?: Outcome,
  ) {
    this.hosts = new ModelHosts(world, who, this.life, this.wake);
    world.clock.launch(() => this.run(), this.life);
  }

  kill(): void {
    this.life.over = true;
    this.hosts.close();
  }

  /** It is seen at the next poll. */
  worldChanged(): void {
    if (this.isStale) return;
    const { clock } = this.world;
    const { resting, round } = this;
    const everyMs = round?.decision.expecting ? second : (round?.seen.ledger.desired.config.watchdog.poll ?? second);
    this.isStale = true;
    clock.after(everyMs - ((clock.now - this.polledAt) % everyMs), () => resting.finish());
  }

  private readonly wake = (): void => {
    this.answeredAt = this.world.clock.now;
    this.resting.finish();
  };

  private async run(): Promise<void> {
    const { world, who, life, hosts, afterUp } = this;
    const slices = new ModelSlices(world, who, life, (what) =>
      what === "list"
        ? Object.assign(this, { isStale: false, polledAt: world.clock.now })
        : world.clock.after(0, this.wake),
    );
    const [clock, store] = [world.clock.portFor(life), new ModelStore(world, who, life)];
    const ports = {
      clock,
      slices,
      hosts,
      store,
      engine: world.stack.portFor(who, life, this.wake),
      journal: new Journal(store, clock),
    };
    const options = { afterUp, signal: new AbortController().signal, onEvent: world.onEvent };
    const leasing = { store, clock: world.leaseClock.portFor(life) };
    const me = { id: `${who} since ${clock.now()}`, hostname: who, machine: who, pid: 0, birth: "" };
    const isForerunner = ({ machine }: Holder): boolean => machine === who;
    for (; ; await leasing.clock.sleep(3 * second)) {
      const lease = await Lease.take(leasing, me, isForerunner).catch(() => undefined);
      lease?.over.addEventListener("abort", this.wake);
      for (; lease && !lease.over.aborted; await clock.sleep(15 * second)) {
        const state = await world.stack.read(store).catch(() => undefined);
        if (!state?.ledger || !(await ports.journal.loadHistory().catch(() => undefined))) continue;
        for await (const round of watchFleet({ ...ports, state, ledger: state.ledger }, { ...options, lease }))
          await this.rest(round);
        this.round = undefined;
      }
    }
  }

  /** The loop goes on only when it is asked for its next round. So polls that would see nothing new are left out. */
  private async rest(round: Round): Promise<void> {
    const { clock, idleMs } = this.world;
    const { seen, decision } = round;
    this.round = round;
    this.world.onRound(round);
    if (++this.world.rounds > mostRounds) this.world.referee.foul("the watchdog is a runaway, and never rests");
    if (decision.events.length + seen.outcomes.length > 0) this.newsAt = clock.now;
    const mayEndUnheard = ({ kind }: Action): boolean =>
      ["delete", "write-plan", "pin"].includes(kind) || this.answeredAt === clock.now;
    if (this.isStale || seen.leaseFailure || [...seen.running, ...decision.actions].some(mayEndUnheard)) return;
    // Some rules wait for the next poll without asking to be woken, so a quiet fleet is still judged now and then.
    const lookAgainMs = [11 * minute, 61 * minute].map((ms) => this.newsAt + ms - clock.now).find((ms) => ms > 0);
    const ms = Math.min(lookAgainMs ?? day, idleMs, (decision.wakeAt ?? Number.POSITIVE_INFINITY) - clock.now);
    this.resting = new Task();
    await clock.promise(clock.within(ms, this.resting, undefined), this.life);
  }
}
