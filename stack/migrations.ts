// The plans that earlier releases kept in the state, as today's.
import { z } from "zod";
import type { Store } from "../control/ports.ts";
import { digest, parseJson } from "../fleet/collections.ts";
import { locate } from "../fleet/layout.ts";
import { type Desired, type Ledger, openLedger, type StoredLedger, workMark } from "../fleet/ledger.ts";
import { codeOf } from "../fleet/roles.ts";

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
  const marks = Object.entries(ledger.finished).map(([replica, work]) => [replica, workMark(work, ledger.desired)]);
  const finished = stored.version === 1 ? Object.fromEntries(marks) : ledger.finished;
  const desired = migrateDesired(ledger.desired, stored);
  return { ...ledger, slices, builds, pendingStops, generations, generation: 1, finished, desired };
}

function migrateDesired(desired: Desired, { version, order }: StoredLedger): Desired {
  const { oldRules, misread } = takenOverSchema.parse(JSON.parse(order));
  const repacked = Object.entries(desired.snapshots)
    .filter(([id]) => version === 1 || id in oldRules)
    .map(([id, snapshot]) => [id, { from: codeOf(snapshot), stays: oldRules[id] === "files" }]);
  return {
    ...desired,
    repacked: repacked.length > 0 ? Object.fromEntries(repacked) : undefined,
    lostSpellings: misread?.length !== 0 || undefined,
    // The stored copy of the program would install the release that cannot read this plan.
    program: desired.program && { ...desired.program, id: "" },
  };
}
