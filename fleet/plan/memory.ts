// What the ledger remembers of work that has been done: finishes, attempts and image builds.

import { digest } from "../collections.ts";
import { mayHaveStarted } from "../gangs.ts";
import { locate } from "../layout.ts";
import type { Failure } from "../ledger.ts";
import { type Desired, type Ledger, type Placement, workMark } from "../ledger.ts";
import { memo, once } from "../memo.ts";
import type { Role } from "../roles.ts";
import { roleIdOf, rolesOf, workOf } from "../roles.ts";
import { buildKey, launchDigest } from "../specs.ts";
import type { PlanInputWithFacts as Input } from "./types.ts";

const mostRemembered = 20_000;

/** By role id. */
export const workByRole = (desired: Desired): Map<string, string> =>
  memo(desired, "work", () => new Map(rolesOf(desired.config).map((r) => [r.id, workOf(r, desired)])));

/** The `workMark` of a role's work. */
export function markOf(role: string, desired: Desired, saltedBy = desired): string {
  const work = workByRole(desired).get(role) ?? "";
  return memo(saltedBy, `mark of ${work}`, () => workMark(work, saltedBy));
}

/** By replica, the last work that it finished. */
function lastFinishes({ ledger, facts }: Input): Map<string, string> {
  const earlier = memo(ledger.past, "finishes", () =>
    Object.entries(ledger.past).flatMap(([replica, { finished }]) => (finished ? [[replica, finished] as const] : [])),
  );
  const stored = memo(ledger.finished, "entries", () => Object.entries(ledger.finished));
  return new Map([...earlier, ...stored, ...Object.entries(facts.finished)]);
}

/** A finish outlasts any edit that is undone, and counts whenever the replica has that work. */
export function finishedOf(input: Input): Ledger["finished"] {
  const { desired, ledger } = input;
  // The SSH key, which salts a mark, may just have changed.
  const marksOf = once((role: string) => [markOf(role, desired), markOf(role, desired, ledger.desired)] as const);
  const finished: Ledger["finished"] = {};
  for (const [replica, mark] of lastFinishes(input)) {
    const marks = marksOf(roleIdOf(replica));
    if (marks.includes(mark)) finished[replica] = marks[0];
  }
  return finished;
}

/** Changes with any edit that could cure a failure. */
export function failureMark(role: Role, desired: Desired): string {
  const settings = (): unknown[] => [launchDigest(role, desired), workOf(role, desired), role.restarts, role.timeout];
  return memo(desired, `failure of ${role.id}`, () => digest([desired.privateKey, settings()]));
}

/** A `restart` takes no lock, so it can start a replica again while its failure is being recorded. */
export const failedLast = (failure: Failure | undefined, latestAttempt = 0): boolean =>
  failure !== undefined && latestAttempt <= (failure.attempt ?? latestAttempt);

/** A failure stands until its role is edited, a person has it tried again, or it is excused. */
export function failedOf({ desired, ledger, facts }: Input): Ledger["failed"] {
  const roles = new Map(rolesOf(desired.config).map((role) => [role.id, role]));
  const stands = ([replica, failure]: [string, Failure]): boolean => {
    const role = roles.get(roleIdOf(replica));
    const isRetried = !failedLast(failure, facts.attempts[replica]) || facts.excused?.includes(replica);
    return role !== undefined && failure.mark === failureMark(role, desired) && !isRetried;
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

export function pastOf(
  placements: Readonly<Record<string, Placement>>,
  finished: Ledger["finished"],
  input: Input,
): Ledger["past"] {
  const { ledger } = input;
  const finishes = lastFinishes(input);
  const leaving = Object.keys(ledger.placements).filter((replica) => !(replica in placements));
  const otherWork = [...finishes.keys()].filter((replica) => !(replica in finished));
  const learnt = Object.keys(input.facts.finished);
  const past: Ledger["past"] = {};
  const replicas = new Set([...Object.keys(ledger.past), ...leaving, ...otherWork, ...learnt]);
  for (const replica of [...replicas].slice(-mostRemembered)) {
    const attempt = replica in placements ? (ledger.past[replica]?.attempt ?? 0) : lastAttempt(replica, input);
    past[replica] = { attempt, finished: replica in finished ? undefined : finishes.get(replica) };
  }
  return past;
}

/** Those of the roles that run now, or would again if the edit on trial failed. */
export function buildsOf({ builds }: Ledger, wanted: readonly (Desired | undefined)[]): Ledger["builds"] {
  const keysOf = (desired: Desired): string[] =>
    rolesOf(desired.config).flatMap((role) => (role.image ? buildKey(role, desired) : []));
  const keys = new Set(wanted.flatMap((desired) => (desired ? keysOf(desired) : [])));
  return Object.fromEntries(Object.entries(builds).filter(([key]) => keys.has(key)));
}
