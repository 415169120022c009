// `wait` with no fleet, when nothing more can happen.
import { foldNames } from "../../fleet/text.ts";
import { readSavedRows } from "../jobs/read.ts";
import { openRuns } from "../runs/read.ts";

export async function concludePast(stack: string, selectors: readonly string[]): Promise<void> {
  const rows = await readSavedRows(await openRuns(stack), selectors, {});
  const [finished = [], others = []] = [true, false].map((isFinished) =>
    rows.flatMap(({ replica, state }) => ((state === "finished") === isFinished ? replica : [])),
  );
  if (finished.length > 0) console.log(`Finished: ${foldNames(finished)}`);
  if (others.length > 0) console.log(`Failed: ${foldNames(others)}: the fleet was taken down with that unfinished`);
  process.exitCode = Number(others.length > 0);
}
