// npm run simulate
import { Command, InvalidArgumentError } from "commander";
import { eventLine } from "../../cli/shared/event-line.ts";
import type { FleetEvent } from "../../fleet/events.ts";
import { simulateCampaign, simulateLab, simulateWeek } from "./week.ts";

function whole(typed: string): number {
  if (!/^\d+$/.test(typed)) throw new InvalidArgumentError("Give a whole number.");
  return Number(typed);
}

async function replay(seed: number): Promise<boolean> {
  const onEvent = (event: FleetEvent): void => {
    const line = eventLine(event);
    if (line) console.log(line);
  };
  const { violation } = await simulateOne(seed, { onEvent });
  console.log(`seed ${seed}: ${violation ?? "every invariant held"}`);
  return !violation;
}

async function runMany(seeds: number, from: number): Promise<boolean> {
  const began = Date.now();
  const total = { failed: 0, faults: 0, rounds: 0 };
  for (let seed = from; seed < from + seeds; seed++) {
    const { violation, struck, rounds } = await simulateOne(seed);
    if (violation) console.log(`seed ${seed}: ${violation}`);
    total.failed += Number(Boolean(violation));
    total.faults += struck.length;
    total.rounds += rounds;
    if ((seed - from + 1) % 500 === 0) console.error(`${seed - from + 1} seeds done`);
  }
  const seconds = Math.round((Date.now() - began) / 1000);
  console.log(`${seeds} seeds, ${total.faults} faults, ${total.rounds} rounds, ${seconds}s: ${total.failed} failed`);
  return total.failed === 0;
}

const options = new Command("npm run simulate --")
  .description("Runs the watchdog and the program against a model fleet, for a week of faults a seed.")
  .option("--seed <N>", "replay one seed, with its event log", whole)
  .option("--seeds <N>", "run this many", whole, 200)
  .option("--from <N>", "the first of them", whole, 1)
  .option("--campaign", "sweeps, stages, priorities and gangs of slices, in place of a week of long jobs")
  .option("--lab", "two people who edit, rerun, fetch and take the fleet down")
  .parse()
  .opts<{ seed?: number; seeds: number; from: number; campaign?: boolean; lab?: boolean }>();
const simulateOne = options.lab ? simulateLab : options.campaign ? simulateCampaign : simulateWeek;

process.exitCode = Number(
  !(await (options.seed === undefined ? runMany(options.seeds, options.from) : replay(options.seed))),
);
