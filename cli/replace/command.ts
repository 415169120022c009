import type { Command } from "commander";
import type { Lease } from "../../control/lease.ts";
import { groupBy } from "../../fleet/collections.ts";
import { UserError } from "../../fleet/errors.ts";
import { shortageKey } from "../../fleet/shortage.ts";
import { foldNames, namesOf, plural, span } from "../../fleet/text.ts";
import { awaitTurn } from "../../stack/turn.ts";
import { describeWatcher, readWatcher } from "../../stack/watcher.ts";
import { lookOnce } from "../../watchdog/onlooker.ts";
import type { Round } from "../../watchdog/types.ts";
import { openPinnedFleet } from "../shared/open-fleet.ts";
import {
  exitCodes,
  type HostOptions,
  hostCommand,
  interruption,
  selectorHelp,
  selectorsOf,
} from "../shared/options.ts";
import { select } from "../shared/selection.ts";
import { withProgress } from "../shared/terminal.ts";
import { inPlaceOfWatchdog } from "../shared/watcher.ts";
import { awaitRenewal, chooseOldSlices, deleteSlice, type OldSlice } from "./replacement.ts";

interface ReplaceFlags extends HostOptions {
  readonly confirm?: boolean;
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
  // A run that is under way may be moving replicas, and so changing what the selectors name.
  if (flags.confirm) await awaitTurn(opened.engine, signal, console.error);
  const session = flags.confirm ? await openPinnedFleet(flags.stack) : opened;
  const { hosts } = select(session.ledger, selectors);
  const looking = lookOnce(session, flags.confirm ? select(session.ledger, []).hosts : [], marginMs);
  const round = await withProgress(looking, () => "waiting for Google and the hosts");
  const old = chooseOldSlices(round, hosts);
  describe(round, old, Boolean(flags.confirm));
  if (!flags.confirm) {
    console.error(
      "Google may have no capacity for new ones. Nothing was changed. To do this, run again with --confirm.",
    );
    return;
  }
  if (signal.aborted) throw new UserError("Interrupted. Nothing was changed.");

  // Saving evidence can take a minute, and someone who thinks better of it meanwhile must still keep the TPU.
  const quit = (): never => {
    console.error("error: Interrupted. See tpu-fleet status for what was deleted; tpu-fleet watch creates it again.");
    process.exit(exitCodes.interrupted);
  };
  signal.addEventListener("abort", quit);
  const deleting = Promise.all(old.map((slice) => deleteSlice(session, round, slice, signal)));
  const errors = await withProgress(deleting, () => "saving the jobs' evidence, and deleting");
  signal.removeEventListener("abort", quit);
  const deleted = old.filter((_, i) => !errors[i]);
  const watcher = await readWatcher(session.store);
  if (watcher && deleted.length > 0)
    console.error(`The watchdog (${describeWatcher(watcher)}) does the rest. Ctrl-C only ends the waiting.`);
  const failures = old.flatMap(({ name }, i) => (errors[i] ? `${name} was not deleted: ${errors[i]}` : []));
  for (const failure of failures) console.error(failure);
  if (deleted.length > 0) {
    const renew = (lease?: Lease): Promise<Round> =>
      awaitRenewal(session, deleted, { history: round.decision.history, lease, signal });
    const renewal = inPlaceOfWatchdog(session, renew).then((last) => last ?? renew());
    report(await withProgress(renewal, () => `waiting for ${namesOf(deleted)}`), deleted);
  }
  if (failures.length > 0) throw new UserError(`${plural(failures.length, "slice")} could not be replaced.`);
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
