import { existsSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

const above = dirname(dirname(fileURLToPath(import.meta.url)));

/** The folder that holds package.json, whether this runs from the sources or from dist/. */
export const packageRoot: string = basename(above) === "dist" ? dirname(above) : above;

/** An installed package has no sources. */
export const isCheckout = (): boolean => existsSync(join(packageRoot, "cli"));
