// One run of the Pulumi program: read the cloud, plan, save the plan, and carry it out.

import type { Cloud, TpuNode } from "../fleet/cloud.ts";
import { ApiError, refusal, UserError } from "../fleet/errors.ts";
import type { Target } from "../fleet/host-status.ts";
import { reportOf, targetsOn } from "../fleet/host-status.ts";
import { locate } from "../fleet/layout.ts";
import type { Desired, Ledger } from "../fleet/ledger.ts";
import { isRemoved } from "../fleet/plan/costs.ts";
import { planFleet } from "../fleet/plan/plan.ts";
import { summarize } from "../fleet/plan/summary.ts";
import type { Plan, PlanInput, SlicePlan } from "../fleet/plan/types.ts";
import { noRepairFacts, revisionOf, sameIntent } from "../fleet/repair.ts";
import { withoutSecrets } from "../fleet/secrets.ts";
import { withRefusals } from "../fleet/shortage.ts";
import { askHosts, type Learnt } from "./ask-hosts.ts";
import { bringHome } from "./bring-home.ts";
import { Builds, movedTags } from "./builds.ts";
import { type HostCommand, Launch } from "./launch.ts";
import type { FleetState, Ports } from "./ports.ts";
import { vetReleases } from "./release.ts";
import { beginRemoval } from "./removal.ts";
import { within } from "./retry.ts";
import { largeFleet, type ProgramResult, type Run } from "./run.ts";
import { recentRefusals, survey } from "./survey.ts";
import { type FailedTrial, tryEdits } from "./trial.ts";

/** What the program asks of Pulumi. components/ gives it, and the simulation has a model of it. */
export interface Resources {
  readonly isPreview: boolean;
  /** Ways in which the engine, rather than the config, would cost the fleet under this plan. */
  objections(plan: Plan): Promise<string[]>;
  /** Tells a person what their run will do. */
  describe(plan: Plan, cloud: Cloud): Promise<void>;
  showProgress(text: string): Promise<void>;
  warn(text: string): Promise<void>;
  /** Gives a node of ours the SSH key, if it lacks that. */
  addSshKey(node: TpuNode): Promise<void>;
  /** Stores the jobs' code, and declares what lets a destroy find the nodes. */
  prepare(plan: Plan): Promise<void>;
  saveLedger(ledger: Ledger): Promise<void>;
  /** Resolves when Pulumi is done with it: to its node, if that is up. Without `mayChange`, it is only declared. */
  slice(slice: SlicePlan, mayChange: boolean): Promise<TpuNode | undefined>;
  /** `declare` resolves to whether the host has carried it out. It `isDone` if the state has a receipt for just this. */
  command(target: Target, step: string, command: HostCommand): { isDone: boolean; declare(): Promise<boolean> };
}

export interface Program extends Pick<Ports, "clock" | "slices" | "hosts" | "store"> {
  readonly run: Run;
  readonly resources: Resources;
  readonly state: FleetState;
  /** The state's, or a new one. */
  readonly ledger: Ledger;
  /** In a repair, the ledger's own. */
  readonly desired: Desired;
}

export interface AppliedPlan {
  readonly plan: Plan;
  /** By slice, its node if that is up. */
  readonly nodes: ReadonlyMap<string, TpuNode | undefined>;
}

export type Ran = ProgramResult & { readonly applied?: AppliedPlan };

const headStartMs = 10_000;

/** Throws if the plan is refused, or if Pulumi must not go on to delete what was not declared. */
export async function runProgram(program: Program): Promise<Ran> {
  const { run, resources, state, ledger, desired, hosts } = program;
  if (run.kind === "repair" && revisionOf(ledger) !== run.repair.revision) return { outcome: "outdated", failures: [] };
  // The hosts have yet to be given a key that has just been changed.
  hosts.signIn({ ...desired, privateKey: ledger.desired.privateKey }, state);
  const { plan: wanted, input, learnt } = await makePlan(program);
  if (run.kind === "resume" && !sameIntent(wanted.ledger, ledger)) return { outcome: "outdated", failures: [] };

  await resources.prepare(wanted);
  const builds = new Builds(hosts, wanted.ledger);
  const {
    failure,
    unfinished = [],
    trials,
  } = learnt && !resources.isPreview ? await tryEdits(program, wanted, learnt, builds) : {};
  const atWork = unfinished.map((slice) => ({ kind: "at-work", slice, message: `${slice} is still at work` }) as const);
  if (failure) {
    await resources.saveLedger(ledgerAfter(failure, program, input.cloud));
    if (run.kind === "plain") throw new UserError(failure.message);
    return { outcome: "edit-failed", failures: [{ kind: "edit", message: failure.message }, ...atWork] };
  }
  if (atWork.length > 0) return { outcome: "on-trial", failures: atWork, trials };
  const plan = learnt && !resources.isPreview ? await sparingUnsaved(program, wanted, input, learnt) : wanted;
  hosts.signIn(desired, state);
  // Before anything else is done, so that the run may die at any later point.
  await resources.saveLedger(plan.ledger);
  if (run.kind === "up" && run.stopsIf !== "never") {
    const isNew = !state.ledger || !sameIntent(plan.ledger, state.ledger);
    if (run.stopsIf === "new" ? isNew : summarize(plan).hosts > largeFleet)
      return { outcome: "plan-saved", failures: [] };
  }
  return carryOut(program, plan, builds);
}

/** The config stays as it was. But the trial may have used up an attempt, or cleared away the record of a finish. */
function ledgerAfter({ attempts, finished }: FailedTrial, { ledger, state, clock }: Program, cloud: Cloud): Ledger {
  const past = { ...ledger.past };
  for (const [replica, attempt] of Object.entries(attempts)) past[replica] = { ...past[replica], attempt };
  const kept = { desired: ledger.desired, ledger: { ...ledger, past }, repair: { ...noRepairFacts, finished } };
  return planFleet({ ...kept, cloud, applied: state, shortages: {}, now: clock.now() }).ledger;
}

async function makePlan(program: Program): Promise<{ plan: Plan; input: PlanInput; learnt?: Learnt }> {
  const { run, resources, state, ledger, desired, slices, clock } = program;
  const cloud = await survey(slices, desired.config, ledger);
  const repair = run.kind === "repair" ? run.repair : undefined;
  const refusals = repair ? [] : await recentRefusals(program, desired.config, ledger, cloud);
  const shortages = withRefusals(run.kind === "plain" ? {} : run.shortages, refusals);
  // The watchdog has asked the hosts for a repair, and the run before for one that resumes.
  const learnt = run.kind === "plain" || run.kind === "up" ? await askHosts(program, cloud) : undefined;
  const input = { desired, cloud, ledger, applied: state, shortages, now: clock.now(), repair, learnt: learnt?.facts };
  const plan = planFleet(input);

  const reasons = [...(await resources.objections(plan)), ...(repair ? [] : plan.refusals)];
  if (reasons.length > 0) throw refusal(reasons);
  if (learnt) {
    const warnings = [...plan.warnings, ...(await movedTags(program.hosts, plan.ledger, learnt))];
    await resources.describe({ ...plan, warnings }, cloud);
  }
  return { plan, input, learnt };
}

/** Saves the results on slices that the plan deletes. Where that fails, one that is merely idle is kept. */
async function sparingUnsaved(program: Program, plan: Plan, input: PlanInput, learnt: Learnt): Promise<Plan> {
  const targets = plan.slices.filter(isRemoved).flatMap(({ name }) => {
    const node = learnt.nodes.get(name);
    return node ? targetsOn(node, name) : [];
  });
  const failures = await bringHome(program, targets, learnt.statuses);
  const heard = targets.filter((target) => reportOf(target, learnt.statuses)).map(({ host }) => locate(host).slice);
  const unsaved = [...(learnt.facts.unsaved ?? []), ...heard.filter((slice) => failures.has(slice))];
  const spared = failures.size > 0 ? planFleet({ ...input, learnt: { ...learnt.facts, unsaved } }) : plan;
  for (const [slice, why] of [...failures].slice(0, 20)) {
    const next = spared.ledger.slices[slice]?.unsaved ? "it is kept until they are, and bills" : "it goes all the same";
    await program.resources.warn(
      withoutSecrets(`The results on ${slice} are not saved (${why}); ${next}.`, input.desired),
    );
  }
  return spared;
}

async function carryOut(program: Program, plan: Plan, builds: Builds): Promise<Ran> {
  const { run, resources, slices, clock, state } = program;
  const scope = run.kind === "repair" ? new Set(run.repair.scope) : undefined;
  const inScope = (slice: string): boolean => scope?.has(slice) ?? true;
  const refused: string[] = [];
  const nodes = new Map<string, Promise<TpuNode | undefined>>();
  const declare = async (slice: SlicePlan): Promise<void> => {
    const mayChange = !resources.isPreview && inScope(slice.name);
    const note = (error: unknown): undefined => {
      if (!(error instanceof ApiError)) throw error;
      refused.push(`${slice.name}: ${error.message}`);
    };
    if (slice.action !== "release") nodes.set(slice.name, resources.slice(slice, mayChange).catch(note));
    else if (slice.clear && mayChange) await beginRemoval(slices, slice);
  };

  for (const slice of plan.slices) if (inScope(slice.name)) await declare(slice);
  const launching = new Launch(program, plan, new Map(nodes), builds).run();
  // Every TPU is declared in every run: a repair is narrowed by --target, never by leaving one out.
  // But declaring a thousand takes long, so the slices under repair get a head start.
  await within(clock, headStartMs, launching);
  for (const slice of plan.slices) if (!inScope(slice.name)) await declare(slice);

  const settling = [...nodes].map(async ([name, node]) => [name, await node] as const);
  const [failures, ...settled] = await Promise.all([launching, ...settling]);
  // A slice that the API refused may not have declared its TPU, which only a failed run leaves alone.
  if (refused.length > 0 || (failures.length > 0 && run.kind === "plain")) {
    const lines = [...refused, ...failures.map(({ message }) => message)].slice(0, 20);
    throw new UserError([...lines, "The rest was applied, but nothing was released. Run up again."].join("\n"));
  }
  if (!resources.isPreview) await vetReleases(plan, state, slices, inScope);
  return { outcome: "applied", failures, applied: { plan, nodes: new Map(settled) } };
}
