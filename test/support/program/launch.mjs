// Stands between Node and the SDK's runner: node launch.mjs RUNNER FLAGS... PROGRAM
// Loading is most of a small fleet's run, so the usual program comes from a bundle. Any other is loaded as a user's is.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { runBundled } from "../../../bin/bundled.js";

const here = import.meta.dirname;
const root = join(here, "../../..");
const usual = readFileSync(join(root, "index.ts"), "utf8").replace("./components", join(root, "components"));
/** The SDK loads a compiler and much of npm for these, and a Fleet uses none of them. */
const without = /^\.\/(automation|closure\/(serializeClosure|codePaths))$/;

process.argv.splice(1, 1);
if (readFileSync("index.ts", "utf8") === usual) {
  process.argv[process.argv.length - 1] = join(here, "from-bundle.cjs");
  await runBundled(join(here, "with-runner.mjs"), without);
} else {
  await import("tsx/esm");
  createRequire(import.meta.url)(process.argv[1]);
}
