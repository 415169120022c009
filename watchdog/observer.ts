// Keeps the watchdog's view of the state, the cloud and the hosts up to date, at the least cost.
import { recentRefusals, survey } from "../cloud/survey.ts";
import { type Cloud, isSpot, remembering, type TpuNode } from "../fleet/cloud.ts";
import { messageOf } from "../fleet/errors.ts";
import { enabledRoles } from "../fleet/gangs.ts";
import type { Ledger } from "../fleet/ledger.ts";
import { withoutSecrets } from "../fleet/secrets.ts";
import type { Refusal } from "../fleet/shortage.ts";
import type { Backend } from "../stack/backend.ts";
import { readState } from "../stack/state.ts";
import { Monitor, type Pace } from "./monitor.ts";
import { PulseReader } from "./pulses.ts";
import { Session } from "./session.ts";
import type { Observation, Sight } from "./types.ts";

const reasonsForMs = 10 * 60_000;
const reasonsEveryMs = 30_000;

function paceOf(ledger: Ledger): Pace {
  const { silence } = ledger.order.config.watchdog;
  const heartbeats = enabledRoles(ledger).flatMap(({ heartbeat }) => (heartbeat ? heartbeat / 2 : []));
  return {
    reportMs: Math.min(15_000, silence / 4, ...heartbeats),
    dialMs: Math.min(10_000, Math.max(2000, silence / 3)),
  };
}

/** The nodes to dial, as READY. A spot node is listened to while it is being deleted, to learn when its hosts are dead. */
export function nodesToDial(nodes: readonly TpuNode[], before: readonly TpuNode[]): TpuNode[] {
  return nodes.flatMap((node) => {
    if (node.state !== "DELETING" || !isSpot(node)) return node.state === "READY" ? node : [];
    return before.find(({ id }) => id === node.id) ?? { ...node, state: "READY" };
  });
}

export class Observer {
  readonly monitor: Monitor;
  /** The stack has no ledger any more: a destroy has begun. */
  destroyed = false;
  private readonly pulses = new PulseReader(() => this.session.api);
  private dialled: TpuNode[] = [];
  private stamp?: string;
  private cloud?: Cloud;
  private blind?: Observation["blind"];
  private lockHolder?: string;
  private lockedSince?: number;
  private refusals: Refusal[] = [];
  private createFailedAt = 0;
  private reasonsReadAt = 0;

  constructor(
    public session: Session,
    private readonly stack: string,
    private readonly backend: Backend,
    onChange: (sight: Sight) => void,
    private readonly dialsHosts = true,
  ) {
    this.monitor = new Monitor(session.dialer, paceOf(session.ledger), onChange);
  }

  /** `ownRun` says that the lock is ours, and that the state is in flux. `stale` forces the state to be read. */
  async poll({ ownRun, stale }: { ownRun: boolean; stale: boolean }): Promise<void> {
    try {
      // The lock before the state: if no one holds it, no run can be about to overwrite what is read next.
      const holder = ownRun ? undefined : await this.backend.lockHolder();
      if (holder !== this.lockHolder) this.lockedSince = holder ? Date.now() : undefined;
      this.lockHolder = holder;
      const renewed = !ownRun && (await this.readState(stale));
      if (this.destroyed) return;
      const { api, ledger } = this.session;
      const cloud = await survey(api, ledger.order.config, ledger, renewed ? undefined : this.cloud);
      if (this.wantsReasons(cloud))
        this.refusals.push(...(await recentRefusals(api, ledger.order.config, ledger, cloud)));
      this.cloud = remembering(cloud, this.cloud, Date.now());
      this.blind = undefined;
    } catch (error) {
      this.blind = {
        since: this.blind?.since ?? Date.now(),
        message: withoutSecrets(messageOf(error), this.session.ledger.order),
      };
    }
    if (!this.cloud || !this.dialsHosts) return;
    this.dialled = nodesToDial(this.cloud.nodes, this.dialled);
    this.monitor.follow(this.session.targets({ ...this.cloud, nodes: this.dialled }));
  }

  /** For the watchdog alone, since the reads are rationed. What they find is in a later observation. */
  readPulses(): void {
    const ready = new Set(this.cloud?.nodes.flatMap(({ id, state }) => (state === "READY" ? id : [])));
    this.pulses.follow(this.monitor.silent().filter(({ node }) => ready.has(node.id)));
  }

  /** The refusals are handed over once. */
  take(): Omit<Observation, "awakeSince" | "running" | "outcomes"> {
    const { session, cloud, blind, lockHolder, lockedSince } = this;
    const sights = this.monitor.sights();
    return {
      ledger: session.ledger,
      applied: session.state,
      cloud,
      blind,
      lockHolder,
      lockedSince,
      sights,
      pulses: this.pulses.readings,
      refusals: this.refusals.splice(0),
    };
  }

  close(): void {
    this.pulses.close();
    this.monitor.close();
    this.session.dialer.close();
  }

  /** At first, when a create has come to nothing, and now and then for a while after, since operations lag. */
  private wantsReasons({ nodes }: Cloud): boolean {
    const now = Date.now();
    const standing = new Set(nodes.flatMap(({ id, state }) => (state === "DELETING" ? [] : id)));
    const failed = this.cloud?.nodes.some(({ id, state }) => state === "CREATING" && !standing.has(id));
    if (failed) this.createFailedAt = now;
    const isDue = now < this.createFailedAt + reasonsForMs && now >= this.reasonsReadAt + reasonsEveryMs;
    if (failed === false && !isDue) return false;
    this.reasonsReadAt = now;
    return true;
  }

  /** Returns whether there is a new one. */
  private async readState(force: boolean): Promise<boolean> {
    const stamp = await this.backend.stamp();
    if (stamp === this.stamp && !force) return false;
    const state = await readState(this.stack);
    this.stamp = stamp;
    this.destroyed = state.ledger?.id !== this.session.ledger.id;
    if (!state.ledger || this.destroyed) return false;
    this.session = new Session(state, state.ledger, this.session);
    Object.assign(this.monitor, { dialer: this.session.dialer, pace: paceOf(state.ledger) });
    this.monitor.forgetBare();
    return true;
  }
}
