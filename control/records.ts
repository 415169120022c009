// Reads what has outlasted hosts and fleets, for a plan that may not know of it.
import type { Cloud } from "../fleet/cloud.ts";
import { groupBy } from "../fleet/collections.ts";
import { ApiError } from "../fleet/errors.ts";
import type { Target } from "../fleet/host-status.ts";
import { locate } from "../fleet/layout.ts";
import type { Ledger } from "../fleet/ledger.ts";
import { roleIdOf } from "../fleet/roles.ts";
import {
  type LastFleet,
  lastFleetOf,
  lastFleetSchema,
  parseRecordName,
  type RecordName,
  runsRecorded,
} from "../fleet/run-records.ts";
import type { Runs } from "../fleet/runs.ts";
import type { Ports, Store } from "./ports.ts";
import { readStored } from "./stored.ts";

const lastFleetFile = "runs.json";
/** Past this many, it is quicker to list a whole role's. */
const mostListedAlone = 16;

export const readLastFleet = async (store: Store): Promise<LastFleet | undefined> =>
  (await readStored(store, lastFleetFile, lastFleetSchema.parse)).value;

export const writeLastFleet = (store: Store, ledger: Ledger): Promise<void> =>
  store.put(lastFleetFile, JSON.stringify(lastFleetOf(ledger)));

/** A new fleet's plan begins with the runs of the stack's last. */
export async function withEarlierRuns(store: Store, ledger: Ledger): Promise<Ledger> {
  const { runs = {}, past = {}, stopped = [] } = (await readLastFleet(store)) ?? {};
  return { ...ledger, runs, past, stopped };
}

/** Of the replicas whose nodes are lost, or have an `unheard` host. A plan that is new, or from an old copy, may lack any run. */
export async function readRecords(
  { hosts }: Pick<Ports, "hosts">,
  ledger: Ledger,
  { nodes }: Cloud,
  unheard: readonly Target[] = [],
): Promise<Runs> {
  const heard = new Set(nodes.flatMap(({ id, phase }) => (phase === "up" ? id : [])));
  for (const { node } of unheard) heard.delete(node.id);
  const prefixes = ledger.serial === 0 || ledger.isRebuilt ? [""] : prefixesOf(replicasOutside(heard, ledger));
  return runsRecorded(await listRecords(hosts, prefixes));
}

export async function listRecords(hosts: Ports["hosts"], prefixes: readonly string[]): Promise<RecordName[]> {
  const list = (prefix: string): Promise<string[]> =>
    // Whoever may not read the results can still keep the fleet working.
    hosts
      .listRecords(prefix)
      .catch((error) => (error instanceof ApiError && error.status === 403 ? [] : Promise.reject(error)));
  return (await Promise.all(prefixes.map(list))).flat().flatMap((name) => parseRecordName(name) ?? []);
}

function replicasOutside(heard: ReadonlySet<string>, ledger: Ledger): string[] {
  const { placements, lineUp, pendingStops, slices, runs } = ledger;
  const isLost = (node: string | undefined): boolean => Boolean(node) && !heard.has(node ?? "");
  const seated = Object.entries({ ...lineUp, ...placements }).flatMap(([replica, { hosts }]) =>
    hosts.some((host) => isLost(slices[locate(host).slice]?.node)) ? replica : [],
  );
  const leaving = pendingStops.flatMap(({ replica, node }) => (replica in runs && isLost(node) ? replica : []));
  const saving = Object.keys(runs).filter((replica) => runs[replica]?.some(({ savingOn }) => savingOn?.some(isLost)));
  return [...new Set([...seated, ...leaving, ...saving])];
}

const prefixesOf = (replicas: readonly string[]): string[] =>
  [...groupBy(replicas, roleIdOf)].flatMap(([role, own]) => (own.length > mostListedAlone ? `${role}/` : own));
