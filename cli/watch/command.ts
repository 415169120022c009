import { type Command, Option } from "commander";
import { UserError } from "../../fleet/errors.ts";
import { selectedStack } from "../../stack/pulumi.ts";
import { type StackOption, stackCommand } from "../shared/options.ts";
import { unitFor } from "./unit.ts";

interface WatchFlags extends StackOption {
  readonly deploy?: boolean;
  readonly remove?: boolean;
  readonly confirm?: boolean;
  readonly verbose?: boolean;
  readonly once?: boolean;
  readonly testNotify?: boolean;
  readonly printUnit?: boolean;
  readonly rehearse?: string;
}

const otherModes = ["once", "testNotify", "printUnit"];

export function registerWatch(program: Command): void {
  stackCommand(
    program,
    "watch",
    "Keep the fleet working: restart jobs, and replace slices that are lost.",
    "tpu-fleet watch --stack prod",
    "tpu-fleet watch --deploy --confirm",
  )
    .addOption(new Option("--deploy", "run it on a small VM, or upgrade the one there").conflicts(otherModes))
    .addOption(new Option("--remove", "delete that VM").conflicts(["deploy", ...otherModes]))
    .option("--confirm", "really deploy or remove it; otherwise that is only shown")
    .option("--verbose", "with --deploy or --remove, show each step of Pulumi's")
    .option("--once", "put right what is wrong now, wait for that, and exit")
    .option("--test-notify", "send a trial message through watchdog.webhook, ping and notify")
    .option("--print-unit", "print a systemd unit that runs this command")
    .addOption(new Option("--rehearse <deployment>", "for the start-up script of that VM").hideHelp())
    .action(async (flags: WatchFlags) => {
      const stack = flags.stack ?? (await selectedStack());
      if (flags.deploy) await (await import("../setup/deploy.ts")).deploy(stack, flags);
      else if (flags.remove) await (await import("../setup/deploy.ts")).remove(stack, flags);
      else if (flags.confirm) throw new UserError("--confirm goes with --deploy or --remove. Plain watch needs none.");
      else if (flags.printUnit) console.log(unitFor(stack));
      else if (flags.rehearse) await (await import("./rehearse.ts")).rehearse(stack, flags.rehearse);
      else if (flags.testNotify) await (await import("./test-notify.ts")).testNotify(stack);
      else await (await import("./watch.ts")).watch(stack, Boolean(flags.once));
    });
}
