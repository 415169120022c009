import type { Command } from "commander";
import { selectedStack } from "../../stack/pulumi.ts";
import { type StackOption, stackCommand } from "../shared/options.ts";
import { unitFor } from "./unit.ts";

interface WatchFlags extends StackOption {
  readonly once?: boolean;
  readonly testNotify?: boolean;
  readonly printUnit?: boolean;
}

export function registerWatch(program: Command): void {
  stackCommand(
    program,
    "watch",
    "Keep the fleet working: restart jobs, and replace slices that are lost.",
    "tpu-fleet watch --stack prod",
  )
    .option("--once", "put right what is wrong now, wait for that, and exit")
    .option("--test-notify", "send a trial message through watchdog.webhook, ping and notify")
    .option("--print-unit", "print a systemd unit that runs this command")
    .action(async (flags: WatchFlags) => {
      const stack = flags.stack ?? (await selectedStack());
      if (flags.printUnit) console.log(unitFor(stack));
      else if (flags.testNotify) await (await import("./test-notify.ts")).testNotify(stack);
      else await (await import("./watch.ts")).watch(stack, Boolean(flags.once));
    });
}
