// `tpu-fleet up --confirm`: the Pulumi runs, and then whatever they left for later.

import { Journal } from "../../control/journal.ts";
import { type FirstRead, maskedResult, type RunResult } from "../../control/run.ts";
import { UserError } from "../../fleet/errors.ts";
import type { FleetEvent } from "../../fleet/events.ts";
import { desiredDigest } from "../../fleet/ledger.ts";
import { plural } from "../../fleet/text.ts";
import { harmless } from "../../host/terminal-text.ts";
import { applyConfig } from "../../stack/apply.ts";
import { Backend } from "../../stack/backend.ts";
import { homeOf, projectName } from "../../stack/project.ts";
import { types } from "../../stack/resources.ts";
import type { UpOptions } from "../../stack/run-program.ts";
import { watcherOf } from "../shared/claim.ts";
import { eventLine } from "../shared/event-line.ts";
import { openFleet } from "../shared/open-fleet.ts";
import { interruption } from "../shared/options.ts";
import { followUp } from "./follow-up.ts";

export async function apply(stack: string): Promise<void> {
  const options = { signal: interruption(), onEvent: showEvent };
  let result = await runOnStack(stack, options.signal);
  const session = await openFleet(stack);
  const { problems, isStale } = await followUp(session, result, options);
  // Unless someone else has run up meanwhile.
  if (isStale && desiredDigest((await openFleet(stack)).ledger.desired) === result.read?.digest) {
    console.error("Telling the program's other resources of the hosts that have come up since.");
    result = maskedResult(await runOnStack(stack, options.signal, result.read), session.ledger.desired);
    problems.push(...result.failures.flatMap(({ kind, message }) => (kind === "neighbour" ? message : [])));
  }
  for (const problem of problems.slice(0, 20)) console.error(`problem: ${harmless(problem)}`);
  if (!watcherOf(session.store))
    console.error(
      `Nothing on this machine is watching the fleet. To keep it working, run: tpu-fleet watch --stack ${stack}`,
    );
  if (problems.length > 0)
    throw new UserError(`The rest is up, with ${plural(problems.length, "problem")}. A watchdog keeps trying.`);
}

/** Throws if the run failed as a whole. The result has what failed on single slices. */
async function runOnStack(stack: string, signal: AbortSignal, read?: FirstRead): Promise<RunResult> {
  const project = await projectName();
  const home = homeOf(project, stack);
  const [backend, { repairs }] = await Promise.all([Backend.open(project, stack), new Journal(home).loadHistory()]);
  const { onStep, end } = showProgress();
  const shown = { onStep, onMessage: (text: string): void => console.log(harmless(text)), say: console.error };
  const options = { stack, signal, read, backend, home: home.location, shortages: repairs.shortages };
  const result = await applyConfig({ ...options, ...shown }).finally(end);

  if (signal.aborted) throw new UserError("Interrupted. Run up again, or watch, to finish what was begun.");
  if (result.outcome !== "done" && result.failures.every(({ slice }) => !slice))
    throw new UserError(harmless(result.failures.map(({ message }) => message).join("\n")));
  return result;
}

function showEvent(event: FleetEvent): void {
  const line = event.kind === "started" || event.kind === "stopped" ? undefined : eventLine(event);
  if (line) console.error(line);
}

/** A line every few seconds while the counts move, which reads the same in a terminal and in a log. */
function showProgress(): { onStep: NonNullable<UpOptions["onStep"]>; end: () => void } {
  const counts = { created: 0, released: 0, commands: 0 };
  const began = Date.now();
  let shown = "";
  let ticks = 0;
  const show = (): void => {
    const line = `${plural(counts.created, "slice")} created, ${counts.released} released, ${plural(counts.commands, "command")} run on hosts`;
    if (line !== shown || ++ticks % 10 === 0) console.error(`[${Math.round((Date.now() - began) / 1000)}s] ${line}`);
    shown = line;
  };
  const timer = setInterval(show, 3000);
  return {
    onStep({ type, op }) {
      const made = op === "create" || op === "create-replacement";
      if (type === types.vm && made) counts.created++;
      if (type === types.vm && op === "delete") counts.released++;
      if (type === types.remote && (made || op === "update")) counts.commands++;
    },
    end() {
      clearInterval(timer);
      if (counts.created + counts.released + counts.commands > 0) show();
    },
  };
}
