import { CommanderError } from "commander";
import { messageOf, UserError } from "../fleet/errors.ts";
import { program } from "./program.ts";
import { exitCodes } from "./shared/options.ts";
import { endJson } from "./shared/output.ts";
import { exitWhenFlushed } from "./shared/terminal.ts";

// A reader that has seen enough, as in `| head`, must not crash a command that is changing the fleet.
for (const stream of [process.stdout, process.stderr])
  stream.on("error", (error: NodeJS.ErrnoException) => {
    if (error.code !== "EPIPE") process.exitCode = exitCodes.failed;
  });
process.on("uncaughtExceptionMonitor", (error) => endJson(messageOf(error)));

try {
  await program.parseAsync();
  endJson(process.exitCode ? `The command ended with exit code ${process.exitCode}.` : undefined);
} catch (error) {
  if (error instanceof CommanderError) {
    // Commander has printed its own message, or the help or version that was asked for.
    process.exitCode = error.exitCode;
  } else if (error instanceof UserError) {
    console.error(`error: ${error.message}`);
    process.exitCode ||= exitCodes.failed;
  } else throw error;
  if (process.exitCode) endJson(error.message.replace(/^error: /, ""));
}
await exitWhenFlushed();
