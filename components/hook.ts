import { join, relative } from "node:path";
import { quote } from "../fleet/text.ts";
import { cliPath, packageRoot } from "../host/package-root.ts";
import { readRun } from "../stack/run-folder.ts";
import type { TeardownStep } from "../stack/teardown.ts";

/** A shell command for a local Command. The path is relative, so that it still holds on the watchdog's machine. */
export function hookCommand(verb: "request" | "withdraw" | TeardownStep): string {
  const fromHere = relative(process.cwd(), join(packageRoot, "bin/tpu-fleet.js"));
  // A repair may be running in a copy of the project, whose packages are a link.
  return `node ${quote(readRun().kind === "repair" ? cliPath(process.cwd()) : fromHere)} hook ${verb}`;
}
