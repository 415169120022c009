// What the ledger remembers besides its runs: failures, attempts and image builds.

import { digest } from "../collections.ts";
import { mayHaveStarted } from "../gangs.ts";
import { locate } from "../layout.ts";
import type { Desired, Failure, Ledger, Placement } from "../ledger.ts";
import { memo } from "../memo.ts";
import { type Role, roleIdOf, rolesOf } from "../roles.ts";
import { desiredFor, type Run } from "../runs.ts";
import { buildKey, launchDigest } from "../specs.ts";
import type { PlanInputWithFacts as Input } from "./types.ts";

const mostRemembered = 20_000;

/** Changes with a new run, and with any edit that could cure a failure. */
export function failureMark(replica: string, role: Role, all: Desired, run: Run | undefined): string {
  const desired = desiredFor(replica, all);
  const settings = (): unknown[] => [desired.privateKey, launchDigest(role, desired), role.restarts, role.timeout];
  return `${memo(desired, `failure of ${role.id}`, () => digest(settings()))} ${run?.id}`;
}

/** A `restart` takes no lock, so it can start a replica again while its failure is being recorded. */
export const failedLast = (failure: Failure | undefined, latestAttempt = 0): boolean =>
  failure !== undefined && latestAttempt <= (failure.attempt ?? latestAttempt);

/** A failure stands until its role is edited, a person has it tried again or stops it, or it is excused. */
export function failedOf(
  { desired, ledger, facts }: Input,
  chosen: ReadonlyMap<string, Run>,
  stopped: ReadonlySet<string>,
): Ledger["failed"] {
  const roles = new Map(rolesOf(desired.config).map((role) => [role.id, role]));
  const stands = ([replica, failure]: [string, Failure]): boolean => {
    const role = roles.get(roleIdOf(replica));
    const isRetried = !failedLast(failure, facts.attempts[replica]) || facts.excused?.includes(replica);
    if (!role || isRetried || stopped.has(replica)) return false;
    // An edit is not meant for a launch, though it may change a secret of the launch's.
    return Boolean(role.launch) || failure.mark === failureMark(replica, role, desired, chosen.get(replica));
  };
  const standing = new Map(Object.entries({ ...ledger.failed, ...facts.failed }).filter(stands));
  // Each was recorded after the one that it needs.
  for (const [replica, { needs }] of standing) if (needs && !standing.has(needs)) standing.delete(replica);
  return Object.fromEntries(standing);
}

/** Where its hosts cannot say, it is taken to have had the start that the plan allowed. */
export function lastAttempt(replica: string, { ledger, facts, statuses }: Input): number {
  const { hosts = [], attempt = 0 } = ledger.placements[replica] ?? {};
  const isHeard = (host: string): boolean => {
    const status = statuses?.get(host);
    return status?.kind === "report" && status.node === ledger.slices[locate(host).slice]?.node;
  };
  const presumed = mayHaveStarted(ledger, replica) && !hosts.every(isHeard) ? attempt : 0;
  const known = [ledger.past[replica]?.attempt, ledger.restarted[replica], facts.attempts[replica]];
  return Math.max(presumed, ...known.map((each) => each ?? 0));
}

export function pastOf(placements: Readonly<Record<string, Placement>>, input: Input): Ledger["past"] {
  const { ledger, facts } = input;
  const seen = new Set([...Object.keys(ledger.placements), ...Object.keys(facts.attempts)]);
  const news = [...seen].flatMap((replica) => {
    const attempt = replica in placements ? undefined : lastAttempt(replica, input);
    return attempt && attempt !== ledger.past[replica]?.attempt ? [[replica, { attempt }] as const] : [];
  });
  if (news.length === 0) return ledger.past;
  return Object.fromEntries([...Object.entries(ledger.past), ...news].slice(-mostRemembered));
}

/** Those of the roles that run now, or would again if the edit on trial failed. */
export function buildsOf({ builds }: Ledger, wanted: readonly (Desired | undefined)[]): Ledger["builds"] {
  const keysOf = (desired: Desired): string[] =>
    rolesOf(desired.config).flatMap((role) => (role.image ? buildKey(role, desired) : []));
  const keys = new Set(wanted.flatMap((desired) => (desired ? keysOf(desired) : [])));
  return Object.fromEntries(Object.entries(builds).filter(([key]) => keys.has(key)));
}
