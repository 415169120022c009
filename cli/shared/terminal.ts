// Results go to stdout and progress to stderr, with colour only for a person at a terminal.
import { once } from "node:events";
import type { Tone } from "../status/text.ts";

const codes: Record<Tone, number> = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33 };
const progressEveryMs = 10_000;

export const isTerminal = (stream: NodeJS.WriteStream): boolean => Boolean(stream.isTTY) && process.env.TERM !== "dumb";

export function paint(tone: Tone, text: string, stream: NodeJS.WriteStream = process.stdout): string {
  return isTerminal(stream) && !process.env.NO_COLOR ? `\x1b[${codes[tone]}m${text}\x1b[0m` : text;
}

const drains = new Map<NodeJS.WriteStream, Promise<unknown>>();

/** Returns a promise while the reader is behind, so that the hosts can be held back. */
export function write(stream: NodeJS.WriteStream, text: string): Promise<unknown> | undefined {
  if (stream.write(text) || !stream.writableNeedDrain) return undefined;
  const forget = (): boolean => drains.delete(stream);
  if (!drains.has(stream)) drains.set(stream, once(stream, "drain").then(forget, forget));
  return drains.get(stream);
}

/** Prints lines with their host's name before each, lined up for all of `hosts`, and then any `values` of their point. */
export function labeller(
  hosts: readonly string[],
): (
  stream: NodeJS.WriteStream,
  host: string,
  lines: readonly string[],
  values?: string,
) => Promise<unknown> | undefined {
  const width = Math.max(0, ...hosts.map((host) => host.length));
  return (stream, host, lines, values) => {
    const label = paint("dim", `${host.padEnd(width)}${values ? ` ${values}` : ""} |`, stream);
    return write(stream, lines.map((line) => `${label} ${line}\n`).join(""));
  };
}

/** Says every so often what `work` is still waiting for. */
export async function withProgress<T>(work: Promise<T>, describe: () => string | undefined): Promise<T> {
  const began = Date.now();
  const timer = setInterval(() => {
    const line = describe();
    if (line) console.error(paint("dim", `[${Math.round((Date.now() - began) / 1000)}s] ${line}`, process.stderr));
  }, progressEveryMs);
  return work.finally(() => clearInterval(timer));
}

/** Dials that were given up on would keep the process alive until they time out. */
export async function exitWhenFlushed(): Promise<never> {
  await Promise.all([process.stdout, process.stderr].map((stream) => new Promise((done) => stream.write("", done))));
  process.exit();
}
