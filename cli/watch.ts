import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import { UserError } from "../fleet/errors.ts";
import type { FleetEvent } from "../fleet/events.ts";
import { packageRoot } from "../host/package-root.ts";
import { claimWatch, watcherOf } from "../watchdog/claim.ts";
import type { Session } from "../watchdog/session.ts";
import { interruption, type StackOption, stackCommand } from "./common.ts";
import { eventLine } from "./event-line.ts";

interface WatchFlags extends StackOption {
  readonly once?: boolean;
  readonly printUnit?: boolean;
}

export function registerWatch(program: Command): void {
  stackCommand(
    program,
    "watch",
    "Keep the fleet working: restart jobs, and replace slices that are lost.",
    "tpu-fleet watch --stack prod",
  )
    .option("--once", "put right what is wrong now, wait for that, and exit")
    .option("--print-unit", "print a systemd unit that runs this command")
    .action(async (flags: WatchFlags) => {
      const { selectedStack } = await import("../stack/pulumi.ts");
      const stack = flags.stack ?? (await selectedStack());
      if (flags.printUnit) console.log(await unitFor(stack));
      else await watch(stack, Boolean(flags.once));
    });
}

function print(event: FleetEvent): void {
  const line = eventLine(event);
  if (line) console.log(line);
}

async function watch(stack: string, once: boolean): Promise<void> {
  const { watchFleet } = await import("../watchdog/loop.ts");
  const signal = interruption();
  for (let session = await awaitFleet(stack, once, signal); session; session = await awaitFleet(stack, once, signal)) {
    const release = claimWatch(session.journal);
    if (!release)
      throw new UserError(`A watchdog is already running for stack ${stack} (pid ${watcherOf(session.journal)}).`);
    try {
      if (!once && (await session.api.google.expires()))
        console.error(
          "warning: these Google credentials will expire. Left alone for long, the watchdog needs a service account.",
        );
      const last = await watchFleet(session, { stack, once, signal, onEvent: print });
      const failure = last?.troubles.find(({ kind }) => ["blind", "unreadable", "repair-failed"].includes(kind));
      if (once && failure) throw new UserError(failure.reason);
    } finally {
      release();
    }
    if (once) return;
  }
}

/** With no ledger there is nothing to repair: the fleet was never launched, or is being destroyed. */
async function awaitFleet(stack: string, once: boolean, signal: AbortSignal): Promise<Session | undefined> {
  const [{ Session }, { readState }] = await Promise.all([
    import("../watchdog/session.ts"),
    import("../stack/state.ts"),
  ]);
  for (let looks = 0; !signal.aborted; looks++) {
    const state = await readState(stack);
    if (state.ledger) return new Session(state, state.ledger);
    if (looks === 0)
      console.log(`Stack ${stack} has no fleet, so there is nothing to repair${once ? "" : " until the next up"}.`);
    if (once) break;
    await sleep(Math.min(30_000, 1000 * (looks + 1)), undefined, { signal }).catch(() => {});
  }
  return undefined;
}

async function unitFor(stack: string): Promise<string> {
  const { userInfo } = await import("node:os");
  const literal = (text: string): string => text.replaceAll("%", "%%");
  const argument = (text: string): string => JSON.stringify(literal(text)).replaceAll("$", "$$$$");
  const command = [process.execPath, join(packageRoot, "bin/tpu-fleet.js"), "watch", "--stack", stack];
  return `[Unit]
Description=tpu-fleet watchdog for stack ${literal(stack)}
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
User=${userInfo().username}
WorkingDirectory=${literal(process.cwd())}
Environment=${JSON.stringify(literal(`PATH=${process.env.PATH}`))}
# For PULUMI_CONFIG_PASSPHRASE or PULUMI_ACCESS_TOKEN. Make it readable by root alone.
EnvironmentFile=-/etc/tpu-fleet.env
ExecStart=${command.map(argument).join(" ")}
Restart=always
RestartSec=10
# It holds one connection to each host.
LimitNOFILE=65536

[Install]
WantedBy=multi-user.target`;
}
