// One command on one host, at most once.

import type { Reach } from "../../cloud/ssh/reach.ts";
import { groupBy } from "../../fleet/collections.ts";
import { SshError, UserError } from "../../fleet/errors.ts";
import type { Target } from "../../fleet/host-status.ts";
import type { Env } from "../../fleet/job.ts";
import { locate } from "../../fleet/layout.ts";
import type { Desired } from "../../fleet/ledger.ts";
import { quote, span } from "../../fleet/text.ts";
import { type ExecOptions, exec } from "../../host/protocol.ts";
import { withoutGreeting } from "../shared/greeting.ts";
import { Lines } from "../shared/lines.ts";

export type Stream = "stdout" | "stderr";

interface RunRequest extends ExecOptions {
  readonly desired: Desired;
  readonly signal: AbortSignal;
  readonly onLines: (stream: Stream, lines: string[]) => unknown;
}

/** The host ends the command itself. This is for one that has stopped answering meanwhile. */
const timeoutSlackMs = 15_000;
const mostFoldedChars = 256 * 1024;

/** A single word is a line for the shell. Several reach the program exactly as they were typed. */
export const shellLine = (words: readonly string[]): string =>
  words.length === 1 ? words.join("") : words.map(quote).join(" ");

/** A name alone takes its value from `own`, which keeps a secret off the command line. */
export function parseEnv(entries: readonly string[], own: NodeJS.ProcessEnv): Env {
  return Object.fromEntries(
    entries.map((entry) => {
      const [, name, given] = /^([A-Za-z_]\w*)(?:=(.*))?$/s.exec(entry) ?? [];
      if (!name)
        throw new UserError(`--env ${entry.split("=")[0]}: write NAME=VALUE, with letters, digits and _ in the name`);
      const value = given ?? own[name];
      if (value === undefined) throw new UserError(`--env ${name}: it is not set here; write ${name}=VALUE`);
      return [name, value];
    }),
  );
}

/** Throws unless it exits 0, and says whether it ran. */
export async function runOn(reach: Reach, target: Target, request: RunRequest): Promise<void> {
  const { desired, signal, onLines, timeoutMs } = request;
  const env = { FLEET_HOST: target.host, FLEET_SLICE: locate(target.host).slice, ...request.env };
  const stdout = new Lines(desired, (lines) => onLines("stdout", lines));
  const stderr = new Lines(desired, (lines) => onLines("stderr", lines));
  let sentAt: number | undefined;
  try {
    signal.throwIfAborted();
    const { code } = await reach.visit(target, (connection) => {
      sentAt = Date.now();
      const { call, onStdout } = withoutGreeting(exec({ ...request, env }), stdout.push);
      return connection.run(call, {
        onStdout,
        onStderr: stderr.push,
        keepStdinOpen: true,
        timeoutMs: timeoutMs && timeoutMs + timeoutSlackMs,
      });
    });
    const timedOut = code === 124 && timeoutMs && Date.now() - (sentAt ?? 0) >= timeoutMs;
    if (code !== 0) throw new UserError(timedOut ? `timed out after ${span(timeoutMs)}` : `exited ${code}`);
  } catch (error) {
    if (error instanceof UserError && !(error instanceof SshError)) throw error;
    if (signal.aborted) throw new UserError(sentAt ? "interrupted" : "not run");
    if (!(error instanceof SshError)) throw error;
    throw new UserError(`${error.message}; ${sentAt ? "it may have run, and is not run again" : "not run"}`);
  } finally {
    stdout.end();
    stderr.end();
  }
}

/** Gathers each host's output, so that hosts that said the same can be shown once. */
export class Fold {
  private readonly texts = new Map<string, string>();

  add(host: string, lines: readonly string[]): void {
    const before = this.texts.get(host) ?? "";
    if (before.length > mostFoldedChars) return;
    const text = `${before}${lines.join("\n")}\n`;
    const cut = text.length > mostFoldedChars;
    this.texts.set(
      host,
      cut ? `${text.slice(0, mostFoldedChars)}\n[cut short: run without --fold for all of it]\n` : text,
    );
  }

  /** The commonest first, which leaves the odd ones at the bottom of the screen. */
  groups(hosts: readonly string[]): [text: string, hosts: string[]][] {
    const groups = [...groupBy(hosts, (host) => this.texts.get(host) ?? "")].filter(([text]) => text);
    return groups.sort(([, a], [, b]) => b.length - a.length);
  }
}
