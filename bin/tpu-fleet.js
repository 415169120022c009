#!/usr/bin/env node
import "./check-node.js";
import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";

// A checkout runs its sources, so that an edit needs no build. The package ships only dist/.
const source = new URL("../cli/main.ts", import.meta.url);
const built = new URL("../dist/cli/main.js", import.meta.url);
if (existsSync(source)) {
  await (await import("./bundled.js")).runBundled(fileURLToPath(source));
} else if (existsSync(built)) {
  await import(built.href);
} else {
  console.error("error: this copy of tpu-fleet was not built, as happens when npm installs from git with scripts off.");
  console.error("Install it again without --ignore-scripts, or run npm pack in a clone and install that file.");
  process.exitCode = 1;
}
