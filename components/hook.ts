import { join, relative } from "node:path";
import { packageRoot } from "../host/package-root.ts";
import { quote } from "../host/scripts.ts";

/** A shell command for a local Command. The path is relative, so that it still holds on the watchdog's machine. */
export function hookCommand(verb: "request" | "withdraw" | "handover" | "sweep"): string {
  return `node ${quote(relative(process.cwd(), join(packageRoot, "bin/tpu-fleet.js")))} hook ${verb}`;
}
