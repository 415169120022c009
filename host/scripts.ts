import { readFileSync } from "node:fs";
import { join } from "node:path";
import { quote } from "../fleet/text.ts";
import { packageRoot } from "./package-root.ts";

function source(file: string): string {
  return readFileSync(join(packageRoot, "host", file), "utf8");
}

/** A program that the runner hands to another interpreter. Its comments would only clutter the process list. */
export function bareSource(file: string): string {
  return source(file).replace(/^ *#.*\n/gm, "");
}

function assemble(parts: readonly string[], embedded: readonly string[]): string {
  const variables = embedded.map((file) => `${file.replace(/\W/g, "_")}=${quote(bareSource(file))}\n`);
  return ["#!/bin/bash\n", ...variables, ...parts.map((part) => source(`${part}.sh`))].join("\n");
}

const shared = ["base", "tree", "record", "images", "containers", "environment"];
const supervising = ["output", "chips", "notices", "prepare", "causes", "started-containers", "signals", "supervise"];
const commands = [
  "fence",
  "service",
  "lifecycle",
  "report",
  "pulse",
  "workdir",
  "packages",
  "mounts",
  "setup",
  "builds",
  "init",
  "tasks",
  "attempts",
  "outputs",
  "sync",
  "results",
  "main",
];
const programs = [
  "adopt.pl",
  "pump.pl",
  "leftovers.pl",
  "logs.pl",
  "outputs.pl",
  "sync.pl",
  "terminate.sh",
  "command.sh",
  "strict.sh",
  "label-containers.sh",
];
let runner: string | undefined;
let execLibrary: string | undefined;

/** The text of `~/.tpu-fleet/runner`. */
export function runnerScript(): string {
  runner ??= assemble([...shared, ...supervising, ...commands], programs);
  return runner;
}

/** Defines `command_exec`, for a host that may have no runner. */
export function execScript(): string {
  execLibrary ??= assemble([...shared, "exec"], []);
  return execLibrary;
}
