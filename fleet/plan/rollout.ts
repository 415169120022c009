// A bad edit must not reach every replica. So it goes to one canary of each role first, while the others are held as
// they are, and it is undone if that fails. A role with a `ready` command then gets it one replica at a time.

import { digest, groupBy, sortBy } from "../collections.ts";
import type { GangView, Views } from "../gang-state.ts";
import { enabledRoles, type Gang, gangsOf, targetsOfGang } from "../gangs.ts";
import { hostStatus, isPrepared, jobsOn, reportOf, type Statuses, type Target } from "../host-status.ts";
import { usualReadyMs } from "../job.ts";
import { type Desired, desiredDigest, type Ledger } from "../ledger.ts";
import { once } from "../memo.ts";
import { givenBy } from "../mounts.ts";
import { type Role, roleIdOf, rolesOf } from "../roles.ts";
import { withoutSecrets } from "../secrets.ts";
import { restartingSettings } from "../specs.ts";
import { foldNames, span } from "../text.ts";
import { lastSerial } from "./runs.ts";
import type { Plan, Rollout } from "./types.ts";

/** A Ray role is one cluster, and a sweep's points do not stand in for each other. */
const rolls = ({ ready, points, framework }: Role): boolean => Boolean(ready) && !points && framework !== "ray";

/** What a host has to fetch or run before the job can start. */
const setUpInputs = ({ id, setup, image, mounts }: Role, { snapshots }: Desired): unknown[] => [
  setup,
  image,
  snapshots[id],
  mounts,
];

const allThatRestarts = (role: Role, desired: Desired): unknown[] => [
  restartingSettings(role, desired),
  role.pools.map((name) => desired.config.quota[name]).map((pool) => pool && givenBy(pool)),
];

/** `plan` is what the edit would come to with nothing held back. */
export function beginRollout({ ledger, slices }: Plan, before: Ledger, statuses: Statuses): Rollout {
  const { desired } = ledger;
  const none = { trial: undefined, former: undefined, dropped: undefined };
  if (desiredDigest(desired) === desiredDigest(before.desired))
    return { ...none, trial: before.trial, former: before.former, held: before.held };
  const former = before.former ?? before.desired;
  const differs = (role: Role, from: Desired, settings: (role: Role, desired: Desired) => unknown[]): boolean => {
    const was = rolesOf(from.config).find(({ id, enabled }) => enabled && id === role.id);
    return Boolean(was && digest(settings(role, desired)) !== digest(settings(was, from)));
  };
  const isRestarted = once((role: Role) => differs(role, before.desired, allThatRestarts));
  const nodes = new Map(slices.map(({ name, condition, node }) => [name, condition === "ready" ? node : undefined]));
  const targetsOf = (gang: Gang): Target[] => targetsOfGang(gang, (slice) => nodes.get(slice)) ?? [];
  const runningOn = (gang: Gang): string[] =>
    targetsOf(gang).flatMap((target) =>
      jobsOn(target, statuses).flatMap((job) => (job.state === "running" ? job.replica : [])),
    );
  const answers = (gang: Gang): boolean => targetsOf(gang).every((target) => reportOf(target, statuses));
  const stays = ({ replica, hosts }: Gang): boolean => `${before.placements[replica]?.hosts}` === `${hosts}`;

  const gangs = [...gangsOf(ledger).values()].filter((gang) => targetsOf(gang).length > 0);
  const running = gangs
    .filter((gang) => stays(gang) && (runningOn(gang).includes(gang.replica) || !answers(gang)))
    .filter(({ role, replica }) => isRestarted(role) || before.held.includes(replica));
  const helpers = new Set(enabledRoles(before).flatMap(({ id, serves }) => (serves ? id : [])));
  const canaries = [...groupBy(gangs, ({ role }) => role)].flatMap(([role, seats]) => {
    const mayFailSetUp = setUpInputs(role, desired).some(Boolean) && differs(role, former, setUpInputs);
    if (!mayFailSetUp && !(rolls(role) && seats.length > 1 && running.some((gang) => gang.role === role))) return [];
    // Another replica has yet to leave it.
    const isTaken = (gang: Gang): boolean =>
      !role.serves && runningOn(gang).some((other) => other !== gang.replica && !helpers.has(roleIdOf(other)));
    // A free seat stops nothing. One where the replica is placed and does not run may be at fault itself.
    const order = (gang: Gang): number[] => [!stays(gang) ? 0 : runningOn(gang).includes(gang.replica) ? 1 : 2];
    return sortBy(
      seats.filter((gang) => answers(gang) && !isTaken(gang)),
      order,
    ).slice(0, 1);
  });

  // To undo a change of login would lock the fleet out of the nodes that have been given the new key.
  const accessOf = ({ config, privateKey }: Desired): string => digest([config.ssh, privateKey]);
  const namesOf = (some: readonly Gang[]): string[] => some.map(({ replica }) => replica);
  if (canaries.length === 0 || accessOf(desired) !== accessOf(former))
    return { ...none, held: namesOf(running.filter(({ role }) => rolls(role))) };
  const { releaseAt, serial } = before.trial ?? { ...before, serial: lastSerial(before.runs) };
  return {
    ...none,
    trial: { roles: canaries.map(({ role }) => role.id), canaries: namesOf(canaries), releaseAt, serial },
    former,
    held: namesOf(running.filter((gang) => !canaries.includes(gang))),
  };
}

const isServing = ({ state, unready }: GangView): boolean => state === "finished" || (state === "running" && !unready);

/** Whether its hosts have been set up for the job that the plan has for it. */
export const isStaged = ({ gang, targets, hash }: GangView, { generations }: Ledger, statuses: Statuses): boolean =>
  targets?.every(
    (target) =>
      isPrepared(target, statuses, generations[target.host]) &&
      jobsOn(target, statuses).some((job) => job.replica === gang.replica && job.hash === hash),
  ) ?? false;

/** Why it has not become ready, if that is plain by now. */
export function whyUnready({ gang: { replica, role }, state, unready, ageMs = 0, why }: GangView): string | undefined {
  if (!unready) return undefined;
  if (state === "crashed" || state === "hung") return `${replica} ended before it was ready: ${why}`;
  const timeoutMs = role.readyTimeout ?? usualReadyMs;
  const late = `${replica} is not ready after ${span(timeoutMs)}; if it needs longer, raise its readyTimeout`;
  return state === "running" && ageMs > timeoutMs ? late : undefined;
}

/** The replicas that have the edit and do not serve yet, for which the held ones of their role wait. */
export function awaitedByHeld({ held }: Ledger, gangs: Views): GangView[] {
  const roles = new Set(held.map((replica) => gangs.get(replica)?.gang.role));
  const others = [...roles].flatMap((role) => role?.replicas.flatMap((replica) => gangs.get(replica) ?? []) ?? []);
  return others.filter((view) => view.targets && !view.gang.isHeld && !isServing(view));
}

/** Whether it will not come to serve just by being waited for. */
export const isStuck = (view: GangView, ledger: Ledger, statuses: Statuses): boolean =>
  ["crashed", "hung", "interrupted"].includes(view.state) ||
  Boolean(whyUnready(view) ?? whyNotStaged(view, ledger, statuses, Number.POSITIVE_INFINITY));

/** The next step of the rollout, and what is wanted from then on. */
export function advanceRollout(
  ledger: Ledger,
  gangs: Views,
  statuses: Statuses,
  now: number,
): { desired: Desired; rollout: Rollout } {
  const { desired, trial, former } = ledger;
  // A replica that no longer has its old job has nothing to lose.
  const held = ledger.held
    .flatMap((replica) => gangs.get(replica) ?? [])
    .filter(({ state, isKept }) => state === "unknown" || (isKept && state !== "unset" && state !== "waiting"));
  const without = (some: readonly (GangView | undefined)[]): string[] =>
    held.flatMap((view) => (some.includes(view) ? [] : view.gang.replica));
  const nextOf = (role: Role): GangView | undefined =>
    sortBy(
      held.filter(({ gang }) => gang.role === role),
      ({ state }) => [Number(state === "unknown")],
    )[0];
  const goOn = (): { desired: Desired; rollout: Rollout } => {
    const waiting = new Set(awaitedByHeld(ledger, gangs).map(({ gang }) => gang.role));
    const isClear = (role: Role): boolean => !waiting.has(role) && ledger.held.length === held.length;
    const released = [...groupBy(held, ({ gang }) => gang.role)].flatMap(([role, views]) =>
      !rolls(role) ? views : isClear(role) ? nextOf(role) : [],
    );
    const dropped = withHostsToPutBack(ledger, statuses);
    return { desired, rollout: { trial: undefined, former: undefined, held: without(released), dropped } };
  };
  if (!trial || !former) return goOn();

  // Another takes the place of a canary that has lost its slice.
  const canaries = trial.canaries.flatMap((replica) => {
    const view = gangs.get(replica);
    return (view?.state === "waiting" ? nextOf(view.gang.role) : view) ?? [];
  });
  const mustServe = ({ gang: { role } }: GangView): boolean => rolls(role) && nextOf(role) !== undefined;
  const names = canaries.map(({ gang }) => gang.replica);
  const [failure] = canaries.flatMap(
    (view) => whyNotStaged(view, ledger, statuses, now) ?? (mustServe(view) ? whyUnready(view) : undefined) ?? [],
  );
  if (failure) {
    const lines = [
      failure,
      `The edit failed on ${foldNames(names)}, so it went no further, and the fleet keeps its last config.`,
      "If a machine is at fault and not the edit, run tpu-fleet replace on it.",
    ];
    const why = withoutSecrets(withoutSecrets(lines.join("\n"), desired), former);
    const dropped = { why, hosts: canaries.flatMap(({ gang }) => gang.hosts) };
    const rollout = { trial: undefined, former: undefined, held: [], dropped, releaseAt: trial.releaseAt };
    return { desired: former, rollout };
  }
  const hasPassed = (view: GangView): boolean =>
    !view.gang.isHeld && (mustServe(view) ? isServing(view) : isStaged(view, ledger, statuses));
  if (canaries.every(hasPassed)) return goOn();
  return {
    desired,
    rollout: { trial: { ...trial, canaries: names }, former, held: without(canaries), dropped: undefined },
  };
}

/** Why the set-up that the plan has for one of its hosts has failed. */
export function failedSetUpOf({ targets = [] }: GangView, ledger: Ledger, statuses: Statuses): string | undefined {
  for (const target of targets) {
    const report = reportOf(target, statuses);
    if (typeof report === "object" && report.failure && report.generation === ledger.generations[target.host])
      return `${target.host}: ${report.failure.message}`;
  }
  return undefined;
}

function whyNotStaged(view: GangView, ledger: Ledger, statuses: Statuses, now: number): string | undefined {
  for (const target of view.targets ?? []) {
    const status = hostStatus(target, statuses);
    // The edit may be why it does not answer, so it must not go on to another replica.
    if (status && "since" in status && now - status.since > ledger.desired.config.watchdog.silence)
      return `${target.host} has stopped answering while the edit was tried there`;
  }
  return failedSetUpOf(view, ledger, statuses);
}

function withHostsToPutBack({ dropped, generations }: Ledger, statuses: Statuses): Ledger["dropped"] {
  const isBack = (host: string): boolean => {
    const status = statuses.get(host);
    return status?.kind === "report" && status.report.prepared === generations[host];
  };
  return dropped && { ...dropped, hosts: dropped.hosts.filter((host) => host in generations && !isBack(host)) };
}
