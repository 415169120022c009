// A job that names its folder after the time of day starts from nothing after each preemption.
import type { Config } from "./config/schema.ts";
import type { Role } from "./roles.ts";

/** The shell's ways to read the clock, and Hydra's. */
const clock = /\$\(\s*date\b[^)]*\)|`\s*date\b[^`]*`|\$\{?EPOCH(?:SECONDS|REALTIME)\}?|\$\{now:[^}]*\}/g;
/** A word with a slash in it, or the value of a setting such as `--output-dir` or `run_name`. */
const pathAroundClock = /\/\S*\0|\0\S*\/|(?:dir|directory|path|out|output|name|id|ckpt|checkpoint)[= ]\S*\0/i;
const logFile = /\S*\0\S*\.(?:log|txt|out|err)\b/g;

function namesPathAfterClock(command: string): boolean {
  let marked = command.replace(/^\s*#.*$/gm, "").replace(clock, "\0");
  for (const [, name] of marked.matchAll(/(?:^|[\s;&(])(\w+)=\S*\0/g))
    marked = marked.replace(new RegExp(`\\$\\{?${name}\\b\\}?`, "g"), "\0");
  return pathAroundClock.test(marked.replace(logFile, ""));
}

export function clockWarnings(roles: readonly Role[], { quota }: Config): string[] {
  const mayBePreempted = (pool: string): boolean => ["spot", "preemptible"].includes(quota[pool]?.capacity ?? "");
  return roles
    .filter(({ enabled, pools, command = "" }) => enabled && pools.some(mayBePreempted) && namesPathAfterClock(command))
    .map(
      ({ id }) =>
        `The command of ${id} names a path after the clock, so after a preemption it will not find its checkpoints. Use $FLEET_RUN_ID, which stays the same.`,
    );
}
