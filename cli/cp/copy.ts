// Copies to and from hosts with rsync.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readdirSync, rmdirSync } from "node:fs";
import { join } from "node:path";
import { UserError } from "../../fleet/errors.ts";
import type { Target } from "../../fleet/host-status.ts";
import { markOpening, skipGreeting } from "../shared/greeting.ts";
import type { OpenSsh } from "../shared/openssh.ts";

export interface Copy {
  readonly direction: "up" | "down";
  /** Empty if the remote path began with a bare colon. */
  readonly selectors: readonly string[];
  readonly sources: readonly string[];
  readonly destination: string;
  /** No remote path begins with `~` or `/`. */
  readonly isRelative: boolean;
}

const usage = "Write tpu-fleet cp FILE SELECTOR:PATH to copy up, or tpu-fleet cp SELECTOR:PATH FOLDER to copy down.";

/** `SELECTOR:PATH` is remote. A local name with a colon in it begins with `.` or `/`. */
function remote(word: string): { selector: string; path: string; isRelative: boolean } | undefined {
  const [, selector, path = ""] = /^(?![./])([^:]*):(.*)$/s.exec(word) ?? [];
  if (selector === undefined) return undefined;
  // No remote shell sees the path, so `~` would be taken for a name. rsync starts in the home folder anyway.
  return { selector, path: path.replace(/^~(\/+|$)/, "") || ".", isRelative: !/^(~$|~?\/)/.test(path) };
}

export function parseCopy(words: readonly string[]): Copy {
  const [sources, destination = ""] = [words.slice(0, -1), words.at(-1)];
  const from = sources.flatMap((word) => remote(word) ?? []);
  const to = remote(destination);
  if (words.includes("") || sources.length === 0 || from.length !== (to ? 0 : sources.length))
    throw new UserError(usage);
  const selectors = [...new Set((to ? [to] : from).map(({ selector }) => selector))];
  if (selectors.length > 1)
    throw new UserError(`Every source must name the same hosts. For a union, write ${selectors.join(",")}:PATH.`);
  return {
    selectors: selectors.filter(Boolean),
    isRelative: (to ? [to] : from).every(({ isRelative }) => isRelative),
    ...(to
      ? { direction: "up", sources, destination: to.path }
      : { direction: "down", sources: from.map(({ path }) => path), destination }),
  };
}

/** So that neither a leading dash nor a colon means anything to rsync. */
const asPath = (path: string): string => (/^(\/|\.\/|\.$)/.test(path) ? path : `./${path}`);

/** Remote paths start at `start`, which is a path from the home folder. */
export async function copyWith(
  openSsh: OpenSsh,
  target: Target,
  { direction, sources, destination }: Copy,
  start: string,
  signal: AbortSignal,
): Promise<void> {
  const there = (path: string): string => `${target.host}:${asPath(start + path)}`;
  if (direction === "up") return rsync(openSsh, [...sources.map(asPath), there(destination)], signal);

  const folder = join(destination, target.host);
  const made = !existsSync(folder);
  mkdirSync(folder, { recursive: true });
  try {
    await rsync(openSsh, [...sources.map(there), `${asPath(folder)}/`], signal);
  } catch (error) {
    // An empty folder would pass for a host that had nothing.
    if (made && readdirSync(folder).length === 0) rmdirSync(folder);
    throw error;
  }
}

async function rsync({ config }: OpenSsh, paths: readonly string[], signal: AbortSignal): Promise<void> {
  // rsync takes a login's greeting for its own protocol, and a login's `cd` for the home folder.
  const words = ["bash", "--norc", "-o", "pipefail", "-c", `ssh "$@" | { ${skipGreeting}; }`, "bash", "-F", config];
  const shell = words.map((word) => `'${word.replaceAll("'", "''")}'`).join(" ");
  const flags = ["--recursive", "--links", "--perms", "--times", "--protect-args"];
  flags.push(`--rsh=${shell}`, `--rsync-path=${markOpening}; cd; rsync`);
  const child = spawn("rsync", [...flags, ...paths], { stdio: ["ignore", "ignore", "pipe"], signal });
  let said = "";
  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    said = (said + text).slice(0, 4000);
  });
  const [code] = await once(child, "close").catch((error: unknown) => (signal.aborted ? [] : Promise.reject(error)));
  if (code === 0) return;
  if (signal.aborted) throw new UserError("interrupted");
  // These lines only follow from the cause.
  const causes = said.split("\n").filter((line) => line && !/^rsync error:|Broken pipe/.test(line));
  throw new UserError(causes.slice(0, 5).join("\n") || `rsync exited ${code}`);
}
