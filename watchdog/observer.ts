// Keeps a view of the state, the cloud and the hosts up to date, at the least cost.

import { readRecords } from "../control/records.ts";
import { type Session, targetsOf } from "../control/session.ts";
import { readPlan } from "../control/stored-plan.ts";
import { recentRefusals, survey } from "../control/survey.ts";
import type { Api } from "../fleet/accelerators.ts";
import { apisOf } from "../fleet/apis.ts";
import { type Cloud, isSpot, ownerLabel, remembering, type TpuNode } from "../fleet/cloud.ts";
import { messageOf, StackGone } from "../fleet/errors.ts";
import { generationOf, type Target, withoutReport } from "../fleet/host-status.ts";
import type { Ledger } from "../fleet/ledger.ts";
import { once } from "../fleet/memo.ts";
import { withoutSecrets } from "../fleet/secrets.ts";
import type { Refusal } from "../fleet/shortage.ts";
import type { Decision, Observation } from "./types.ts";

/** What is observed, as opposed to what the loop knows of itself. */
export type Observed = Omit<Observation, "awakeSince" | "running" | "outcomes">;

/** The cloud is asked this soon after a host drops out, and this often while a create or delete is on its way. */
const eagerPollMs = 1000;
/** A large fleet nearly always has one on its way, and its list is long, so it is asked less often. */
const eagerPollMsPerSlice = 3;
/** Google's reason for a refusal is asked for now and then, for a while, since it lags. */
const reasonsForMs = 10 * 60_000;
const reasonsEveryMs = 30_000;
/** Long enough for the incident to be told. */
const goneAfterMs = 30_000;

export class Observer {
  /** The stack no longer has this fleet's ledger: a destroy has begun. */
  isDestroyed = false;
  pollAt = 0;
  private polledAt = 0;
  private heardOf = 0;
  private readonly view: {
    -readonly [Key in
      | "cloud"
      | "records"
      | "reclaimed"
      | "readFailure"
      | "lockHolder"
      | "lockedSince"]?: Observation[Key];
  } = {};
  private dialled: TpuNode[] = [];
  private stamp?: string;
  private refusals: Refusal[] = [];
  private createFailedAt = 0;
  private reasonsReadAt = 0;

  /** Without `onNews`, it dials no host. With `only`, it dials the hosts that the plan of the moment gives for that. */
  constructor(
    public session: Session,
    private readonly onNews?: () => void,
    private readonly only?: (plan: Ledger) => readonly string[],
  ) {}

  /** `skipsState` leaves the state and its lock unread, as while a run of ours has them. `stale` forces the state to be read. */
  async poll({ skipsState = false, stale = false } = {}): Promise<void> {
    const { view } = this;
    const { clock, engine, slices, hosts } = this.session;
    try {
      // The lock before the state: if no one holds it, no run can be about to overwrite what is read next.
      const holder = skipsState ? undefined : await engine.lockHolder();
      if (holder !== view.lockHolder) view.lockedSince = holder ? clock.now() : undefined;
      view.lockHolder = holder;
      const known = this.session.ledger;
      const isNewState = !skipsState && (await this.readState(stale));
      if (this.isDestroyed) return;
      const ledger = await this.readPlan(isNewState);
      const cloud = await survey(
        slices,
        ledger.desired.config,
        ledger,
        isNewState || ledger !== known ? undefined : view.cloud,
      );
      const unheard = this.onNews ? withoutReport(this.targetsIn(ledger, cloud), hosts.statuses()) : [];
      view.records = await readRecords(this.session, ledger, cloud, unheard);
      // Only now, since an older view of the cloud may lack a node that this plan has given work.
      this.adopt(ledger);
      if (this.wantsReasons(cloud))
        this.refusals.push(...(await recentRefusals(this.session, ledger.desired.config, ledger, cloud)));
      view.reclaimed = await this.findReclaimed(cloud);
      view.cloud = remembering(cloud, view.cloud, clock.now());
      view.readFailure = undefined;
    } catch (error) {
      const message = withoutSecrets(messageOf(error), this.session.ledger.desired);
      view.readFailure = { since: view.readFailure?.since ?? clock.now(), message };
      // A watchdog that stayed would keep the lease from one that is started under the stack's new name.
      if (error instanceof StackGone && clock.now() - view.readFailure.since > goneAfterMs) throw error;
    }
    this.polledAt = clock.now();
    this.pollAt = this.polledAt + this.session.ledger.desired.config.watchdog.poll;
    if (!view.cloud || !this.onNews) return;
    // A spot node is listened to while it is being deleted, to learn when its hosts are dead.
    this.dialled = view.cloud.nodes.map((node) =>
      node.phase === "deleting" && isSpot(node)
        ? (this.dialled.find(({ id }) => id === node.id) ?? { ...node, phase: "up" })
        : node,
    );
    hosts.follow(this.targetsIn(this.session.ledger, { ...view.cloud, nodes: this.dialled }), ({ kind }) => {
      if (kind === "silent") this.hurry(eagerPollMs);
      this.onNews?.();
    });
  }

  private targetsIn(ledger: Ledger, cloud: Cloud): Target[] {
    const wanted = this.only && new Set(this.only(ledger));
    return targetsOf(ledger, cloud).filter(({ host }) => wanted?.has(host) ?? true);
  }

  /** Takes a plan that we have written, or have read the cloud after. */
  adopt(ledger: Ledger): void {
    const { state, hosts, ledger: known } = this.session;
    if (ledger.serial < known.serial) return;
    this.session = { ...this.session, ledger };
    if (ledger.desired !== known.desired) hosts.signIn(ledger.desired, state);
  }

  /** Whether it is time to poll. A host that is ahead of the plan shows that someone has written another. */
  get isDue(): boolean {
    const { clock, hosts, ledger } = this.session;
    const highest = Math.max(0, ...[...hosts.statuses().values()].map((status) => generationOf(status) ?? 0));
    const isAhead = highest > Math.max(ledger.generation, this.heardOf);
    this.heardOf = Math.max(highest, this.heardOf);
    return isAhead || clock.now() >= this.pollAt;
  }

  hurryIfExpecting({ expecting, phases }: Decision): void {
    if (expecting) this.hurry(Math.max(eagerPollMs, eagerPollMsPerSlice * phases.size));
  }

  private hurry(ms: number): void {
    this.pollAt = Math.min(this.pollAt, this.polledAt + ms);
  }

  /** The refusals are handed over once. */
  take(): Observed {
    const { ledger, state: applied, hosts, store } = this.session;
    return {
      ...this.view,
      ledger,
      applied,
      writeGapMs: store.writeGapMs,
      statuses: hosts.statuses(),
      refusals: this.refusals.splice(0),
    };
  }

  /** Each node is asked about until there is an answer. */
  private async findReclaimed({ nodes }: Cloud): Promise<Map<string, boolean>> {
    const { slices, ledger } = this.session;
    const deletesOf = once((api: Api) => once((zone: string) => slices.listDeletes(zone, api).catch(() => undefined)));
    const reclaimed = new Map<string, boolean>();
    for (const node of nodes.filter(
      ({ phase, labels }) => phase === "deleting" && labels[ownerLabel] === ledger.owner,
    )) {
      const known = isSpot(node) && this.view.reclaimed?.get(node.id);
      const deletesIn = deletesOf(apisOf(ledger.desired.config, ledger).ofNode(node.name));
      const answer = known ?? (await deletesIn(node.zone))?.every(({ name }) => name !== node.name);
      if (answer !== undefined) reclaimed.set(node.id, answer);
    }
    return reclaimed;
  }

  /** At first, and when a create has come to nothing. */
  private wantsReasons({ nodes }: Cloud): boolean {
    const now = this.session.clock.now();
    const standing = new Set(nodes.flatMap(({ id, phase }) => (phase === "deleting" ? [] : id)));
    const failed = this.view.cloud?.nodes.some(({ id, phase }) => phase === "creating" && !standing.has(id));
    if (failed) this.createFailedAt = now;
    const isDue = now < this.createFailedAt + reasonsForMs && now >= this.reasonsReadAt + reasonsEveryMs;
    if (failed === false && !isDue) return false;
    this.reasonsReadAt = now;
    return true;
  }

  /** Returns whether there is a new one. */
  private async readState(force: boolean): Promise<boolean> {
    const { engine, slices } = this.session;
    const stamp = await engine.stamp();
    if (stamp === this.stamp && !force) return false;
    const state = await engine.readState();
    const { ledger } = state;
    this.stamp = stamp;
    this.isDestroyed = ledger?.id !== this.session.ledger.id || ledger.desired.project !== slices.project;
    if (!ledger || this.isDestroyed) return false;
    this.session = { ...this.session, state };
    return true;
  }

  /** An edit can move the Store, and the state then says where to. */
  private async readPlan(isNewState: boolean): Promise<Ledger> {
    const { store, state, ledger } = this.session;
    const isNewer = state.ledger && (state.ledger.serial > ledger.serial || (isNewState && ledger.serial === 0));
    return isNewer && state.ledger ? state.ledger : readPlan(store, ledger);
  }
}
