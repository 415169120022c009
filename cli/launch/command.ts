import type { Command } from "commander";
import { UserError } from "../../fleet/errors.ts";
import { findFleet } from "../shared/open-fleet.ts";
import { type StackOption, splitAtDashes, stackCommand } from "../shared/options.ts";

export interface LaunchFlags extends StackOption {
  readonly confirm?: boolean;
  readonly like?: string;
  readonly pool?: string;
  readonly name?: string;
  readonly detach?: boolean;
}

export function registerLaunch(program: Command): void {
  stackCommand(
    program,
    "launch",
    "Run the current folder once, with no edit to the config. Only shows what it would do, unless confirmed.",
    "tpu-fleet launch --confirm -- python eval.py",
    "tpu-fleet launch --like lab/train --name long --detach --confirm -- python train.py --steps 90000",
  )
    .usage("[options] -- <command...>")
    .argument("[command...]", "one word is a line for bash, and several reach the program as typed")
    .option("--confirm", "really do it")
    .option("--like <role>", "with that role's workdir, set-up, variables, secrets, outputs and pool")
    .option("--pool <name>", "the pool to run in (default: the only one)")
    .option("--name <name>", "what other commands know it by (default: after its script)")
    .option("-d, --detach", "do not wait for it")
    .option("--json", "print its name and run, and how it ended")
    .action(async (words: string[], flags: LaunchFlags) => {
      const { before, after } = splitAtDashes(words);
      if (before.length > 0 || after.join("").trim() === "")
        throw new UserError("Put the command after --, as in: tpu-fleet launch --confirm -- python eval.py");
      const [session, { launch }] = await Promise.all([findFleet(flags.stack), import("./launch.ts")]);
      if (!session)
        throw new UserError(
          "This stack has no fleet yet: run tpu-fleet up --confirm first. That starts no role that has count: 0, and no TPU in a pool with idle: release.",
        );
      await launch(session, after, flags);
    });
}
