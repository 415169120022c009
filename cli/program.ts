import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Command, InvalidArgumentError } from "commander";
import { packageRoot } from "../host/package-root.ts";
import { registerCp } from "./cp/command.ts";
import { registerDemo } from "./demo/command.ts";
import { registerDown } from "./down/command.ts";
import { registerFetch } from "./fetch/command.ts";
import { registerHook } from "./hook.ts";
import { registerInit } from "./init/command.ts";
import { registerJobs } from "./jobs/command.ts";
import { registerLaunch } from "./launch/command.ts";
import { registerLogs } from "./logs/command.ts";
import { registerReplace } from "./replace/command.ts";
import { registerReport } from "./report/command.ts";
import { registerRestart } from "./restart/command.ts";
import { registerRun } from "./run/command.ts";
import { registerSandbox } from "./sandbox.ts";
import { registerBootstrap } from "./setup/command.ts";
import { registerSsh } from "./ssh.ts";
import { registerSshConfig } from "./ssh-config/command.ts";
import { registerStatus } from "./status/command.ts";
import { registerStop } from "./stop/command.ts";
import { registerUp } from "./up/command.ts";
import { registerWait } from "./wait/command.ts";
import { registerWatch } from "./watch/command.ts";

/** As git does: at once, so that a second -C starts from the first. */
function enter(folder: string): string {
  try {
    process.chdir(folder);
  } catch (error) {
    const isDenied = (error as NodeJS.ErrnoException).code === "EACCES";
    throw new InvalidArgumentError(
      `${isDenied ? "You may not enter it" : "There is no such folder"}, from ${process.cwd()}.`,
    );
  }
  process.env.PWD = process.cwd();
  return folder;
}

export const program = new Command("tpu-fleet")
  .description("Keep a fleet of Cloud TPU VMs and pods working.")
  .version(
    JSON.parse(readFileSync(join(packageRoot, "package.json"), "utf8")).version,
    "--version",
    "print the version",
  )
  .option("-C <dir>", "act as if started in that folder", enter)
  .exitOverride()
  .configureHelp({ subcommandTerm: (command) => command.name(), showGlobalOptions: true })
  .showHelpAfterError("(add --help for usage and examples)")
  .addHelpText(
    "after",
    `
Example:
  tpu-fleet demo

Exit codes: 0 done, 1 failed, 124 wait timed out, 130 interrupted. ssh and wait pass on the remote code.`,
  );
registerUp(program);
registerLaunch(program);
registerStop(program);
registerDown(program);
registerWatch(program);
registerStatus(program);
registerJobs(program);
registerLogs(program);
registerWait(program);
registerFetch(program);
registerReport(program);
registerRun(program);
registerSsh(program);
registerSshConfig(program);
registerCp(program);
registerRestart(program);
registerReplace(program);
registerInit(program);
registerBootstrap(program);
registerDemo(program);
registerSandbox(program);
registerHook(program);
