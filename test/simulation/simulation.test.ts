import { expect, test } from "vitest";
import { buildSimulation } from "./build.ts";

const { simulateWeek, simulateCampaign, simulateLab, blows } = await buildSimulation();

test("every invariant holds for 200 seeds of a week each, in which every kind of fault strikes", async () => {
  const verdicts = [];
  for (let seed = 1; seed <= 200; seed++) verdicts.push(await simulateWeek(seed));
  const failed = verdicts.filter(({ violation }) => violation);
  expect(failed.map(({ seed, violation }) => `npm run simulate -- --seed ${seed}: ${violation}`)).toEqual([]);
  expect(new Set(verdicts.flatMap(({ struck }) => struck))).toEqual(new Set(Object.keys(blows)));
});

test("and for 40 seeds of sweeps, stages, priorities and gangs of slices", async () => {
  const failed = [];
  for (let seed = 1; seed <= 40; seed++) {
    const { violation } = await simulateCampaign(seed);
    if (violation) failed.push(`npm run simulate -- --campaign --seed ${seed}: ${violation}`);
  }
  expect(failed).toEqual([]);
});

test("and for 40 seeds of people who edit, rerun, fetch and take the fleet down", async () => {
  const failed = [];
  for (let seed = 1; seed <= 40; seed++) {
    const { violation } = await simulateLab(seed);
    if (violation) failed.push(`npm run simulate -- --lab --seed ${seed}: ${violation}`);
  }
  expect(failed).toEqual([]);
});

test("a seed replays to the letter", async () => {
  const logOf = async (seed) => {
    const events = [];
    await simulateWeek(seed, { onEvent: (event) => events.push(event) });
    return events;
  };
  const first = await logOf(7);
  expect(await logOf(8)).not.toEqual(first);
  expect(await logOf(7)).toEqual(first);
});
