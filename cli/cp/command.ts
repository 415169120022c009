import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Command } from "commander";
import { UserError } from "../../fleet/errors.ts";
import type { Target } from "../../fleet/host-status.ts";
import { plural } from "../../fleet/text.ts";
import { FanOut, findHosts } from "../shared/fan-out.ts";
import { openFleet } from "../shared/open-fleet.ts";
import { OpenSsh, requireProgram } from "../shared/openssh.ts";
import { exitCodes, type HostOptions, hostCommand, interruption, selectorsOf } from "../shared/options.ts";
import { select } from "../shared/selection.ts";
import { withProgress } from "../shared/terminal.ts";
import { copyWith, parseCopy } from "./copy.ts";
import { findStarts, jobFoldersOf } from "./job-folder.ts";

export function registerCp(program: Command): void {
  hostCommand(
    program,
    "cp",
    "Copy files up to hosts, or down into one folder for each host.",
    "tpu-fleet cp weights.npz :data/          # to every host",
    "tpu-fleet cp src/ pod-1:src",
    "tpu-fleet cp selfplay/play:games ./out   # into out/HOST/games",
  )
    .usage("[options] <source...> <destination>")
    .argument(
      "<path...>",
      "a local path, or SELECTOR:PATH from a job's folder or a host's home; a bare colon means every host",
    )
    .action(cp);
}

async function cp(words: string[], flags: HostOptions): Promise<void> {
  const copy = parseCopy(words);
  const missing = copy.direction === "up" && copy.sources.find((source) => !existsSync(source));
  if (missing) throw new UserError(`There is no file or folder ${missing} here.`);
  requireProgram("rsync", "rsync 3");
  const session = await openFleet(flags.stack);
  const { ledger } = session;
  const { dialer } = session.hosts;
  const selection = select(ledger, selectorsOf(copy.selectors, flags));
  const located = await findHosts(session, selection);
  const jobFolders = copy.isRelative ? jobFoldersOf(ledger, selection) : new Map<string, string>();

  const signal = interruption();
  const fanOut = new FanOut(ledger, located);
  const openSsh = await OpenSsh.open(dialer, ledger.desired.privateKey);
  const notes = new Set<string>();
  const copyOne = async (target: Target): Promise<void> => {
    if (signal.aborted) throw new UserError("interrupted");
    await openSsh.admit(target);
    const { starts, note } = await findStarts(openSsh, target, copy, jobFolders.get(target.host), signal);
    for (const start of starts) await copyWith(openSsh, target, copy, start, signal);
    if (note) notes.add(note);
  };
  // Each copy logs in to the bastion for itself, and sshd drops logins past ten at once.
  const copying = fanOut.each(dialer.bastion ? 8 : 16, copyOne);
  const failures = await withProgress(copying, () => fanOut.progress()).finally(() => openSsh.close());

  const copied = plural(located.hosts.length - failures.length, "host");
  const into = join(copy.destination, (located.hosts.length === 1 && located.hosts[0]) || "HOST");
  if (failures.length < located.hosts.length)
    console.log(copy.direction === "up" ? `Copied to ${copied}.` : `Copied from ${copied} into ${into}.`);
  for (const note of notes) console.error(note);
  if (signal.aborted) process.exitCode = exitCodes.interrupted;
  fanOut.conclude("The copy failed", failures);
}
