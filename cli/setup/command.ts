import type { Command } from "commander";
import { verboseHelp } from "../shared/changes.ts";
import { type StackOption, stackCommand } from "../shared/options.ts";
import type { SetupFlags } from "./setup-stack.ts";

export function registerBootstrap(program: Command): void {
  stackCommand(
    program,
    "bootstrap",
    "Prepare the Google Cloud project: APIs, buckets, accounts and firewall. Only shows that, unless confirmed.",
    "tpu-fleet bootstrap",
    "tpu-fleet bootstrap --confirm",
  )
    .option("--confirm", "really do it")
    .option("--verbose", verboseHelp)
    .action(async (flags: StackOption & SetupFlags) => (await import("./bootstrap.ts")).bootstrap(flags.stack, flags));
}
