// A person's change to the plan. The watchdog goes on writing meanwhile, so each change is made to the latest plan.

import pLimit from "p-limit";
import { type Cloud, ownerLabel, type TpuNode } from "../fleet/cloud.ts";
import type { Seen } from "../fleet/copies.ts";
import { messageOf, refusal } from "../fleet/errors.ts";
import { enabledRoles, slicesInUse } from "../fleet/gangs.ts";
import { type History, historyOf } from "../fleet/history.ts";
import { type HostStatus, reportOf, type Target, targetsOn, withoutReport } from "../fleet/host-status.ts";
import { poolNameOf } from "../fleet/layout.ts";
import { learn, withHistory } from "../fleet/learn.ts";
import type { Desired, Ledger } from "../fleet/ledger.ts";
import { isRemoved } from "../fleet/plan/costs.ts";
import { unmeantDeletes } from "../fleet/plan/doubts.ts";
import { findSlices } from "../fleet/plan/findings.ts";
import { planFleet } from "../fleet/plan/plan.ts";
import { advanceRollout, awaitedByHeld, beginRollout, isStuck } from "../fleet/plan/rollout.ts";
import { changedAfterFinish, describeRuns } from "../fleet/plan/run-changes.ts";
import type { Plan, PlanInput, Rollout } from "../fleet/plan/types.ts";
import { unmatchedIn, unsavedOn } from "../fleet/results.ts";
import { roleIdOf, rolesOf, withIdleHelpers } from "../fleet/roles.ts";
import type { Runs } from "../fleet/runs.ts";
import { withoutSecrets } from "../fleet/secrets.ts";
import { type Shortages, withRefusals } from "../fleet/shortage.ts";
import { foldNames } from "../fleet/text.ts";
import { movedTags } from "./builds.ts";
import { drain, howToLetGo } from "./drain.ts";
import { Journal } from "./journal.ts";
import { isExpired, readLease } from "./lease.ts";
import type { Program } from "./program.ts";
import { Reconciler } from "./reconcile.ts";
import { readRecords, withEarlierRuns } from "./records.ts";
import { tries } from "./retry.ts";
import { patienceOf } from "./run.ts";
import { targetsOf } from "./session.ts";
import { updatePlan } from "./stored-plan.ts";
import { recentRefusals, survey } from "./survey.ts";

/** A host that is slower than its neighbours by this much is left out. The launch is more patient. */
const marginMs = 3000;
/** For a host to accept a key that it has only just been given. */
const newKeyMs = 60_000;

const noRollout: Rollout = { trial: undefined, former: undefined, held: [], dropped: undefined };

export class Edit {
  readonly statuses = new Map<string, HostStatus>();
  /** Slices whose results could not be saved. */
  private readonly unsaved = new Set<string>();
  /** Those of them that are not deleted, whatever the config says. */
  private readonly kept = new Set<string>();
  private records: Runs = {};
  /** Until the plan that has them is stored. */
  private reruns?: PlanInput["reruns"];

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
    const { run, desired, state, store, clock, resources } = program;
    const [ledger, cloud, saved, lease] = await Promise.all([
      state.ledger ? program.ledger : withEarlierRuns(store, program.ledger),
      survey(program.slices, desired.config, program.ledger),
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
    await edit.readRecords();
    return edit;
  }

  /** Throws if the edit is refused. Otherwise it says what the edit will come to, and changes nothing. */
  async propose(): Promise<Plan> {
    const { desired, resources, hosts, run } = this.program;
    const unedited = this.plan(this.ledger.desired);
    const plan = this.withReruns(this.wanted(), unedited);
    const reasons = await resources.objections(plan);
    if (reasons.length > 0) throw refusal([...reasons, ...plan.refusals]);
    if (plan.refusals.length > 0) throw refusal(plan.refusals);
    if (run.kind === "resume") return plan;
    const unmeant = unmeantDeletes(
      plan,
      this.program.wishes?.doubts ?? [],
      (other) => this.plan(other, noRollout),
      this.ended(),
    );
    if (unmeant.length > 0) throw refusal(unmeant);
    const warnings = [...plan.warnings, ...(await movedTags(hosts, this.seen(desired)))];
    await resources.describe({ ...plan, warnings }, this.cloud, describeRuns(plan.ledger, unedited.ledger));
    return plan;
  }

  private withReruns(plan: Plan, unedited: Plan): Plan {
    const { wishes } = this.program;
    if (!wishes) return plan;
    const replicas = [...wishes.rerun, ...changedAfterFinish(plan.ledger, unedited.ledger, wishes.rerunIfChanged)];
    if (replicas.length === 0) return plan;
    this.reruns = { replicas, by: wishes.by };
    return this.wanted();
  }

  async save(proposed: Plan): Promise<Plan> {
    const proposedOn = this.ledger.stamp;
    const saved = await this.change(() => {
      const plan = this.ledger.stamp === proposedOn ? proposed : this.wanted();
      if (plan.refusals.length > 0) throw refusal(plan.refusals);
      const rollout = beginRollout(plan, this.ledger, this.statuses);
      return rollout.trial || rollout.held.length > 0 ? this.plan(this.program.desired, rollout) : plan;
    });
    this.reruns = undefined;
    return saved;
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

  /** Patterns that an edit adds to `outputs` also count for the runs that have ended, while their hosts are there. */
  async saveAddedOutputs(): Promise<void> {
    const { hosts, resources, ledger: before } = this.program;
    const { nodes } = this.seen(this.ledger.desired);
    for (const { id, pools, outputs } of rolesOf(this.ledger.desired.config)) {
      const was = rolesOf(before.desired.config).find((role) => role.id === id);
      if (!was || `${was.outputs}` === `${outputs}`) continue;
      const own = [...nodes].filter(([slice]) => [...was.pools, ...pools].includes(poolNameOf(slice)));
      const targets = own
        .flatMap(([slice, node]) => targetsOn(node, slice))
        .filter((at) => reportOf(at, this.statuses));
      const warn = (error: unknown): Promise<void> =>
        resources.warn(withoutSecrets(`Not all outputs of ${id} are saved: ${messageOf(error)}`, this.ledger.desired));
      await pLimit(64).map(targets, (target) => hosts.setOutputs(target, id, outputs).catch(warn));
      await this.ask(targets);
      const ended = unsavedOn(targets, this.statuses).filter(
        ({ replica }) => roleIdOf(replica) === id && !(replica in this.ledger.placements),
      );
      await Promise.all(ended.map(({ target, replica }) => hosts.save(target, replica, true).catch(warn)));
    }
  }

  /** Saves the results on slices that the plan deletes. Unsaved outputs keep a slice, and so do the logs of one that is merely idle. */
  async drain(plan: Plan): Promise<Plan> {
    const going = plan.slices.filter((slice) => isRemoved(slice) && slice.node?.phase === "up");
    const targets = going.flatMap(({ name, node }) => (node ? targetsOn(node, name) : []));
    if (targets.length === 0) return plan;
    // A job may finish just as it is ended.
    const { unsafe, statuses } = await drain(this.program, plan.ledger, targets);
    for (const [host, status] of statuses) this.statuses.set(host, status);
    for (const [slice, { keeps }] of unsafe) if (keeps) this.kept.add(slice);
    if (!this.program.wishes?.discardsResults) for (const slice of unsafe.keys()) this.unsaved.add(slice);
    // Any slice that has fallen idle meanwhile has not been drained.
    for (const slice of plan.slices) if (!going.includes(slice)) this.unsaved.add(slice.name);
    const spared = await this.change(() => this.plan(this.ledger.desired));
    for (const [slice, { why, keeps }] of [...unsafe].slice(0, 20)) {
      const isKept = keeps || spared.ledger.slices[slice]?.unsaved;
      const next = isKept ? `it is kept until they are, and bills; ${howToLetGo}` : "it goes all the same";
      await this.program.resources.warn(`The results on ${slice} are not saved (${why}); ${next}.`);
    }
    return spared;
  }

  private async ask(targets: readonly Target[]): Promise<void> {
    for (const [host, status] of await this.program.hosts.ask(targets, marginMs)) {
      const earlier = this.statuses.get(host);
      this.statuses.set(host, earlier && "since" in earlier && earlier.kind === status.kind ? earlier : status);
    }
  }

  private async readRecords(): Promise<void> {
    const { program, ledger, cloud, statuses } = this;
    this.records = await readRecords(program, ledger, cloud, withoutReport(targetsOf(ledger, cloud), statuses));
  }

  private async change(makePlan: () => Plan): Promise<Plan> {
    let plan: Plan | undefined;
    const ledger = await updatePlan(this.program, this.ledger, async (latest) => {
      // A view of the cloud from before another's write may lack a node that has been given work since.
      if (latest !== this.ledger) {
        this.cloud = await survey(this.program.slices, this.program.desired.config, latest);
        this.ledger = latest;
        await this.readRecords();
      }
      plan = makePlan();
      return plan.ledger;
    });
    this.ledger = ledger;
    return { ...(plan ?? makePlan()), ledger };
  }

  /** The edit with nothing held back. */
  private wanted(): Plan {
    const { desired, run } = this.program;
    return run.kind === "resume" ? this.plan(this.ledger.desired) : this.plan(desired, noRollout);
  }

  private plan(desired: Desired, rollout?: Rollout): Plan {
    const { ledger, cloud, statuses, history, shortages, records, reruns } = this;
    const { state: applied, clock } = this.program;
    const seen = this.seen(desired);
    const inUse = slicesInUse(ledger);
    // Hosts that do not answer cannot be asked for their results, and may have some.
    const unheard = [...seen.nodes].flatMap(([slice, node]) => {
      const mayHaveSome = inUse.has(slice) || history.slices.byName[slice]?.unsaved || ledger.slices[slice]?.unsaved;
      return mayHaveSome && targetsOn(node, slice).some((target) => !reportOf(target, statuses)) ? slice : [];
    });
    const { discardsResults } = this.program.wishes ?? {};
    const unmatched = unmatchedIn(statuses).flatMap(({ slices }) => slices);
    const unsaved = [...(discardsResults ? [] : [...unheard, ...unmatched]), ...this.unsaved];
    const learnt = {
      ...withHistory(learn(seen).facts, history.jobs, ledger),
      unsaved,
      kept: [...this.kept],
      ended: this.ended(),
    };
    const found = { cloud, applied, statuses, shortages, learnt, records, now: clock.now() };
    return planFleet({ ...found, desired, ledger, rollout, reruns, discardsResults, isUnderWay: this.isWatched });
  }

  /** The replicas that have finished, been given up on, or crashed with no watchdog to start them again. */
  private ended(): Set<string> {
    const { ledger, history, isWatched } = this;
    const { gangs } = this.look();
    const hasEnded = (replica: string): boolean => {
      const state = gangs.get(replica)?.state;
      const isDown = state === "crashed" || state === "interrupted";
      return (
        state === "finished" ||
        (isDown && history.jobs[replica]?.outage?.step === "give-up") ||
        (state === "crashed" && !isWatched)
      );
    };
    return withIdleHelpers(
      new Set([...Object.keys(ledger.finished), ...[...gangs.keys()].filter(hasEnded)]),
      enabledRoles(ledger),
    );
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
