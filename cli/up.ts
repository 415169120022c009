import type { Command } from "commander";
import { UserError } from "../fleet/errors.ts";
import type { FleetEvent } from "../fleet/events.ts";
import { plural } from "../fleet/text.ts";
import { harmless } from "../host/terminal-text.ts";
import { loginSettings, types } from "../stack/resources.ts";
import type { UpOptions } from "../stack/up.ts";
import { watcherOf } from "../watchdog/claim.ts";
import { interruption, type StackOption, stackCommand } from "./common.ts";
import { eventLine } from "./event-line.ts";

export function registerUp(program: Command): void {
  stackCommand(
    program,
    "up",
    "Make the fleet match its config. Only shows what it would do, unless confirmed.",
    "tpu-fleet up",
    "tpu-fleet up --confirm",
  )
    .option("--confirm", "really do it")
    .action(async (flags: StackOption & { confirm?: boolean }) => {
      const { selectedStack } = await import("../stack/pulumi.ts");
      const stack = flags.stack ?? (await selectedStack());
      await (await import("./preflight.ts")).preflightFirstRun(stack);
      await (flags.confirm ? up(stack) : preview(stack));
    });
}

async function preview(stack: string, refresh = true): Promise<void> {
  const { runPulumi } = await import("../stack/pulumi.ts");
  const args = [
    "preview",
    `--refresh=${refresh}`,
    "--parallel=1024",
    "--suppress-progress",
    "--suppress-outputs",
    "--stack",
    stack,
  ];
  if (!process.stdout.isTTY || process.env.NO_COLOR) args.push("--color=never");
  const { ok, stderr } = await runPulumi(args, { show: true, deadlineMs: 30 * 60_000 });
  if (stderr) console.error(stderr);
  if (!ok && refresh && (await hasUnreadNodes(stack))) {
    console.error("A zone cannot be read, which can fail Pulumi's refresh. Trying again without one.");
    return preview(stack, false);
  }
  if (!ok) throw new UserError(`The preview failed. Nothing was changed.${await storedLoginHint(stack)}`);
  console.error("Nothing was changed. To do this, run again with --confirm.");
}

async function hasUnreadNodes(stack: string): Promise<boolean> {
  const state = await (await import("../stack/state.ts")).readState(stack).catch(() => undefined);
  return Boolean(state && (await (await import("../stack/refresh.ts")).readableSlices(state)));
}

async function storedLoginHint(stack: string): Promise<string> {
  const state = await (await import("../stack/state.ts")).readState(stack).catch(() => undefined);
  const stored = loginSettings.find((key) => state?.providerSettings?.[key]);
  return stored
    ? ` A refresh signs in with the gcp:${stored} of the last up. If that no longer works, up --confirm gets past it.`
    : "";
}

async function up(stack: string): Promise<void> {
  const [{ applyStack, followUp }, { Session }] = await Promise.all([
    import("../operator/up.ts"),
    import("../watchdog/session.ts"),
  ]);
  const options = { stack, signal: interruption(), say: console.error };
  const { onStep, end } = showProgress();
  const onMessage = (text: string): void => console.log(harmless(text));
  const result = await applyStack({ ...options, onStep, onMessage }).finally(end);

  const session = await Session.open(stack);
  const problems = await followUp(session, result, { ...options, onEvent: showEvent });
  for (const problem of problems.slice(0, 20)) console.error(`problem: ${harmless(problem)}`);
  if (!watcherOf(session.journal))
    console.error(
      `Nothing on this machine is watching the fleet. To keep it working, run: tpu-fleet watch --stack ${stack}`,
    );
  if (problems.length > 0)
    throw new UserError(`The rest is up, with ${plural(problems.length, "problem")}. A watchdog keeps trying.`);
}

function showEvent(event: FleetEvent): void {
  const line = event.kind === "started" || event.kind === "stopped" ? undefined : eventLine(event);
  if (line) console.error(line);
}

/** A line every few seconds while the counts move, which reads the same in a terminal and in a log. */
function showProgress(): { onStep: NonNullable<UpOptions["onStep"]>; end: () => void } {
  const counts = { created: 0, released: 0, commands: 0 };
  const began = Date.now();
  let shown = "";
  let ticks = 0;
  const show = (): void => {
    const line = `${plural(counts.created, "slice")} created, ${counts.released} released, ${plural(counts.commands, "command")} run on hosts`;
    if (line !== shown || ++ticks % 10 === 0) console.error(`[${Math.round((Date.now() - began) / 1000)}s] ${line}`);
    shown = line;
  };
  const timer = setInterval(show, 3000);
  return {
    onStep({ type, op }) {
      const made = op === "create" || op === "create-replacement";
      if (type === types.vm && made) counts.created++;
      if (type === types.vm && op === "delete") counts.released++;
      if (type === types.remote && (made || op === "update")) counts.commands++;
    },
    end() {
      clearInterval(timer);
      if (counts.created + counts.released + counts.commands > 0) show();
    },
  };
}
