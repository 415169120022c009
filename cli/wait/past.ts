// `wait` with no fleet, when nothing more can happen.
import { readSavedRows } from "../jobs/read.ts";
import { openRuns } from "../runs/read.ts";
import { tellEnding } from "./ending.ts";

export async function concludePast(stack: string, selectors: readonly string[]): Promise<void> {
  const source = await openRuns(stack);
  const rows = await readSavedRows(source, selectors, {});
  const among = (state: string): string[] => rows.flatMap((row) => (row.state === state ? row.replica : []));
  const failed = rows.flatMap(({ replica, state, exitCode }) => {
    if (state === "finished" || state === "stopped") return [];
    if (state === "failed" || state === "gave-up") return { replica, why: "it had failed", exitCode: exitCode || 1 };
    return { replica, why: "the fleet was taken down with that unfinished", exitCode: 1 };
  });
  const runIds = new Map(rows.map(({ replica, runId }) => [replica, runId]));
  const ending = { finished: among("finished"), stopped: among("stopped"), failed };
  tellEnding(ending, source.fleet?.points ?? {}, (replica) => runIds.get(replica));
}
