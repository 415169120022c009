// A person's change to the plan. The watchdog goes on writing meanwhile, so each change is made to the latest plan.

import pLimit from "p-limit";
import { type Cloud, ownerLabel, type TpuNode } from "../fleet/cloud.ts";
import type { Seen } from "../fleet/copies.ts";
import { refusal } from "../fleet/errors.ts";
import { slicesInUse } from "../fleet/gangs.ts";
import { type History, historyOf } from "../fleet/history.ts";
import { type HostStatus, reportOf, type Target, targetsOn } from "../fleet/host-status.ts";
import { locate } from "../fleet/layout.ts";
import { learn, withHistory } from "../fleet/learn.ts";
import type { Desired, Ledger } from "../fleet/ledger.ts";
import { isRemoved } from "../fleet/plan/costs.ts";
import { findSlices } from "../fleet/plan/findings.ts";
import { planFleet } from "../fleet/plan/plan.ts";
import { advanceRollout, awaitedByHeld, beginRollout, isStuck } from "../fleet/plan/rollout.ts";
import type { Plan, Rollout } from "../fleet/plan/types.ts";
import { withoutSecrets } from "../fleet/secrets.ts";
import { type Shortages, withRefusals } from "../fleet/shortage.ts";
import { foldNames } from "../fleet/text.ts";
import { bringHome } from "./bring-home.ts";
import { movedTags } from "./builds.ts";
import { Journal } from "./journal.ts";
import { isExpired, readLease } from "./lease.ts";
import type { Program } from "./program.ts";
import { Reconciler } from "./reconcile.ts";
import { tries } from "./retry.ts";
import { patienceOf } from "./run.ts";
import { updatePlan } from "./stored-plan.ts";
import { recentRefusals, survey } from "./survey.ts";

/** A host that is slower than its neighbours by this much is left out. The launch is more patient. */
const marginMs = 3000;
/** For a host to accept a key that it has only just been given. */
const newKeyMs = 60_000;

export class Edit {
  readonly statuses = new Map<string, HostStatus>();
  /** Slices whose results could not be saved. */
  private readonly unsaved = new Set<string>();

  private constructor(
    private readonly program: Program,
    private ledger: Ledger,
    private cloud: Cloud,
    private readonly history: History,
    private readonly shortages: Shortages,
    readonly isWatched: boolean,
  ) {}

  /** Learns what the cloud has, what really runs and what has finished. */
  static async begin(program: Program): Promise<Edit> {
    const { run, ledger, desired, state, store, clock, resources } = program;
    const [cloud, saved, lease] = await Promise.all([
      survey(program.slices, desired.config, ledger),
      new Journal(store, clock).loadHistory(),
      readLease(store),
    ]);
    const history = historyOf(ledger.id, saved);
    const refusals = await recentRefusals(program, desired.config, ledger, cloud);
    const shortages = withRefusals(run.kind === "plain" ? {} : history.repairs.shortages, refusals);
    const edit = new Edit(program, ledger, cloud, history, shortages, Boolean(lease.holder) && !isExpired(lease));

    const { nodes } = edit.seen(desired);
    // With no plan, this run has made a new SSH key. Adding it to nodes of ours is the one change that precedes the plan.
    const hasNewKey = !state.ledger && !resources.isPreview;
    if (hasNewKey) await pLimit(16).map(nodes.values(), (node) => resources.addSshKey(node));
    let unasked = [...nodes].flatMap(([slice, node]) => targetsOn(node, slice));
    for await (const _ of tries(clock, { firstMs: 500, mostMs: 5000, withinMs: hasNewKey ? newKeyMs : 0 })) {
      await edit.ask(unasked);
      unasked = unasked.filter(({ host }) => edit.statuses.get(host)?.kind === "denied");
      if (unasked.length === 0) break;
    }
    return edit;
  }

  /** Throws if the edit is refused. Otherwise it says what the edit will come to, and changes nothing. */
  async propose(): Promise<Plan> {
    const { desired, resources, hosts, run } = this.program;
    const plan = this.wanted();
    const reasons = await resources.objections(plan);
    if (reasons.length > 0) throw refusal([...reasons, ...plan.refusals]);
    if (plan.refusals.length > 0) throw refusal(plan.refusals);
    if (run.kind === "resume") return plan;
    const warnings = [...plan.warnings, ...(await movedTags(hosts, this.seen(desired)))];
    await resources.describe({ ...plan, warnings }, this.cloud);
    return plan;
  }

  save(proposed: Plan): Promise<Plan> {
    const proposedOn = this.ledger.stamp;
    return this.change(() => {
      const plan = this.ledger.stamp === proposedOn ? proposed : this.wanted();
      if (plan.refusals.length > 0) throw refusal(plan.refusals);
      const rollout = beginRollout(plan, this.ledger, this.statuses);
      return rollout.trial || rollout.held.length > 0 ? this.plan(this.program.desired, rollout) : plan;
    });
  }

  /** Gives the edit to its canaries, and then to the replicas that are held, for as long as this run may wait. */
  async rollOut(first: Plan): Promise<Plan> {
    const { clock, resources, run } = this.program;
    const { hostMs: waitMs, rolloutMs: withinMs } = patienceOf[run.kind];
    let plan = first;
    const canaries = plan.ledger.trial?.canaries;
    if (canaries) await resources.showProgress(`Trying the edit on ${foldNames(canaries)} first.`);
    for await (const _ of tries(clock, { firstMs: 100, mostMs: 1000, withinMs })) {
      const { ledger, slices: findings } = plan;
      const { gangs } = this.look();
      const awaited = awaitedByHeld(ledger, gangs);
      // The watchdog tries again, and backs off.
      if (!ledger.trial && (ledger.held.length === 0 || awaited.some((view) => isStuck(view, ledger, this.statuses))))
        break;
      const given = ledger.trial?.canaries ?? awaited.map(({ gang }) => gang.replica);
      const reconciler = new Reconciler(this.program, { ledger, findings, statuses: this.statuses, waitMs });
      await Promise.all(given.map(reconciler.settle));
      await this.ask(given.flatMap((replica) => gangs.get(replica)?.targets ?? []));
      plan = await this.change(() => {
        const { desired, rollout } = advanceRollout(this.ledger, this.look().gangs, this.statuses, clock.now());
        return this.plan(desired, rollout);
      });
      if (!plan.ledger.trial && plan.ledger.held.length === 0) break;
    }
    return plan;
  }

  /** Saves the results on slices that the plan deletes. Where that fails, one that is merely idle is kept. */
  async drain(plan: Plan): Promise<Plan> {
    const going = plan.slices.filter((slice) => isRemoved(slice) && slice.node?.phase === "up");
    const targets = going.flatMap(({ name, node }) => (node ? targetsOn(node, name) : []));
    const heard = targets.filter((target) => reportOf(target, this.statuses));
    if (targets.length === 0) return plan;
    await this.ask(heard);
    const failures = await bringHome(this.program, plan.ledger, targets, this.statuses);
    for (const { host } of heard) if (failures.has(locate(host).slice)) this.unsaved.add(locate(host).slice);
    // A job may have finished just as it was ended. Any slice that has fallen idle meanwhile has not been drained.
    await this.ask(heard);
    for (const slice of plan.slices) if (!going.includes(slice)) this.unsaved.add(slice.name);
    const spared = await this.change(() => this.plan(this.ledger.desired));
    for (const [slice, why] of [...failures].slice(0, 20)) {
      const next = spared.ledger.slices[slice]?.unsaved
        ? "it is kept until they are, and bills"
        : "it goes all the same";
      const warning = `The results on ${slice} are not saved (${why}); ${next}.`;
      await this.program.resources.warn(withoutSecrets(warning, plan.ledger.desired));
    }
    return spared;
  }

  private async ask(targets: readonly Target[]): Promise<void> {
    for (const [host, status] of await this.program.hosts.ask(targets, marginMs)) {
      const earlier = this.statuses.get(host);
      this.statuses.set(host, earlier && "since" in earlier && earlier.kind === status.kind ? earlier : status);
    }
  }

  private async change(makePlan: () => Plan): Promise<Plan> {
    let plan: Plan | undefined;
    const ledger = await updatePlan(this.program, this.ledger, async (latest) => {
      // A view of the cloud from before another's write may lack a node that has been given work since.
      if (latest !== this.ledger) this.cloud = await survey(this.program.slices, this.program.desired.config, latest);
      this.ledger = latest;
      plan = makePlan();
      return plan.ledger;
    });
    this.ledger = ledger;
    return { ...(plan ?? makePlan()), ledger };
  }

  /** The edit with nothing held back. */
  private wanted(): Plan {
    const { desired, run } = this.program;
    const none = { trial: undefined, former: undefined, held: [], dropped: undefined };
    return run.kind === "resume" ? this.plan(this.ledger.desired) : this.plan(desired, none);
  }

  private plan(desired: Desired, rollout?: Rollout): Plan {
    const { ledger, cloud, statuses, history, shortages } = this;
    const { state: applied, clock } = this.program;
    const seen = this.seen(desired);
    const inUse = slicesInUse(ledger);
    // Hosts that do not answer cannot be asked for their results, and may have some.
    const unheard = [...seen.nodes].flatMap(([slice, node]) => {
      const mayHaveSome = inUse.has(slice) || history.slices.byName[slice]?.unsaved || ledger.slices[slice]?.unsaved;
      return mayHaveSome && targetsOn(node, slice).some((target) => !reportOf(target, statuses)) ? slice : [];
    });
    const learnt = { ...withHistory(learn(seen).facts, history.jobs, ledger), unsaved: [...unheard, ...this.unsaved] };
    const found = { cloud, applied, statuses, shortages, learnt, now: clock.now() };
    return planFleet({ ...found, desired, ledger, rollout, isUnderWay: this.isWatched });
  }

  private look(): ReturnType<typeof learn> {
    return learn(this.seen(this.ledger.desired));
  }

  private seen(desired: Desired): Seen {
    const { ledger, cloud, statuses } = this;
    const findings = findSlices({ desired, cloud, ledger, applied: this.program.state, shortages: {}, now: 0 });
    const isOursAndUp = (node: TpuNode): boolean => node.phase === "up" && node.labels[ownerLabel] === ledger.owner;
    const nodes = new Map(findings.flatMap(({ name, node }) => (node && isOursAndUp(node) ? [[name, node]] : [])));
    return { ledger, desired, nodes, statuses };
  }
}
