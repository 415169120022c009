import type { Command } from "commander";
import { Reach } from "../../cloud/ssh/reach.ts";
import { UserError } from "../../fleet/errors.ts";
import { plural } from "../../fleet/text.ts";
import { FanOut, findHosts } from "../shared/fan-out.ts";
import { openFleet } from "../shared/open-fleet.ts";
import {
  exitCodes,
  type HostOptions,
  hostCommand,
  interruption,
  readerGone,
  selectorHelp,
  selectorsOf,
  splitAtDashes,
  timeoutOf,
  wholeNumber,
} from "../shared/options.ts";
import { foldHosts, replicasByHost, select } from "../shared/selection.ts";
import { labeller, paint, withProgress, write } from "../shared/terminal.ts";
import { Fold, parseEnv, runOn, type Stream, shellLine } from "./remote.ts";

interface RunFlags extends HostOptions {
  readonly inJob?: boolean;
  readonly fold?: boolean;
  readonly timeout?: string;
  readonly env?: readonly string[];
  readonly parallel: number;
}

export function registerRun(program: Command): void {
  hostCommand(
    program,
    "run",
    "Run a command on hosts, in parallel.",
    "tpu-fleet run --fold -- uname -r",
    "tpu-fleet run pod-1 -- 'dmesg | tail -3'",
    "tpu-fleet run selfplay/train --in-job -- pip list",
  )
    .usage("[options] [selector...] -- <command...>")
    .argument("[selector...]", selectorHelp)
    .option("--in-job", "in the job's container or folder, with its environment")
    .option("--fold", "wait for all hosts, and show identical output once")
    .option("--timeout <duration>", "end the command on a host after this long")
    .option(
      "-e, --env <name[=value]>",
      "set a variable; a name alone passes yours on",
      (entry, earlier: string[] = []) => [...earlier, entry],
    )
    .option("-p, --parallel <hosts>", "how many hosts at a time", wholeNumber(1, 10_000), 16)
    .action(run);
}

async function run(words: string[], flags: RunFlags): Promise<void> {
  const { before, after } = splitAtDashes(words);
  if (after.join("") === "") throw new UserError("Put the command after --, as in: tpu-fleet run alpha-1 -- uptime");
  const timeoutMs = await timeoutOf(flags.timeout);
  const session = await openFleet(flags.stack);
  const command = shellLine(after);
  const env = parseEnv(flags.env ?? [], process.env);

  const { ledger } = session;
  const selection = select(ledger, selectorsOf(before, flags));
  const jobs = replicasByHost(ledger, selection.replicas);
  const hosts = selection.hosts.filter((host) => !flags.inJob || jobs.has(host));
  if (flags.inJob && hosts.length === 0)
    throw new UserError("No job is on those hosts. Leave out --in-job, or see tpu-fleet status.");
  const located = await findHosts(session, { hosts });

  const interrupted = interruption();
  const signal = AbortSignal.any([interrupted, readerGone()]);
  const reach = new Reach(session.hosts.dialer);
  signal.addEventListener("abort", () => reach.close());
  const fanOut = new FanOut(ledger, located);
  const folds = { stdout: new Fold(), stderr: new Fold() };
  const print = labeller(located.hosts);
  let quiet = true;

  const running = fanOut.each(flags.parallel, (target) => {
    const { host } = target;
    const inJob = flags.inJob ? selection.wholeHosts.has(host) || jobs.get(host)?.[0] : undefined;
    const onLines = (stream: Stream, lines: string[]): unknown => {
      if (flags.fold) return folds[stream].add(host, lines);
      quiet = false;
      return print(process[stream], host, lines);
    };
    return runOn(reach, target, { command, env, timeoutMs, inJob, desired: ledger.desired, signal, onLines });
  });
  const failures = await withProgress(running, () => {
    const line = quiet ? fanOut.progress() : undefined;
    quiet = true;
    return line;
  });

  for (const stream of ["stdout", "stderr"] as const)
    for (const [text, alike] of folds[stream].groups(located.hosts)) {
      const heading = `== ${foldHosts(ledger, alike)} (${plural(alike.length, "host")})`;
      await write(process[stream], `${paint("bold", heading, process[stream])}\n${text}`);
    }
  if (signal.aborted) process.exitCode = interrupted.aborted ? exitCodes.interrupted : exitCodes.readerGone;
  if (!signal.aborted || interrupted.aborted) fanOut.conclude("The command did not succeed", failures);
}
