// Pulumi's commands, on a state that another run may be writing.
import { readdir, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { StackGone, UserError } from "../fleet/errors.ts";
import { findBackend } from "./location.ts";
import { outputOf, type PulumiOptions, type PulumiResult, spawnPulumi } from "./spawn.ts";

/** Said before the command has done anything. */
const metEmptySidecar = /^error: (failed to load checkpoint: )?EOF$/m;
const mostTries = 5;

/** How a command says that another holds the stack. */
export const lockedWords = /currently locked|currently in progress/;

export async function runPulumi(args: readonly string[], options?: PulumiOptions): Promise<PulumiResult> {
  for (let tries = 1; ; tries++) {
    const result = await (takesLock(args) ? spawnNoted : spawnPulumi)(args, options);
    if (result.ok || !metEmptySidecar.test(result.stderr) || tries === mostTries) return result;
    await removeEmptySidecars();
  }
}

const takesLock = ([verb = "", object]: readonly string[]): boolean =>
  ["up", "destroy", "refresh", "import"].includes(verb) || (verb === "stack" && object === "import");

/** The run never waits for its note. Until that is written, its lock is only one that no one clears. */
async function spawnNoted(args: readonly string[], options?: PulumiOptions): Promise<PulumiResult> {
  const [from, ended] = [Date.now(), new AbortController()];
  let mayLeaveLock = true;
  const note = async (pid: number): Promise<void> => {
    // Google's client is slow to load, and many commands take no lock.
    const remove = await (await import("./lock-notes.ts")).keepNote(
      options?.env?.PULUMI_BACKEND_URL,
      pid,
      from,
      args.includes("--message") ? String(args[args.indexOf("--message") + 1]) : "tpu-fleet command",
      ended.signal,
    );
    if (!mayLeaveLock) await remove?.();
  };
  try {
    const result = await spawnPulumi(args, { ...options, onSpawn: (pid) => void note(pid).catch(() => {}) });
    mayLeaveLock = !result.ok && !lockedWords.test(result.stderr);
    return result;
  } finally {
    ended.abort();
  }
}

/**
 * A file:// backend replaces the state in one step, but first empties and refills the `.attrs` file beside it.
 * Nothing can read the state meanwhile, nor ever again if the writer is killed. Pulumi does without a missing one.
 */
async function removeEmptySidecars(): Promise<void> {
  const { scheme, place } = await findBackend();
  if (scheme !== "file") return;
  const folder = join(place, ".pulumi/stacks");
  for (const name of await readdir(folder, { recursive: true })) {
    const file = join(folder, name);
    if (name.endsWith(".attrs") && (await stat(file).catch(() => {}))?.size === 0) await rm(file, { force: true });
  }
}

/** For a short command that must succeed. Returns its stdout. */
export async function askPulumi(args: readonly string[], options?: PulumiOptions): Promise<string> {
  return outputOf(args, await runPulumi(args, options));
}

/** For a `catch`. What a stack has saved outlasts `pulumi stack rm`. */
export function undefinedIfNoStack(error: unknown): undefined {
  if (!(error instanceof StackGone)) throw error;
}

export const stackFlag = (stack: string | undefined): string[] => (stack ? ["--stack", stack] : []);

/** With its secrets in plain text. Only `parseState` reads it. */
export const exportState = (stack: string | undefined): Promise<string> =>
  askPulumi(["stack", "export", "--show-secrets", ...stackFlag(stack)]);

/** A command that runs for long pins this, so that a later `pulumi stack select` does not turn it on another fleet. */
export async function selectedStack(): Promise<string> {
  // Listing the stacks would read the state of each.
  const result = await runPulumi(["stack", "--show-name"]);
  if (!result.ok && /no stack selected|pass.* --stack|no stack named/i.test(result.stderr))
    throw new UserError("No stack is selected. Pass --stack, or run pulumi stack select or pulumi stack init.");
  return outputOf(["stack"], result).trim();
}
