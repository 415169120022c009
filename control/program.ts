// One run of the Pulumi program: read the cloud, plan, store the plan, and carry it out.

import type { Cloud, TpuNode } from "../fleet/cloud.ts";
import { ApiError, refusal, UserError } from "../fleet/errors.ts";
import { noFacts } from "../fleet/facts.ts";
import { assessGangs } from "../fleet/gang-state.ts";
import { gangsOf, slicesInUse } from "../fleet/gangs.ts";
import type { Target } from "../fleet/host-status.ts";
import type { Desired, Ledger } from "../fleet/ledger.ts";
import { chooseActions } from "../fleet/plan/actions.ts";
import { findSlices, upNodes } from "../fleet/plan/findings.ts";
import type { Plan, SlicePlan } from "../fleet/plan/types.ts";
import type { Wishes } from "../fleet/wishes.ts";
import { Edit } from "./edit.ts";
import { type HostCommand, Launch } from "./launch.ts";
import type { FleetState, Ports } from "./ports.ts";
import type { ReconcileOptions } from "./reconcile.ts";
import { vetReleases } from "./release.ts";
import { beginRemoval } from "./removal.ts";
import { within } from "./retry.ts";
import { type HostFailure, patienceOf, type Run } from "./run.ts";
import { survey } from "./survey.ts";

/** What the program asks of Pulumi. components/ gives it, and the simulation has a model of it. */
export interface Resources {
  readonly isPreview: boolean;
  /** Ways in which the engine, rather than the config, would cost the fleet under this plan. */
  objections(plan: Plan): Promise<string[]>;
  /** Tells a person what their run will do. */
  describe(plan: Plan, cloud: Cloud, runs: readonly string[]): Promise<void>;
  showProgress(text: string): Promise<void>;
  warn(text: string): Promise<void>;
  /** Gives a node of ours the SSH key, if it lacks that. */
  addSshKey(node: TpuNode): Promise<void>;
  /** Stores the jobs' code, and declares what lets a destroy find the nodes. */
  prepare(plan: Plan): Promise<void>;
  /** Gives the state its copy of the plan, and the plan's key. A run does that once, and later calls do nothing. */
  keepCopy(ledger: Ledger): Promise<void>;
  /** Resolves when Pulumi is done with it: to its node, if that is up. Without `mayChange`, it is only declared. */
  slice(slice: SlicePlan, ledger: Ledger, mayChange: boolean): Promise<TpuNode | undefined>;
  /** Runs it, and resolves to whether it has succeeded. */
  command(target: Target, step: string, command: HostCommand): Promise<boolean>;
  /** Declares a Command just as the state has it, so that it neither runs nor is dropped. */
  holdCommand(host: string, name: string): void;
}

export interface Program extends Pick<Ports, "clock" | "slices" | "hosts" | "store"> {
  readonly run: Run;
  readonly resources: Resources;
  readonly state: FleetState;
  /** The plan as the run found it, or a new one. */
  readonly ledger: Ledger;
  /** In a repair, the plan's own. */
  readonly desired: Desired;
  readonly wishes?: Wishes;
}

export interface AppliedPlan {
  readonly plan: Plan;
  /** By slice, its node if that is up. */
  readonly nodes: ReadonlyMap<string, TpuNode | undefined>;
}

export interface Ran extends AppliedPlan {
  readonly failures: HostFailure[];
  readonly isSettled?: boolean;
}

const headStartMs = 10_000;

/** Throws if the plan is refused, or if Pulumi must not go on to delete what was not declared. */
export async function runProgram(program: Program): Promise<Ran> {
  const { run, resources, state, ledger, desired, hosts } = program;
  // The hosts have yet to be given a key that has just been changed.
  hosts.signIn({ ...desired, privateKey: ledger.desired.privateKey }, state);
  if (run.kind === "repair") return repair(program);

  const edit = await Edit.begin(program);
  let plan = await edit.propose();
  await resources.prepare(plan);
  if (!resources.isPreview) {
    // From here on, an earlier release refuses the stack.
    if (state.needsMigrating) await resources.keepCopy(ledger);
    plan = await edit.rollOut(await edit.save(plan));
    await edit.saveAddedOutputs();
    plan = await edit.drain(plan);
  }
  hosts.signIn(plan.ledger.desired, state);
  await resources.keepCopy(plan.ledger);
  if (run.kind === "up" && run.founds) return { plan, nodes: new Map(), failures: [] };

  // A watchdog has rules of its own for these, since it first saves evidence and backs off.
  const views = edit.isWatched
    ? []
    : assessGangs(plan.ledger, upNodes(plan.slices, ledger.owner), edit.statuses).values();
  const outOfStep = [...views].filter(({ state, uneven }) => state === "unset" || uneven);
  const restarts = new Map(outOfStep.map(({ gang, attempt }) => [gang.replica, attempt]));
  return carryOut(program, plan, { statuses: edit.statuses, restarts }, edit.isWatched);
}

/** It creates what the stored plan has made room for, in the zone named there, and deletes no TPU. */
async function repair(program: Program): Promise<Ran> {
  const { resources, state, ledger, desired, slices, clock } = program;
  const cloud = await survey(slices, desired.config, ledger);
  const input = { desired, cloud, ledger, applied: state, shortages: {}, now: clock.now(), repair: noFacts };
  const chosen = chooseActions(findSlices(input), slicesInUse(ledger), { ...input, isUnderWay: true }).slices;
  const isAgreed = ({ name, action, zone }: SlicePlan): boolean =>
    action === "create" || action === "request" ? ledger.slices[name]?.zone === zone : action !== "release";
  const agreed = chosen.map((slice) => (isAgreed(slice) ? slice : { ...slice, action: "wait" as const, clear: false }));
  const plan = { slices: agreed, ledger, refusals: [], warnings: [] };
  const objections = await resources.objections(plan);
  if (objections.length > 0) throw refusal(objections);
  await resources.prepare(plan);
  await resources.keepCopy(ledger);
  return carryOut(program, plan, { statuses: new Map() }, true);
}

async function carryOut(
  program: Program,
  plan: Plan,
  heard: Pick<ReconcileOptions, "statuses" | "restarts">,
  isWatched: boolean,
): Promise<Ran> {
  const { run, resources, slices, clock, state } = program;
  const scope = run.kind === "repair" ? new Set(run.scope) : undefined;
  const inScope = (slice: string): boolean => scope?.has(slice) ?? true;
  const refused: string[] = [];
  const nodes = new Map<string, Promise<TpuNode | undefined>>();
  const declare = async (slice: SlicePlan): Promise<void> => {
    const mayChange = !resources.isPreview && inScope(slice.name);
    const note = (error: unknown): undefined => {
      if (!(error instanceof ApiError)) throw error;
      refused.push(`${slice.name}: ${error.message}`);
    };
    if (slice.action !== "release") nodes.set(slice.name, resources.slice(slice, plan.ledger, mayChange).catch(note));
    else if (slice.clear && mayChange) await beginRemoval(slices, slice);
  };

  for (const slice of plan.slices) if (inScope(slice.name)) await declare(slice);
  const options = { ...heard, ledger: plan.ledger, findings: plan.slices, waitMs: patienceOf[run.kind].hostMs };
  const launch = new Launch(program, { ...options, declared: new Map(nodes) });
  const launching = launch.run();
  // Every TPU is declared in every run: a repair is narrowed by --target, never by leaving one out.
  // But declaring a thousand takes long, so the slices under repair get a head start.
  await within(clock, headStartMs, launching);
  for (const slice of plan.slices) if (!inScope(slice.name)) await declare(slice);

  const settling = [...nodes].map(async ([name, node]) => [name, await node] as const);
  const [, ...settled] = await Promise.all([launching, ...settling]);
  if (!isWatched && !resources.isPreview) await launch.noteRestarts();
  const { failures } = launch;
  const problems = [...new Set([...refused, ...failures.map(({ message }) => message)])].slice(0, 20);
  if (run.kind === "plain" && !resources.isPreview) {
    const { dropped, trial, held } = plan.ledger;
    if (dropped) throw new UserError([dropped.why, ...problems].join("\n"));
    if (trial || held.length > 0) problems.push("The edit has not reached every replica. See tpu-fleet status.");
  }
  // A slice that the API refused may not have declared its TPU, which only a failed run leaves alone.
  if (refused.length > 0 || (problems.length > 0 && run.kind === "plain"))
    throw new UserError([...problems, "The rest was applied, but nothing was released. Run up again."].join("\n"));
  if (!resources.isPreview) await vetReleases(plan, state, slices, inScope);
  const applied = { plan, nodes: new Map(settled) };
  return {
    ...applied,
    failures,
    isSettled: run.kind !== "repair" && !resources.isPreview && (await isSettled(applied, launch)),
  };
}

/** A host that did not answer, and had nothing new to be told, is left to the watchdog. */
async function isSettled({ plan: { ledger, slices }, nodes }: AppliedPlan, launch: Launch): Promise<boolean> {
  if (ledger.trial || ledger.dropped || ledger.held.length > 0) return false;
  if (slices.some(({ name, action, clear }) => (action === "release" ? clear : !nodes.get(name)))) return false;
  for (const { replica, role } of gangsOf(ledger).values()) {
    const [why, view] = [await launch.settle(replica), launch.viewOf(replica)];
    const isUnready = view?.unready || (role.ready && view?.state !== "running");
    if (view?.state !== "unknown" && (why || isUnready)) return false;
  }
  return true;
}
