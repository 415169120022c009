import { userInfo } from "node:os";
import { join } from "node:path";
import type { Command } from "commander";
import { systemClock } from "../../control/clock.ts";
import { tries } from "../../control/retry.ts";
import { UserError } from "../../fleet/errors.ts";
import type { FleetEvent } from "../../fleet/events.ts";
import { packageRoot } from "../../host/package-root.ts";
import { selectedStack } from "../../stack/pulumi.ts";
import { type WatchOptions, watchFleet, watchUntilSettled } from "../../watchdog/watch.ts";
import { claimWatch, watcherOf } from "../shared/claim.ts";
import type { LiveSession } from "../shared/connect.ts";
import { eventLine } from "../shared/event-line.ts";
import { findFleet } from "../shared/open-fleet.ts";
import { interruption, type StackOption, stackCommand } from "../shared/options.ts";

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
      const stack = flags.stack ?? (await selectedStack());
      if (flags.printUnit) console.log(unitFor(stack));
      else await watch(stack, Boolean(flags.once));
    });
}

function print(event: FleetEvent): void {
  const line = eventLine(event);
  if (line) console.log(line);
}

async function watch(stack: string, once: boolean): Promise<void> {
  const options = { signal: interruption(), onEvent: print };
  const next = (): Promise<LiveSession | undefined> => awaitFleet(stack, once, options.signal);
  for (let session = await next(); session; session = once ? undefined : await next()) {
    const release = claimWatch(session.store);
    if (!release)
      throw new UserError(`A watchdog is already running for stack ${stack} (pid ${watcherOf(session.store)}).`);
    await (once ? watchOnce : watchForGood)(session, options).finally(release);
  }
}

async function watchOnce(session: LiveSession, options: WatchOptions): Promise<void> {
  const last = await watchUntilSettled(session, options);
  const failure = last?.decision.troubles.find(({ kind }) => ["blind", "unreadable", "repair-failed"].includes(kind));
  if (failure) throw new UserError(failure.reason);
}

async function watchForGood(session: LiveSession, options: WatchOptions): Promise<void> {
  if (await session.slices.google.expires())
    console.error(
      "warning: these Google credentials will expire. Left alone for long, the watchdog needs a service account.",
    );
  for await (const _ of watchFleet(session, options));
}

/** With no ledger there is nothing to repair: the fleet was never launched, or is being destroyed. */
async function awaitFleet(stack: string, once: boolean, signal: AbortSignal): Promise<LiveSession | undefined> {
  if (signal.aborted) return undefined;
  for await (const count of tries(systemClock, {
    firstMs: 1000,
    mostMs: 15_000,
    times: once ? 1 : undefined,
    signal,
  })) {
    const session = await findFleet(stack);
    if (session) return session;
    if (count === 0)
      console.log(`Stack ${stack} has no fleet, so there is nothing to repair${once ? "" : " until the next up"}.`);
  }
  return undefined;
}

function unitFor(stack: string): string {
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
