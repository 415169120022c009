import { once } from "node:events";
import type { Command } from "commander";
import { groupBy } from "../../fleet/collections.ts";
import { UserError } from "../../fleet/errors.ts";
import { jobsAnsweringOn } from "../../fleet/gang-state.ts";
import { shortageKey } from "../../fleet/shortage.ts";
import { foldNames, namesOf, plural, span } from "../../fleet/text.ts";
import { readWatcher } from "../../stack/watcher.ts";
import { saveBeforeDelete } from "../../watchdog/act.ts";
import { lookOnce } from "../../watchdog/onlooker.ts";
import type { Round } from "../../watchdog/types.ts";
import type { LiveSession } from "../shared/connect.ts";
import { converge, onTheSide } from "../shared/converge.ts";
import { migrated, openPinnedFleet } from "../shared/open-fleet.ts";
import {
  discardHelp,
  exitCodes,
  type HostOptions,
  hostCommand,
  interruption,
  selectorHelp,
  selectorsOf,
} from "../shared/options.ts";
import { select } from "../shared/selection.ts";
import { withProgress } from "../shared/terminal.ts";
import { chooseOldSlices, type OldSlice, setbacksOf, setWish } from "./replacement.ts";

interface ReplaceFlags extends HostOptions {
  readonly confirm?: boolean;
  readonly discardResults?: boolean;
}

const marginMs = 3000;

export function registerReplace(program: Command): void {
  hostCommand(
    program,
    "replace",
    "Delete slices and create them again. Only shows what it would do, unless confirmed.",
    "tpu-fleet replace alpha-7",
    "tpu-fleet replace alpha-7 --confirm",
  )
    .argument("[selector...]", selectorHelp)
    .option("--confirm", "really do it")
    .option("--discard-results", discardHelp)
    .action(replace);
}

async function replace(names: string[], flags: ReplaceFlags): Promise<void> {
  const selectors = selectorsOf(names, flags);
  // An unset variable in a script must not cost the whole fleet.
  if (selectors.length === 0 && flags.confirm)
    throw new UserError("Name the slices to replace. For every one, write '*'.");
  const opened = await openPinnedFleet(flags.stack);
  const signal = interruption();
  signal.addEventListener("abort", () => {
    process.exitCode = exitCodes.interrupted;
  });
  const session = flags.confirm ? await migrated(opened, signal) : opened;
  const { hosts, gangHosts } = select(session.ledger, selectors);
  const looking = lookOnce(session, flags.confirm ? gangHosts : [], marginMs);
  const round = await withProgress(looking, () => "waiting for Google and the hosts");
  const old = chooseOldSlices(round, hosts);
  describe(round, old, Boolean(flags.confirm));
  if (!flags.confirm) {
    console.error(
      "Google may have no capacity for new ones. Nothing was changed. To do this, run again with --confirm.",
    );
    return;
  }

  // Saving evidence can take a minute, and someone who thinks better of it meanwhile must still keep the TPU.
  const jobs = old.flatMap(({ node }) => jobsAnsweringOn(node, round.decision.gangs, round.seen.statuses));
  const saving = saveBeforeDelete(session, jobs, "someone ran tpu-fleet replace");
  if (!signal.aborted)
    await withProgress(Promise.race([saving, once(signal, "abort")]), () => "saving the jobs' evidence");
  if (signal.aborted) throw new UserError("Interrupted. Nothing was changed.");
  await renew(
    { ...session, ledger: await setWish(session, old, { discardsResults: Boolean(flags.discardResults) }) },
    old,
    signal,
  );
}

async function renew(session: LiveSession, old: readonly OldSlice[], signal: AbortSignal): Promise<void> {
  const until = (round: Round): boolean => setbacksOf(round, session.ledger, old) !== undefined;
  const renewal = converge(session, { until, signal, leads: onTheSide() });
  // A wish that stayed in the plan could cost a TPU days later, when no one expects that.
  const last = await withProgress(renewal, () => `waiting for ${namesOf(old)}`).finally(() =>
    setWish(session, old, undefined),
  );
  if (!last)
    throw new UserError("Interrupted. See tpu-fleet status for what was deleted; tpu-fleet watch creates it again.");
  const setbacks = setbacksOf(last, session.ledger, old) ?? [];
  if (setbacks.length === 0) return report(last, old);
  const next = (await readWatcher(session.store))
    ? "The watchdog keeps trying."
    : "To keep trying, run tpu-fleet watch.";
  throw new UserError(`The replacement is not complete. ${next}\n  ${setbacks.slice(0, 10).join("\n  ")}`);
}

function describe({ at, decision }: Round, old: readonly OldSlice[], confirmed: boolean): void {
  const replicas = old.flatMap((slice) => slice.replicas);
  console.log(`${confirmed ? "Replacing" : "Would replace"} ${plural(old.length, "slice")}: ${namesOf(old)}`);
  console.log(`That erases their disks${replicas.length > 0 ? `, and interrupts ${foldNames(replicas)}` : ""}.`);
  for (const [key, { kind, at: refusedAt }] of Object.entries(decision.history.repairs.shortages))
    if (old.some(({ slice, zone }) => slice && shortageKey(slice.poolName, zone) === key))
      console.error(`warning: Google refused a create for ${key} ${span(at - refusedAt)} ago (${kind}).`);
}

function report({ decision: { plan, gangs } }: Round, replaced: readonly OldSlice[]): void {
  const fateOf = ({ name }: OldSlice): string => {
    const condition = plan?.slices.find((slice) => slice.name === name)?.condition;
    if (condition === "queued") return "In Google's queue, from which the watchdog takes it";
    return condition ? "Replaced" : "Released, having no work";
  };
  for (const [fate, slices] of groupBy(replaced, fateOf)) console.log(`${fate}: ${namesOf(slices)}`);
  for (const { name, replicas } of replaced)
    for (const replica of replicas) {
      const home = gangs.get(replica)?.gang.slice.name;
      if (home && home !== name) console.log(`${replica} has moved to ${home}.`);
    }
}
