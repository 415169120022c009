import { UserError } from "../fleet/errors.ts";
import { program } from "./program.ts";
import { exitCodes } from "./shared/options.ts";
import { exitWhenFlushed } from "./shared/terminal.ts";

// A reader that has seen enough, as in `| head`, must not crash a command that is changing the fleet.
for (const stream of [process.stdout, process.stderr])
  stream.on("error", (error: NodeJS.ErrnoException) => {
    if (error.code !== "EPIPE") process.exitCode = exitCodes.failed;
  });

try {
  await program.parseAsync();
} catch (error) {
  if (!(error instanceof UserError)) throw error;
  console.error(`error: ${error.message}`);
  process.exitCode ||= exitCodes.failed;
}
await exitWhenFlushed();
