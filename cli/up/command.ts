import type { Command } from "commander";
import { UserError } from "../../fleet/errors.ts";
import { upSelectors } from "../../fleet/points.ts";
import { checkIntent, type Intent } from "../../fleet/shipping.ts";
import { findBackend } from "../../stack/location.ts";
import { selectedStack } from "../../stack/pulumi.ts";
import { verboseHelp } from "../shared/changes.ts";
import { discardHelp, type StackOption, stackCommand } from "../shared/options.ts";
import { Account } from "./account.ts";

interface UpFlags extends StackOption, Omit<Intent, "selectors"> {
  readonly confirm?: boolean;
  readonly verbose?: boolean;
}

export function registerUp(program: Command): void {
  stackCommand(
    program,
    "up",
    "Make the fleet match its config. Only shows what it would do, unless confirmed.",
    "tpu-fleet up",
    "tpu-fleet up --confirm",
    "tpu-fleet up selfplay --confirm --follow",
    "tpu-fleet up lab/sweep --new-code --confirm",
  )
    .argument(
      "[selector...]",
      "apply only these deployments; with --rerun or --new-code, also roles, or points as in LR=0.1",
    )
    .option("--confirm", "really do it")
    .option("-f, --follow", "show the output of the jobs that it starts, and exit with their result")
    .option("--rerun", "give those a new run, on today's files, even if they have finished")
    .option("--new-code", "give today's files to the unfinished points of those sweeps")
    .option("--keep-code", "ship no files to a role that has started")
    .option("--discard-results", discardHelp)
    .option("--overwrite", "even if that undoes what someone else has applied")
    .option("--json", "print the plan and what came of it, for scripts")
    .option("--verbose", verboseHelp)
    .action(up);
}

async function up(names: string[], flags: UpFlags): Promise<void> {
  const selectors = upSelectors(names);
  // As from an unset variable in a script, which must not apply everything.
  if (names.length > 0 && selectors.length === 0)
    throw new UserError("A deployment's name is empty. Give one, or none.");
  if (flags.follow && !flags.confirm)
    throw new UserError("Without --confirm no job is started, so there is none to follow. Give both.");
  const intent = { ...flags, selectors };
  checkIntent(intent);
  // Each takes a few tenths of a second.
  const [stack, { apply }] = await Promise.all([flags.stack ?? selectedStack(), import("./apply.ts"), findBackend()]);
  const account = new Account(stack, Boolean(flags.confirm), flags.verbose);
  if (flags.confirm) return apply(stack, intent, account);
  await (await import("./preview.ts")).preview(stack, intent, account);
}
