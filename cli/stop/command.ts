import type { Command } from "commander";
import { UserError } from "../../fleet/errors.ts";
import { openFleet } from "../shared/open-fleet.ts";
import { type HostOptions, hostCommand, selectorHelp, selectorsOf } from "../shared/options.ts";

export function registerStop(program: Command): void {
  hostCommand(
    program,
    "stop",
    "End runs, save what they have and free their seats. Only shows what it would do, unless confirmed.",
    "tpu-fleet stop lab/train --confirm",
    "tpu-fleet stop lrs LR=5.0 SEED=1 --confirm",
  )
    .argument("[selector...]", `${selectorHelp} (default: your own jobs)`)
    .option("--confirm", "really do it")
    .option("--json", "print what is stopped")
    .action(async (names: string[], flags: HostOptions & { confirm?: boolean }) => {
      const number = names.find((name) => /^[\d.]+$/.test(name));
      if (number)
        throw new UserError(`${number} alone is unclear. Write NAME=${number} for points, or -n ${number} for a host.`);
      const [session, { stop }] = await Promise.all([openFleet(flags.stack), import("./stop.ts")]);
      await stop(session, selectorsOf(names, flags), Boolean(flags.confirm));
    });
}
