import type { Command } from "commander";
import { UserError } from "../../fleet/errors.ts";
import { selectedStack } from "../../stack/pulumi.ts";
import type { StackOption } from "../shared/options.ts";
import { stackCommand } from "../shared/options.ts";
import type { FetchOptions } from "./fetch.ts";

export function registerFetch(program: Command): void {
  stackCommand(
    program,
    "fetch",
    "Bring saved outputs, sync folders and logs home, into a folder for each replica. It works after down too.",
    "tpu-fleet fetch llm/train results/   # into results/llm.train.0/",
    "tpu-fleet fetch '*' results/",
    "tpu-fleet fetch --watch lrs results/ # and beside it: tensorboard --logdir results",
  )
    .usage("[options] <selector...> <dir>")
    .argument("<words...>", "deployments, roles, replicas or the hosts that they ran on; and then the folder")
    .option("--run <id>", "that run, and not the latest; see tpu-fleet jobs --all")
    .option("--watch", "keep the folder fresh, with new points and runs too, until Ctrl-C")
    .option("--json", "print what was fetched as JSON; with --watch, a line for each round that has news")
    .action(async (words: string[], flags: StackOption & FetchOptions) => {
      const [selectors, dir] = [words.slice(0, -1), words.at(-1)];
      if (!dir || (selectors.length === 0 && !flags.run))
        throw new UserError("Name what to fetch and then a folder, as in: tpu-fleet fetch '*' results/");
      await (await import("./fetch.ts")).fetchResults(flags.stack ?? (await selectedStack()), selectors, dir, flags);
    });
}
