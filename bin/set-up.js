// Makes a fresh clone ready for its npm scripts. It runs before any package is installed, so it imports none.
import "./check-node.js";
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const readJson = (...path) => JSON.parse(readFileSync(join(root, ...path), "utf8"));

/** By versions, not by file times, which every `git checkout` changes. */
function isInstalled() {
  // npm writes this last, so an install that was cut short has none.
  if (!existsSync(join(root, "node_modules", ".package-lock.json"))) return false;
  return Object.entries(readJson("package-lock.json").packages).every(([path, { version, optional }]) =>
    existsSync(join(root, path, "package.json"))
      ? !path || readJson(path, "package.json").version === version
      : optional,
  );
}

function install() {
  console.error("Installing this checkout's packages with npm ci.");
  // No package needs its install script, and that of @pulumi/command would download a plugin.
  const flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=warn"];
  // The npm command that started this hands down its own settings.
  flags.push("--include=dev", "--no-global", "--no-dry-run");
  const { status, error } = spawnSync("npm", ["ci", ...flags], {
    cwd: root,
    stdio: ["ignore", process.stderr, process.stderr],
    timeout: 15 * 60_000,
  });
  if (status !== 0) throw new Error(`npm ci failed${error ? `: ${error.message}` : "."}`);
}

try {
  if (!isInstalled()) install();
  if (process.argv.includes("--engine")) {
    (await import("tsx/esm/api")).register();
    await (await import("../sandbox/engine.ts")).ensureEngine();
  }
} catch (error) {
  console.error(`error: ${error.message}`);
  process.exitCode = 1;
}
