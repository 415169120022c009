import { expect, test } from "vitest";
import { range } from "../../fleet/collections.ts";
import { planFleet } from "../../fleet/plan/plan.ts";
import { decide } from "../../watchdog/decide.ts";
import { faults } from "./faults.ts";
import { deviceError } from "./model/machine.ts";
import { simulateWeek } from "./week.ts";

const seeds = range(200).map((i) => i + 1);
// The worker must get to answer vitest now and then.
const breathe = () => new Promise((resolve) => setImmediate(resolve));

test("every invariant holds for 200 seeds of a week each, in which every kind of fault strikes", async () => {
  const verdicts = [];
  for (const seed of seeds) verdicts.push(await breathe().then(() => simulateWeek(seed)));
  const failed = verdicts.filter(({ violation }) => violation);
  expect(failed.map(({ seed, violation }) => `npm run simulate -- --seed ${seed}: ${violation}`)).toEqual([]);
  expect(new Set(verdicts.flatMap(({ struck }) => struck))).toEqual(new Set(Object.keys(faults)));
});

test("a seed replays to the letter", () => {
  const logOf = (seed) => {
    const events = [];
    simulateWeek(seed, { onEvent: (event) => events.push(event) });
    return events;
  };
  const first = logOf(7);
  expect(logOf(8)).not.toEqual(first);
  expect(logOf(7)).toEqual(first);
});

const withConfig = (order, change) => ({ ...order, config: { ...order.config, ...change } });
const withSettings = (change) => (seen, history, now) => {
  const { order } = seen.ledger;
  const ledger = { ...seen.ledger, order: withConfig(order, { watchdog: { ...order.config.watchdog, ...change } }) };
  return decide({ ...seen, ledger }, history, now);
};

/** Each takes one rule away from the real ones, by what it tells them or by what it makes of their answer. */
const brokenRules = {
  "SSH alone decides that a host is dead": [
    /was healthy/,
    {
      decide: (seen, history, now) => {
        const pulses = new Map([...seen.pulses].map(([host, reading]) => [host, { ...reading, value: undefined }]));
        const decision = decide({ ...seen, pulses }, history, now);
        return { ...decision, actions: decision.actions.map((action) => ({ ...action, pulses: undefined })) };
      },
    },
  ],
  "there is no brake": [/more than maxSick/, { decide: withSettings({ maxSick: 1 }) }],
  "every crash is put down to the device": [
    /was healthy/,
    {
      decide: (seen, history, now) =>
        decide({ ...seen, outcomes: seen.outcomes.map((outcome) => ({ ...outcome, log: deviceError })) }, history, now),
    },
  ],
  "a gang is stopped only where it failed": [
    /before it had stopped/,
    {
      decide: (...args) => {
        const decision = decide(...args);
        const narrow = (action) => (action.culprit ? { ...action, hosts: [action.culprit] } : action);
        return { ...decision, actions: decision.actions.map(narrow) };
      },
    },
  ],
  "a stockout is forgotten, so the next zone is never tried": [
    /did not converge|runaway/,
    { planFleet: (input) => planFleet({ ...input, shortages: {} }) },
  ],
  "a slice that is being deleted is taken to have stopped its jobs": [
    /runs twice/,
    {
      planFleet: (input) =>
        planFleet({
          ...input,
          repair: input.repair && { ...input.repair, dead: input.cloud.nodes.map(({ id }) => id) },
        }),
    },
  ],
  "a person's run forgets what has finished": [
    /had finished, and was run again/,
    { planFleet: (input) => planFleet(input.repair ? input : { ...input, ledger: { ...input.ledger, finished: {} } }) },
  ],
  "a zone that cannot be read is taken for an empty one": [
    /runs twice|exists in/,
    {
      planFleet: (input) => planFleet({ ...input, cloud: { ...input.cloud, unread: [] } }),
      decide: (seen, ...rest) => decide({ ...seen, cloud: seen.cloud && { ...seen.cloud, unread: [] } }, ...rest),
    },
  ],
  "the grant is taken to end an hour early": [
    /was healthy/,
    {
      decide: (seen, history, now) =>
        decide({ ...seen, cloud: seen.cloud && { ...seen.cloud, readAt: now + 3_600_000 } }, history, now),
    },
  ],
  "the grant is ignored": [
    /past limits/,
    {
      planFleet: (input) => {
        const plan = planFleet({ ...input, order: withConfig(input.order, { limits: { externalIps: {} } }) });
        return { ...plan, ledger: { ...plan.ledger, order: input.order } };
      },
    },
  ],
};

test.each(Object.keys(brokenRules))("those seeds catch it when %s", async (name) => {
  const [verdict, broken] = brokenRules[name];
  let violation = "";
  for (const seed of seeds) {
    await breathe();
    violation = simulateWeek(seed, { rules: { decide, planFleet, ...broken } }).violation ?? "";
    if (verdict.test(violation)) break;
  }
  expect(violation).toMatch(verdict);
});
