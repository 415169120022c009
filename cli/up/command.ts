import type { Command } from "commander";
import { selectedStack } from "../../stack/pulumi.ts";
import { type StackOption, stackCommand } from "../shared/options.ts";

export function registerUp(program: Command): void {
  stackCommand(
    program,
    "up",
    "Make the fleet match its config. Only shows what it would do, unless confirmed.",
    "tpu-fleet up",
    "tpu-fleet up --confirm",
  )
    .option("--confirm", "really do it")
    .action(async (flags: StackOption & { confirm?: boolean }) => {
      const stack = flags.stack ?? (await selectedStack());
      await (await import("./preflight.ts")).preflightFirstRun(stack);
      if (flags.confirm) await (await import("./apply.ts")).apply(stack);
      else await (await import("./preview.ts")).preview(stack);
    });
}
