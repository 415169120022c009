// Usage: node run.js MODULE [ARGS...], which is `node MODULE [ARGS...]` with a quick start, and takes TypeScript.
import { resolve } from "node:path";
import { runBundled } from "./bundled.js";

process.argv.splice(1, 1);
await runBundled(resolve(process.argv[1]));
