// What a fleet that is going leaves behind: its results, and what its plan knew of its runs.
import type { TpuNode } from "../fleet/cloud.ts";
import { UserError } from "../fleet/errors.ts";
import { locate } from "../fleet/layout.ts";
import { learn } from "../fleet/learn.ts";
import { withLastWord } from "../fleet/plan/runs.ts";
import { drain } from "./drain.ts";
import { listRecords, writeLastFleet } from "./records.ts";
import { type Session, targetsOf } from "./session.ts";
import { markGoing } from "./stored-plan.ts";

export interface Manner {
  readonly say: (line: string) => void;
  readonly signal?: AbortSignal;
  readonly discardsResults: boolean;
}

/** Returns the slices that must be kept. */
export async function saveAll(
  session: Pick<Session, "clock" | "hosts" | "slices" | "store" | "ledger">,
  nodes: readonly TpuNode[],
  { say, signal, discardsResults }: Manner,
): Promise<{ slice: string; node: TpuNode; why: string }[]> {
  const ledger = discardsResults ? await markGoing(session, session.ledger, nodes) : session.ledger;
  const targets = targetsOf(ledger, { nodes, requests: [] });
  const nodeOf = new Map(targets.map(({ host, node }) => [locate(host).slice, node]));
  if (targets.length > 0) say("Stopping the jobs, and saving their logs and outputs for tpu-fleet fetch.");
  const isStillUp = async (node: TpuNode): Promise<boolean> => {
    const now = await session.slices.getNode(node).catch(() => node);
    return now?.id === node.id && now.phase === "up";
  };
  const { unsafe, statuses } = await drain(session, ledger, targets, signal);
  if (signal?.aborted) throw new UserError("It was interrupted, and the TPUs still bill. Run down again.");
  const kept = [];
  for (const [slice, { why, keeps }] of unsafe) {
    const node = nodeOf.get(slice);
    // A watchdog saves them too before it deletes the slice, and may have been quicker.
    if (!node || !(await isStillUp(node)))
      say(`${slice} went while its results were being saved. If a watchdog released it, that has saved them.`);
    else if (keeps) kept.push({ slice, node, why });
    else say(`warning: the results on ${slice} are not saved (${why}).`);
  }

  const records = await listRecords(session.hosts, [""]);
  const { facts } = learn({ ledger, desired: ledger.desired, nodes: nodeOf, statuses });
  await writeLastFleet(session.store, withLastWord(ledger, records, facts));
  return kept;
}
