// The plans that earlier releases kept in the state, as today's.
import { z } from "zod";
import type { Store } from "../control/ports.ts";
import { digest, groupBy, parseJson } from "../fleet/collections.ts";
import { locate, poolNameOf } from "../fleet/layout.ts";
import { type Desired, type Ledger, openLedger, type StoredLedger } from "../fleet/ledger.ts";
import { failureMark } from "../fleet/plan/memory.ts";
import { codeOf, type Role, roleIdOf, rolesOf, siblingsOf } from "../fleet/roles.ts";
import { codeMarkOf, firstRunId, type Runs, workOf } from "../fleet/runs.ts";
import { sweepsOf } from "../fleet/shipping.ts";
import { launchDigest } from "../fleet/specs.ts";

/** Up to 0.2.0, a Command's last line of output said what its host had done. */
const receiptSchema = z.object({
  node: z.string(),
  epoch: z.number(),
  builds: z.record(z.string(), z.string()).default({}),
});

/** A host confirmed a stop by running `init` at that epoch or later. */
const stopsSchema = z.object({ departures: z.array(z.object({ epoch: z.number() })) });

/** What 0.2.0 noted of the roles and values that it took over from 0.1.0. */
const takenOverSchema = z.object({
  oldRules: z.record(z.string(), z.string()).default({}),
  misread: z.array(z.string()).optional(),
});

export interface OldState {
  readonly stored: StoredLedger;
  /** By host, what its `init` printed. */
  readonly outputs: ReadonlyMap<string, string>;
}

/** Where a repair of 0.2.0 kept its plan until it had written the state. */
const sidePlanOf = ({ version, entries, order }: StoredLedger): string =>
  `plan-${digest({ version, entries, order })}.txt`;

export async function migrate({ stored, outputs }: OldState, store: Store): Promise<Ledger> {
  const entries = (await store.get(sidePlanOf(stored)))?.text ?? stored.entries;
  const ledger = openLedger({ ...stored, entries });
  const [slices, builds, epochs] = [{ ...ledger.slices }, { ...ledger.builds }, new Map<string, number>()];
  for (const [host, output] of outputs) {
    const receipt = parseJson(receiptSchema.parse, output.trimEnd().split("\n").at(-1));
    if (!receipt) continue;
    const { slice } = locate(host);
    if (slices[slice]) slices[slice] = { ...slices[slice], node: receipt.node };
    Object.assign(builds, receipt.builds, ledger.builds);
    epochs.set(host, receipt.epoch);
  }
  const { departures } = stopsSchema.parse(JSON.parse(entries));
  const pendingStops = ledger.pendingStops.filter(({ hosts }, i) =>
    hosts.some((host) => (epochs.get(host) ?? -1) < (departures[i]?.epoch ?? 0)),
  );
  // Only an `init` clears a host that could be running anything, and a new generation calls for one.
  const unknown = pendingStops.flatMap(({ replica, hosts }) => (replica === "*" ? hosts : []));
  const generations = Object.fromEntries(unknown.map((host) => [host, 1]));
  const desired = migrateDesired(ledger.desired, stored);
  const migrated = { ...ledger, slices, builds, pendingStops, generations, generation: 1, desired };
  return withRuns(migrated, stored.version);
}

/** Up to 0.2.0, a finished replica ran again whenever this changed. */
function oldWorkOf(role: Role, desired: Desired): string {
  const { runId, command, image, dockerArgs, env, setup, deployment } = role;
  const earlier = siblingsOf(deployment, role.after, rolesOf(desired.config)).map((each) =>
    digest([oldWorkOf(each, desired), each.replicas.toSorted()]),
  );
  const code = codeOf(desired.snapshots[role.id]);
  return digest({ runId, command, image, dockerArgs, env, setup, code, after: earlier.join() || undefined });
}

/** Each replica that has begun gets a run under the id that it has always had. */
function withRuns(ledger: Ledger, version: number): Ledger {
  const { desired, placements, lineUp, past } = ledger;
  const [runs, finished, failed, oldWork]: [Runs, Ledger["finished"], Ledger["failed"], Ledger["oldWork"]] = [
    {},
    {},
    {},
    {},
  ];
  const slices = { ...ledger.slices };
  const begun = groupBy(
    Object.keys({ ...placements, ...lineUp, ...past, ...ledger.finished, ...ledger.failed }),
    roleIdOf,
  );
  for (const role of rolesOf(desired.config)) {
    const { id, runId, restarts, timeout } = role;
    const [old, work, code] = [oldWorkOf(role, desired), workOf(role, desired), codeMarkOf(`${id}/0`, desired)];
    const mark = digest([desired.privateKey, old]);
    const oldFailure = digest([desired.privateKey, [launchDigest(role, desired), old, restarts, timeout]]);
    oldWork[id] = { mark, work, runId, code, wasSkipped: role.count === 0 || undefined };
    for (const replica of begun.get(id) ?? []) {
      const isFinished = ledger.finished[replica] === (version === 1 ? old : mark) || undefined;
      const run = {
        id: firstRunId(ledger.stack, replica, runId),
        work,
        code,
        serial: 0,
        basis: 0,
        finished: isFinished,
      };
      const failure = ledger.failed[replica];
      runs[replica] = [run];
      if (isFinished) finished[replica] = run.id;
      if (failure?.mark === oldFailure)
        failed[replica] = { ...failure, mark: failureMark(replica, role, desired, run) };
    }
    // Nothing says which hosts have stored their outputs.
    for (const [name, entry] of Object.entries(role.outputs.length > 0 ? slices : {}))
      if (role.pools.includes(poolNameOf(name))) slices[name] = { ...entry, mayHoldOutputs: entry.node };
  }
  return { ...ledger, runs, finished, failed, oldWork, slices };
}

function migrateDesired(desired: Desired, { order }: StoredLedger): Desired {
  const { oldRules, misread } = takenOverSchema.parse(JSON.parse(order));
  const repacked = Object.entries(desired.snapshots)
    .filter(([id]) => oldRules[id] === "files")
    .map(([id, snapshot]) => [id, { from: codeOf(snapshot) }]);
  const inherited = Object.values(desired.snapshots).map(({ object }) => [object, ""]);
  return {
    ...desired,
    inherited: inherited.length > 0 ? Object.fromEntries(inherited) : undefined,
    repacked: repacked.length > 0 ? Object.fromEntries(repacked) : undefined,
    sweeps: sweepsOf(desired),
    lostSpellings: misread?.length !== 0 || undefined,
    // The stored copy of the program would install the release that cannot read this plan.
    program: desired.program && { ...desired.program, id: "" },
  };
}
