// Each takes one safeguard out of the shipped source. The simulation must notice, in weeks of the faults that it is for.
import { expect, test } from "vitest";
import { buildSimulation, type Mutation } from "./build.ts";

const mutations: Record<string, [violation: RegExp, kinds: string[], ...Mutation[]]> = {
  "a silent host is not dialled once more before the delete": [
    /was healthy/,
    ["answers at the last moment"],
    ["watchdog/act.ts", "if (await hasComeBack(action, session))", "if (false)"],
  ],
  "a replica starts without its earlier copy being stopped": [
    /runs twice/,
    ["up", "slow to stop", "silence"],
    ["control/start-order.ts", "&& steps.stopEarlier(gang)", ""],
  ],
  "a stop that was not confirmed is taken for granted": [
    /runs twice/,
    ["up", "many go silent"],
    ["control/earlier-copies.ts", "false))) throw error;", "false))) return;"],
  ],
  "SSH alone decides that a host is dead": [
    /was healthy/,
    ["silence"],
    ["watchdog/pulses.ts", "answer[locate(host).worker]", "undefined"],
    ["watchdog/act.ts", "pulses && still.length > 0", "false"],
  ],
  "maxSick holds nothing back": [
    /more than maxSick/,
    ["many freeze"],
    ["watchdog/rules/slices/sickness.ts", "settings.maxSick", "1"],
  ],
  "every crash is put down to the device": [
    /was healthy/,
    ["one replica's input is missing"],
    ["watchdog/rules/jobs/outages.ts", "hasDeviceError(outcome.log", "Boolean(outcome.log"],
  ],
  "a gang is stopped on its first host only": [
    /before it had stopped/,
    ["slow to stop"],
    ["watchdog/act.ts", "onEveryHost(targets,", "onEveryHost(targets.slice(0, 1),"],
    ["control/restart.ts", "onEveryHost(last.targets,", "onEveryHost(last.targets.slice(0, 1),"],
  ],
  "a stockout is forgotten, so the next zone is never tried": [
    /did not converge|runaway/,
    ["a zone never comes back"],
    ["fleet/plan/actions.ts", "? shortage.at : 0", "? 0 : 0"],
  ],
  "a slice that is being deleted is taken to have stopped its jobs": [
    /runs twice/,
    ["deleted by hand"],
    ["fleet/plan/findings.ts", "!input.repair?.dead.includes(node.id)", 'node.phase !== "deleting"'],
    ["fleet/learn.ts", "const running = copies.filter(", "const running = [].filter("],
  ],
  "a person's run forgets what has finished": [
    /had finished, and was run again/,
    ["up"],
    [
      "fleet/plan/plan.ts",
      "const finished = finishedOf(input);",
      "const finished = input.repair ? finishedOf(input) : {};",
    ],
  ],
  "a person's run does not ask the hosts what they run": [
    /runs twice|run again/,
    ["an old state is imported", "the state is lost"],
    ["control/program.ts", "learnt: learnt?.facts", "learnt: undefined"],
  ],
  "a run starts a gang whose hosts are out of step": [
    /before it had stopped/,
    ["up, with no watchdog, after a wipe"],
    ["control/launch.ts", "&& this.stopInPlace(gang)", ""],
  ],
  "a zone that cannot be read is taken for an empty one": [
    /runs twice|exists in/,
    ["a zone cannot be read"],
    ["control/survey.ts", "unread: await Promise.all(unread)", "unread: []"],
  ],
  "the grant is taken to end an hour early": [
    /was healthy/,
    ["the grant ends"],
    ["fleet/expiry.ts", "limits, cloud.readAt)", "limits, cloud.readAt + 3_600_000)"],
  ],
  "the grant is ignored": [
    /past limits/,
    ["stockout", "a zone never comes back"],
    ["fleet/plan/actions.ts", "new Grant(desired.config.limits)", "new Grant({ externalIps: {} })"],
  ],
};

test.each(Object.keys(mutations))("the simulation catches it when %s", async (name) => {
  const [expected, kinds, ...edits] = mutations[name];
  const [mutant, shipped] = await Promise.all([buildSimulation(...edits), buildSimulation()]);
  for (let seed = 1; seed <= 200; seed++) {
    if (!expected.test((await mutant.simulateWeek(seed, { kinds })).violation ?? "")) continue;
    expect((await shipped.simulateWeek(seed, { kinds })).violation).toBeUndefined();
    return;
  }
  expect.fail("no seed caught it");
});
