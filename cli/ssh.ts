import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import { type Command, InvalidArgumentError } from "commander";
import { messageOf, UserError } from "../fleet/errors.ts";
import { locate } from "../fleet/layout.ts";
import { shellLine } from "./run/remote.ts";
import { findHosts } from "./shared/fan-out.ts";
import { openFleet } from "./shared/open-fleet.ts";
import { OpenSsh } from "./shared/openssh.ts";
import { type HostOptions, hostCommand, selectorsOf, splitAtDashes } from "./shared/options.ts";
import { foldHosts, select } from "./shared/selection.ts";
import { withProgress } from "./shared/terminal.ts";

interface SshFlags extends HostOptions {
  readonly forward?: readonly string[];
  readonly onlyForward?: boolean;
}

export function registerSsh(program: Command): void {
  hostCommand(
    program,
    "ssh",
    "Open a shell on one host, or forward ports to it.",
    "tpu-fleet ssh pod-1            # its worker 0",
    "tpu-fleet ssh selfplay/train -L 6006",
    "tpu-fleet ssh pod-1-w3 -- htop",
  )
    .usage("[options] [selector] [-- command...]")
    .argument("[selector...]", "a host, or anything that is on one slice")
    .option("-L, --forward <port[:host:port]>", "forward a local port, as ssh does", addForward)
    .option("-N, --only-forward", "open no shell")
    .action(ssh);
}

function addForward(typed: string, earlier: readonly string[] = []): string[] {
  if (/^\d+$/.test(typed)) return [...earlier, `${typed}:localhost:${typed}`];
  if (typed.includes(":")) return [...earlier, typed];
  throw new InvalidArgumentError("Give a port, such as 6006, or 8000:localhost:6006.");
}

async function ssh(words: string[], flags: SshFlags): Promise<void> {
  const { before, after } = splitAtDashes(words);
  const session = await openFleet(flags.stack);
  const { hosts, targets, down } = await findHosts(session, select(session.ledger, selectorsOf(before, flags)));
  if (new Set(hosts.map((host) => locate(host).slice)).size > 1)
    throw new UserError(
      `ssh goes to one host, and that is ${foldHosts(session.ledger, hosts)}. Name one, such as ${hosts[0]}, or use tpu-fleet run.`,
    );
  const [target] = targets;
  if (!target) throw new UserError(`${hosts[0]}: ${down[0]?.why}.`);

  const openSsh = await OpenSsh.open(session.hosts.dialer, session.ledger.desired.privateKey);
  try {
    await withProgress(openSsh.admit(target), () => `dialling ${target.host}`).catch((error: unknown) => {
      throw new UserError(`${target.host}: ${messageOf(error)}`);
    });
    const forwards = flags.forward ?? [];
    if (flags.onlyForward)
      console.error(`Forwarding ${forwards.join(", ") || "nothing"} to ${target.host}. Ctrl-C ends it.`);
    const mode = flags.onlyForward ? ["-N"] : process.stdin.isTTY && process.stdout.isTTY ? ["-t"] : [];
    const command = after.length > 0 ? [shellLine(after)] : [];
    const options = ["-F", openSsh.config, ...mode, ...forwards.flatMap((forward) => ["-L", forward])];
    const child = spawn("ssh", [...options, "--", target.host, ...command], { stdio: "inherit" });
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) process.on(signal, () => child.kill(signal));
    const [code, signal] = (await once(child, "exit")) as [number | null, NodeJS.Signals];
    process.exitCode = code ?? 128 + constants.signals[signal];
  } finally {
    openSsh.close();
  }
}
