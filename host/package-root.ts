import { existsSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { fileURLToPath } from "node:url";

const above = dirname(dirname(fileURLToPath(import.meta.url)));

/** The folder that holds package.json, whether this runs from the sources or from dist/. */
export const packageRoot: string = basename(above) === "dist" ? dirname(above) : above;

/** An installed package has no sources. */
export const isCheckout = (): boolean => existsSync(join(packageRoot, "cli"));

/** The path of our command from a project's folder. It is absolute, and holds here only, if the project lacks us. */
export function cliPath(project: string): string {
  const installed = "node_modules/tpu-fleet/bin/tpu-fleet.js";
  const own = join(packageRoot, "bin/tpu-fleet.js");
  if (existsSync(join(project, installed))) return installed;
  return relative(project, own).startsWith("..") ? own : relative(project, own);
}
