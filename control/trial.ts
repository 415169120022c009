// A bad edit must not become the new truth. So a changed `setup`, image or `workdir` is staged on one replica before
// the ledger is saved. If that fails, the ledger keeps the version that worked, and the replica gets it back.

import { groupBy } from "../fleet/collections.ts";
import { messageOf } from "../fleet/errors.ts";
import { gangsOf, slicesOf } from "../fleet/gangs.ts";
import { jobsOn, reportOf, type Target, targetsOn } from "../fleet/host-status.ts";
import type { JobSpec } from "../fleet/job.ts";
import { locate } from "../fleet/layout.ts";
import { learn } from "../fleet/learn.ts";
import type { Desired } from "../fleet/ledger.ts";
import { chooseTrials, type Trial } from "../fleet/plan/trials.ts";
import type { Plan } from "../fleet/plan/types.ts";
import type { Facts } from "../fleet/repair.ts";
import type { Role } from "../fleet/roles.ts";
import { withoutSecrets } from "../fleet/secrets.ts";
import { loginsFor, specsOf } from "../fleet/specs.ts";
import { foldNames } from "../fleet/text.ts";
import type { Learnt } from "./ask-hosts.ts";
import type { Builds } from "./builds.ts";
import type { Hosts } from "./ports.ts";
import type { Program } from "./program.ts";
import { onEveryHost, restartInPlace } from "./restart.ts";
import { type TrialsSoFar, taskPatienceMs } from "./run.ts";

type Part = { readonly role: Role; readonly target: Target; readonly job?: JobSpec };

export interface FailedTrial {
  readonly message: string;
  /** By replica, the attempt that it was put back as. */
  readonly attempts: Readonly<Record<string, number>>;
  /** With those that came while it was tried. */
  readonly finished: Facts["finished"];
}

export interface TrialResult {
  /** The slices that are still trying it; or after a failure, those whose old job a later run has to start. */
  readonly unfinished: readonly string[];
  readonly failure?: FailedTrial;
  readonly trials?: TrialsSoFar;
}

interface Staging {
  readonly hosts: Hosts;
  readonly trials: readonly Trial[];
  readonly learnt: Learnt;
  readonly waitMs?: number;
}

export async function tryEdits(program: Program, plan: Plan, learnt: Learnt, builds: Builds): Promise<TrialResult> {
  const soFar = (program.run.kind === "up" && program.run.trials) || { passed: [], slices: [] };
  // The edit may be why they do not answer, so it must not go on to another replica.
  const unheard = soFar.slices.filter((slice) => {
    const node = learnt.nodes.get(slice);
    return node && targetsOn(node, slice).some((target) => !reportOf(target, learnt.statuses));
  });
  if (unheard.length > 0) return { unfinished: unheard, trials: soFar };
  const all = chooseTrials(plan, learnt.ledger, learnt.statuses, soFar.slices);
  const trials = all.filter(({ gang }) => !soFar.passed.includes(gang.role.id));
  if (trials.length === 0) return { unfinished: [] };
  const replicas = foldNames(trials.map(({ gang }) => gang.replica));
  await program.resources.showProgress(`Trying the edit on ${replicas} first.`);
  const parts = trials.flatMap(({ gang, targets, jobs }) =>
    targets.map((target, rank) => ({ role: gang.role, target, job: jobs[rank] })),
  );
  const staging = { hosts: program.hosts, trials, learnt, waitMs: taskPatienceMs(program.run) };
  const { error, atWork } = await stage(staging, parts, plan.ledger.desired, builds);
  const done = trials.filter(({ gang }) => !slicesOf(gang).some((slice) => atWork.includes(slice)));
  const passed = [...soFar.passed, ...done.map(({ gang }) => gang.role.id)];
  const slices = [...new Set([...soFar.slices, ...trials.flatMap(({ gang }) => slicesOf(gang))])];
  if (!error) return { unfinished: atWork, trials: { passed, slices } };

  const { notBack, unfinished, ...after } = await putBack({ ...staging, trials: all });
  const lines = [
    error,
    `The edit failed on ${replicas}, so it went no further, and the fleet keeps its last config.`,
    "If a machine is at fault and not the edit, run tpu-fleet replace on it.",
    ...notBack.map((why) => `The old job was not put back, which the watchdog or the next up does: ${why}`),
  ];
  const message = withoutSecrets(withoutSecrets(lines.join("\n"), plan.ledger.desired), learnt.ledger.desired);
  return { unfinished, failure: { ...after, message } };
}

/** One `init` for each host, which leaves every replica that is not on trial as it is. Without `builds`, it puts back. */
async function stage(
  { hosts, trials, learnt, waitMs }: Staging,
  parts: readonly Part[],
  desired: Desired,
  builds?: Builds,
): Promise<{ error?: string; atWork: string[] }> {
  const byHost = groupBy(parts, ({ target }) => target.host);
  const atWork = new Set<string>();
  const init = async (target: Target): Promise<void> => {
    const here = byHost.get(target.host) ?? [];
    const tried = trials.flatMap(({ gang }) => (gang.hosts.includes(target.host) ? gang.replica : []));
    await hosts.installRunner(target);
    const pinned = here.flatMap(({ role, job }) => (job ? (builds?.pin(role, target, job) ?? { job }) : []));
    const setup = {
      host: target.host,
      node: target.node.id,
      logins: loginsFor(
        here.map(({ role }) => role),
        desired,
      ),
      jobs: (await Promise.all(pinned)).map(({ job }) => job),
      keep: jobsOn(target, learnt.statuses).flatMap(({ replica }) => (tried.includes(replica) ? [] : replica)),
      puttingBack: !builds,
    };
    if (!(await hosts.init(target, setup, { waitMs, isTrial: Boolean(builds) }))) atWork.add(locate(target.host).slice);
  };
  const targets = [...byHost.values()].flatMap(([first]) => first?.target ?? []);
  const error = await onEveryHost(targets, init).then(() => undefined, messageOf);
  return { error, atWork: [...atWork] };
}

async function putBack(
  staging: Staging,
): Promise<Omit<FailedTrial, "message"> & { notBack: string[]; unfinished: string[] }> {
  const { hosts, trials, learnt } = staging;
  const { ledger, nodes } = learnt;
  const gangs = gangsOf(ledger);
  const olds = trials.map(({ gang, targets }) => {
    const view = learnt.gangs.get(gang.replica);
    const wasHere = view && `${view.gang.hosts}` === `${gang.hosts}` && !(gang.replica in learnt.facts.finished);
    return {
      gang,
      targets,
      view,
      jobs: wasHere ? specsOf(view.gang, gangs, ledger, (slice) => nodes.get(slice)) : undefined,
    };
  });
  const parts = olds.flatMap(({ gang, targets, view, jobs }) =>
    targets.map((target, rank) => ({ role: (view?.gang ?? gang).role, target, job: jobs?.[rank] })),
  );
  const { error, atWork } = await stage(staging, parts, ledger.desired);
  if (error) return { attempts: {}, finished: learnt.facts.finished, notBack: [error], unfinished: [] };
  // One that was not seen started may be waiting for its old hosts to confirm a stop, which a repair sees to.
  const forLater = olds.filter(
    ({ gang, view, jobs }) => jobs && (!view?.attempt || slicesOf(gang).some((slice) => atWork.includes(slice))),
  );

  const statuses = await hosts.ask(
    parts.map(({ target }) => target),
    10_000,
  );
  const now = learn({ ledger, desired: ledger.desired, nodes, statuses }).facts;
  const finished = { ...learnt.facts.finished, ...now.finished };
  const forNow = olds.filter((old) => !forLater.includes(old));
  const restarts = forNow.flatMap(({ gang: { replica }, targets, view, jobs: [job] = [] }) => {
    const attempts = targets.map(
      (target) => jobsOn(target, statuses).find((each) => each.replica === replica)?.attempt,
    );
    // If only a download failed, the old job still runs.
    if (!job || !view || replica in finished || !attempts.includes(0)) return [];
    const attempt = Math.max(view.attempt, ...attempts.map((each) => each ?? 0));
    return { replica, needs: view.gang.needs, last: { replica, targets, hash: job.hash, attempt } };
  });
  const notBack = (await Promise.all(restartInPlace(hosts, restarts).values())).flatMap((why) => why ?? []);
  return {
    notBack,
    finished,
    unfinished: forLater.flatMap(({ gang }) => slicesOf(gang)),
    attempts: Object.fromEntries(restarts.map(({ replica, last }) => [replica, last.attempt + 1])),
  };
}
