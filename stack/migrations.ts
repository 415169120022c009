// The plans that earlier releases kept in the state, as today's.
import { z } from "zod";
import type { Store } from "../control/ports.ts";
import { digest, parseJson } from "../fleet/collections.ts";
import { locate } from "../fleet/layout.ts";
import { type Ledger, openLedger, type StoredLedger, workMark } from "../fleet/ledger.ts";
import { rolesOf } from "../fleet/roles.ts";

/** Up to 0.2.0, a Command's last line of output said what its host had done. */
const receiptSchema = z.object({ node: z.string(), builds: z.record(z.string(), z.string()).optional() });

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
  const opened = openLedger({ ...stored, entries });
  const ledger = stored.version === 1 ? fromVersion1(opened) : opened;
  const [slices, builds] = [{ ...ledger.slices }, { ...ledger.builds }];
  for (const [host, output] of outputs) {
    const receipt = parseJson(receiptSchema.parse, output.trimEnd().split("\n").at(-1));
    const { slice } = locate(host);
    if (slices[slice]) slices[slice] = { ...slices[slice], node: receipt?.node };
    Object.assign(builds, receipt?.builds, ledger.builds);
  }
  // The stored copy of the program would install the release that cannot read this plan.
  const program = ledger.desired.program && { ...ledger.desired.program, id: "" };
  return { ...ledger, slices, builds, desired: { ...ledger.desired, program } };
}

function fromVersion1({ desired, finished, ...entries }: Ledger): Ledger {
  const oldRules = Object.fromEntries(rolesOf(desired.config).map(({ id }) => [id, "all" as const]));
  const marks = Object.entries(finished).map(([replica, work]) => [replica, workMark(work, desired)]);
  return { ...entries, finished: Object.fromEntries(marks), desired: { ...desired, oldRules } };
}
