import { type Command, InvalidArgumentError } from "commander";
import { UserError } from "../../fleet/errors.ts";

export interface StackOption {
  readonly stack?: string;
}

export interface HostOptions extends StackOption {
  readonly numbers?: readonly string[];
}

/** As timeout(1) and the shell report them. docs/commands.md lists them. */
export const exitCodes = { failed: 1, timedOut: 124, interrupted: 130, readerGone: 141 } as const;

/** A command that acts on a stack, with an example in its help. */
export function stackCommand(program: Command, name: string, description: string, ...examples: string[]): Command {
  return program
    .command(name)
    .description(description)
    .option("-s, --stack <name>", "the Pulumi stack (default: the selected one)")
    .addHelpText(
      "after",
      `\nExample${examples.length > 1 ? "s" : ""}:\n${examples.map((line) => `  ${line}`).join("\n")}`,
    );
}

export const selectorHelp = "hosts, slices, pools, deployments, deployment/role, alpha-5..10, or values such as LR=0.1";

/** A command that acts on some of a stack's hosts. */
export function hostCommand(program: Command, name: string, description: string, ...examples: string[]): Command {
  const addRange = (typed: string, earlier: readonly string[] = []): string[] => {
    if (!typed.split(",").every((part) => /^ *[\d*-]+ *$/.test(part)))
      throw new InvalidArgumentError("Give host numbers, as in 5, 5-10, 5-, -10 or *. A name needs no -n.");
    return [...earlier, typed];
  };
  return stackCommand(program, name, description, ...examples).option(
    "-n, --numbers <range>",
    "hosts by number, from 1: 5, 5-10, 5-, -10 or *",
    addRange,
  );
}

export const selectorsOf = (names: readonly string[], { numbers = [] }: HostOptions): string[] => [
  ...names,
  ...numbers,
];

/** Commander runs the words on both sides of `--` together. */
export function splitAtDashes(words: readonly string[]): { before: string[]; after: string[] } {
  const dashes = process.argv.indexOf("--");
  const at = dashes < 0 ? words.length : words.length - (process.argv.length - dashes - 1);
  return { before: words.slice(0, Math.max(0, at)), after: words.slice(at) };
}

/** An option's parser. */
export function wholeNumber(least: number, most: number): (typed: string) => number {
  return (typed) => {
    if (/^\d+$/.test(typed) && least <= Number(typed) && Number(typed) <= most) return Number(typed);
    throw new InvalidArgumentError(`Give a whole number from ${least} to ${most}.`);
  };
}

/** In milliseconds. */
export async function timeoutOf(typed: string | undefined): Promise<number | undefined> {
  if (typed === undefined) return undefined;
  const ms = (await import("../../fleet/config/fields.ts")).readDuration(typed);
  // Node's timers fire at once past 24.8 days.
  if (ms && ms <= 24 * 86_400_000) return ms;
  throw new UserError(`--timeout is "${typed}"; give a time of up to 24 days, such as 90s, 5m or 1.5h.`);
}

/** Aborted by the first Ctrl-C or SIGTERM. A second one ends the process at once. */
export function interruption(): AbortSignal {
  const controller = new AbortController();
  for (const signal of ["SIGINT", "SIGTERM"])
    process.once(signal, () => controller.abort(`it was interrupted (${signal})`));
  return controller.signal;
}

/** For a command that exists for its output: aborted when that is no longer read, as after `| head`. */
export function readerGone(): AbortSignal {
  const controller = new AbortController();
  process.stdout.once("error", () => controller.abort("its output is no longer read"));
  return controller.signal;
}

export const discardHelp = "delete slices even if their outputs cannot be saved";
