// Each takes one safeguard out of the shipped source. The simulation must notice, in weeks of the faults that it is for.
import { expect, test } from "vitest";
import { buildSimulation, type Mutation } from "./build.ts";

const mutations: Record<string, [violation: RegExp, kinds: string[], ...Mutation[]]> = {
  "a silent host is not dialled once more before the delete": [
    /was healthy/,
    ["answers at the last moment"],
    ["watchdog/act.ts", "if (await hasComeBack(action, session))", "if (false)"],
  ],
  "a replica starts before its old hosts have acknowledged that it has left": [
    /runs twice/,
    ["up takes the slice of a job that is slow to stop, as a stalling laptop restarts it"],
    ["fleet/next-step.ts", "if (leaving) return leaving;", ""],
  ],
  "a host's generation does not go up with its work": [
    /runs twice|run again|was healthy/,
    ["a laptop sleeps in the middle of a restart, while the job moves to another pool"],
    ["fleet/plan/generations.ts", "? own : fresh", "? own : seenOn(host)"],
  ],
  "the watchdog acts on a plan that it has not stored": [
    /runs twice|run again|before it had stopped/,
    ["the watchdog dies with a move unwritten, and a spare goes silent"],
    ["watchdog/rules/starts.ts", "<= stored.generation", ">= 0"],
    ["fleet/plan/generations.ts", ", ...[...statuses.keys()].map(seenOn)", ""],
  ],
  "a write of the plan undoes another's": [
    /undid a person's edit/,
    ["up during a slow watchdog's repair"],
    [
      "control/stored-plan.ts",
      "stamp === undefined ? undefined",
      "stamp === undefined ? writePlan(store, { ...ledger, stamp: (await store.get(planFile(next)))?.stamp })",
    ],
  ],
  "a slice is deleted with no regard to the stored plan": [
    /was healthy/,
    ["a job ends while a slow watchdog cannot write the plan, and is asked for again"],
    ["watchdog/rules/repairs/deletes.ts", "&& !isMarked) return false;", "&& false) return false;"],
    ["watchdog/rules/repairs/deletes.ts", "|| inUse.has(name)", ""],
  ],
  "a job starts on a node that the plan does not name": [
    /runs twice/,
    ["up rebuilds every slice, as a watchdog starts"],
    ["fleet/next-step.ts", "entry?.node === node.id && entry.deleting", "entry?.deleting"],
    ["control/launch.ts", "await this.naming.request();", ""],
  ],
  "each host of a role looks its image's tag up for itself": [
    /another build/,
    ["preempt"],
    ["fleet/specs.ts", "ledger.builds[buildKey(role, ledger.desired)] || undefined", "undefined"],
  ],
  "the plan changes before the state shuts an earlier release out": [
    /an earlier release/,
    ["the state is as an earlier release left it"],
    ["watchdog/rules/repairs/saves.ts", "|| seen.applied.needsMigrating", ""],
  ],
  "a fleet that is going keeps its spares": [
    /went on billing/,
    ["preempt"],
    ["fleet/plan/actions.ts", "&& !isGoing &&", "&&"],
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
    ["fleet/next-step.ts", "last.targets.length > 1 &&", "false &&"],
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
    ["fleet/plan/runs.ts", "= withNews(heard,", "= !input.repair ? {} : withNews(heard,"],
  ],
  "a person's run does not ask the hosts what they run": [
    /was moved for nothing/,
    ["the plan is lost, or set back", "the state is lost", "preempt"],
    ["control/edit.ts", "shortages, learnt, records,", "shortages, records,"],
  ],
  "a run starts a gang whose hosts are out of step": [
    /before it had stopped/,
    ["up, with no watchdog, after a wipe"],
    ["fleet/next-step.ts", "last.targets.length > 1 &&", "false &&"],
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

/** The same, in a lab's days. */
const labMutations: typeof mutations = {
  "a new fleet forgets what the last one had finished": [
    /run again|id of a finished run/,
    ["down and up"],
    ["control/records.ts", "return { ...ledger, runs, past, stopped };", "return ledger;"],
    ["control/records.ts", "prefixes.map(list)", "[]"],
  ],
  "a finish is learnt only from a host that still answers": [
    /run again/,
    ["no watchdog for a while"],
    ["control/records.ts", '? [""] : prefixesOf(', '? [""] : [].slice('],
  ],
  "a sweep's points get whatever files the folder has": [
    /no one gave to its sweep/,
    ["edit and up"],
    ["fleet/shipping.ts", "if (!role.points || !was ||", "if (true ||"],
  ],
  "fetch brings a finished run, though the replica has another now": [
    /fetch shows other work/,
    ["edit and up", "fetch"],
    ["cli/runs/saved-runs.ts", "run.id === (id ?? own.at(-1)?.id)", "run.isFinished"],
  ],
  "down deletes a slice whose outputs it could not save": [
    /outputs that were not saved/,
    ["results cannot be saved", "down and up"],
    ["control/last-save.ts", "else if (keeps)", "else if (false)"],
  ],
  "an edit deletes a slice whose outputs it could not save": [
    /outputs that were not saved/,
    ["results cannot be saved", "edit and up"],
    ["control/edit.ts", "if (keeps) this.kept.add(slice)", ";"],
  ],
  "a run counts as finished before its outputs are stored": [
    /outputs are not stored/,
    ["preempt"],
    ["fleet/learn.ts", "savingOn.length > 0 ? savingOn : undefined", "undefined"],
  ],
  "a stage with count: 0 counts as finished": [
    /before lab\/prep had finished/,
    ["edit and up"],
    ["fleet/stages.ts", ": !over.has(id)", ": false"],
  ],
  "a value from a stale copy may delete a slice": [
    /had never had it/,
    ["edit and up", "a colleague's up from an older copy"],
    ["fleet/wishes.ts", "const unseen = changedUnseen(edit);", "const unseen = new Map();"],
  ],
};

const cases = [
  ...Object.entries(mutations).map(([name, mutation]) => [name, "simulateWeek", mutation]),
  ...Object.entries(labMutations).map(([name, mutation]) => [name, "simulateLab", mutation]),
];

test.each(cases)("the simulation catches it when %s", async (_, simulate, [expected, kinds, ...edits]) => {
  const [mutant, shipped] = await Promise.all([buildSimulation(...edits), buildSimulation()]);
  for (let seed = 1; seed <= 60; seed++) {
    if (!expected.test((await mutant[simulate](seed, { kinds })).violation ?? "")) continue;
    expect((await shipped[simulate](seed, { kinds })).violation).toBeUndefined();
    return;
  }
  expect.fail("no seed caught it");
});
