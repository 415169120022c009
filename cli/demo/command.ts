import { mkdtempSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Command } from "commander";
import { UserError } from "../../fleet/errors.ts";

export function registerDemo(program: Command): void {
  program
    .command("demo")
    .description("See a small fleet launched, preempted, healed and released, with no cloud account.")
    .addHelpText("after", "\nIt exits with 1 if any stage did not happen.\n\nExample:\n  tpu-fleet demo")
    .action(demo);
}

async function demo(): Promise<void> {
  const [{ startSandbox }, { Terminal }, { writeProject }, { tour }] = await Promise.all([
    import("../../sandbox/client.ts"),
    import("./terminal.ts"),
    import("./project.ts"),
    import("./tour.ts"),
  ]);
  // Every signal is caught, not just the first: under `npm start`, one Ctrl-C arrives twice.
  const stop = new AbortController();
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => stop.abort());
  process.stdout.on("error", () => stop.abort());

  const scratch = realpathSync(mkdtempSync(join(tmpdir(), "tpu-fleet-demo-")));
  try {
    const sandbox = await startSandbox({ dir: join(scratch, "sandbox") });
    try {
      const project = writeProject(join(scratch, "project"));
      await tour(new Terminal(project.dir, sandbox.env, stop.signal), project, () => sandbox.nodes());
    } finally {
      await sandbox.stop();
    }
  } catch (error) {
    throw stop.signal.aborted ? new UserError("The demo was interrupted, and has cleaned up.") : error;
  } finally {
    rmSync(scratch, { recursive: true, force: true, maxRetries: 3 });
  }
}
