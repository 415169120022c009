import type { Command } from "commander";
import { type StackOption, stackCommand } from "../shared/options.ts";

export function registerBootstrap(program: Command): void {
  stackCommand(
    program,
    "bootstrap",
    "Prepare the Google Cloud project: APIs, buckets, accounts and firewall. Only shows that, unless confirmed.",
    "tpu-fleet bootstrap",
    "tpu-fleet bootstrap --confirm",
  )
    .option("--confirm", "really do it")
    .action(async ({ stack, confirm }: StackOption & { confirm?: boolean }) =>
      (await import("./bootstrap.ts")).bootstrap(stack, Boolean(confirm)),
    );
}
