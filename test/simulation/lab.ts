// One seed of two people's week on one fleet: edits, `up` with each flag, `launch`, `stop`, `replace`, `down` and `fetch`, among the faults.
import { range } from "../../fleet/collections.ts";
import { launchReplica } from "../../fleet/launches.ts";
import { withLaunchesSeen } from "../../fleet/plan/launching.ts";
import { rolesOf } from "../../fleet/roles.ts";
import type { Intent } from "../../fleet/shipping.ts";
import { type Fault, faults, longestFaultMs, type Stage } from "./faults.ts";
import { zones } from "./fleets.ts";
import { hour, minute, second } from "./model/clock.ts";
import type { Dice } from "./model/dice.ts";
import { Violation } from "./model/referee.ts";
import type { World } from "./model/world.ts";
import { deeds } from "./people.ts";
import { Promises } from "./promises.ts";
import { amend, type Copy, editorOf, launch, resume, stop, takeDown } from "./researchers.ts";
import { rage, type SeedOptions, simulate, type Verdict } from "./seed.ts";

const lasting = (dice: Dice): string => `exit 0 after ${Math.round(dice.span(20, 2500))}`;

function projectOf(dice: Dice) {
  const idle = dice.chance(0.5) ? ("release" as const) : ("keep" as const);
  const pool = {
    acceleratorType: dice.chance(0.3) ? "v4-16" : "v4-8",
    zone: [zones[0]],
    capacity: "spot" as const,
    idle,
  };
  const role = () => ({ command: lasting(dice), workdir: ".", outputs: ["result.json"], runId: "1", restarts: 1000 });
  const count = undefined as number | undefined;
  return {
    bucket: "code",
    quota: { a: { ...pool, count: dice.between(2, 3) } },
    deployments: {
      lab: { roles: { prep: { ...role(), count }, train: { ...role(), after: ["prep"] } } },
      grid: { roles: { sweep: { ...role(), matrix: { N: range(dice.between(2, 5)) } } } },
    },
  };
}

type Project = ReturnType<typeof projectOf>;

interface Lab extends Stage {
  readonly copies: readonly [Copy<Project>, Copy<Project>];
  readonly promises: Promises;
  /** What the first copy was before each of its edits. */
  readonly earlier: Project[];
}

/** Waits for the run, since a person types one command at a time. Someone else may do something `meanwhile`. */
async function up(
  { world, promises }: Lab,
  copy: Copy,
  intent: Partial<Intent> = {},
  meanwhile?: () => Promise<unknown>,
): Promise<string> {
  const whole = { selectors: [], ...intent };
  const how = world.dice.chance(0.3) ? "pulumi up" : "tpu-fleet up";
  const heard = promises.beforeUp(copy, whole);
  const run = world.clock.spawn(world.stack.up(editorOf(world, copy, whole, heard.onMade), how));
  world.clock.after(10 * second, () => world.startWatchdog());
  await meanwhile?.();
  while (!run.done) await world.clock.advance(5 * second);
  heard.onEnd(!run.value?.error);
  const refusal = run.value?.error ? `, which fails: ${run.value.error.slice(0, 300)}` : "";
  return `${copy.name}: ${how} ${JSON.stringify(intent)}${refusal}`;
}

function edit({ world: { dice }, copies: [ann], earlier }: Lab): string {
  const before = structuredClone(ann.config);
  const { deployments, quota } = ann.config;
  const { prep, train, sweep } = { ...deployments.lab.roles, ...deployments.grid.roles };
  const [name = "", role = prep] = dice.pick(Object.entries({ prep, train, sweep })) ?? [];
  const edits: Record<string, () => unknown> = {
    nothing: () => {},
    "the files": () => Object.assign(ann, { files: `f${dice.between(1e6, 9e6)}` }),
    [`the command of ${name}`]: () => Object.assign(role, { command: lasting(dice) }),
    [`the runId of ${name}`]: () => Object.assign(role, { runId: String(dice.between(1, 3)) }),
    "a point more": () => sweep.matrix.N.push(dice.between(0, 8)),
    "a point fewer": () => sweep.matrix.N.length > 1 && sweep.matrix.N.shift(),
    "the count of prep": () => Object.assign(prep, { count: prep.count === 0 ? 1 : 0 }),
    "the count of a": () => Object.assign(quota.a, { count: dice.between(1, 4) }),
    "the capacity of a": () => Object.assign(quota.a, { capacity: dice.chance(0.5) ? "spot" : "on-demand" }),
    "nothing but its last edit back": () => Object.assign(ann, { config: earlier.pop() ?? ann.config }),
  };
  const chosen = dice.pick(Object.keys(edits)) ?? "nothing";
  edits[chosen]?.();
  if (!chosen.startsWith("nothing")) earlier.push(before);
  return chosen;
}

function selectorOf({ world: { dice, stack } }: Lab): string {
  const role = dice.pick(stack.ledger ? rolesOf(stack.ledger.desired.config) : []);
  return dice.pick([role?.deployment, role?.id, dice.pick(role?.replicas ?? [])]) ?? "grid";
}

const acts: Record<string, (lab: Lab) => Promise<string | undefined>> = {
  "edit and up": async (lab) => `${edit(lab)}; ${await up(lab, lab.copies[0])}`,
  "edit and up, by name": async (lab) =>
    `${edit(lab)}; ${await up(lab, lab.copies[0], { selectors: [lab.world.dice.chance(0.5) ? "lab" : "grid"], follow: lab.world.dice.chance(0.5) })}`,
  "up --rerun": (lab) => up(lab, lab.copies[0], { selectors: [selectorOf(lab)], rerun: true }),
  "up --new-code": async (lab) =>
    `${edit(lab)}; ${await up(lab, lab.copies[0], { selectors: [selectorOf(lab)], newCode: true })}`,
  "up --keep-code": async (lab) => `${edit(lab)}; ${await up(lab, lab.copies[0], { keepCode: true })}`,
  "up --discard-results": async (lab) => `${edit(lab)}; ${await up(lab, lab.copies[0], { discardResults: true })}`,
  "a colleague's up from an older copy": (lab) => {
    const [ann, bob] = lab.copies;
    const { dice } = lab.world;
    if (dice.chance(0.4)) bob.config = structuredClone(ann.config);
    if (dice.chance(0.6)) bob.config.quota.a.count = dice.between(1, 4);
    return up(lab, bob);
  },
  "down and up": async (lab) => {
    const { world, promises } = lab;
    const isGone = await takeDown(world, world.dice.chance(0.2));
    promises.checkFetch();
    await world.clock.advance(world.dice.span(second, 20 * minute));
    for (let tries = 0; !(await takeDown(world, false)); tries++) {
      if (tries === 20) throw new Violation("down keeps a slice for good");
      for (const machine of lab.mute) machine.silence(false);
      await world.clock.advance(5 * minute);
    }
    for (const who of [...world.watchdogs.keys()]) world.killWatchdog(who);
    return `${isGone ? "at once" : "at a later try"}; ${await up(lab, lab.copies[0], { keepCode: true })}`;
  },
  launch: async ({ world, copies }) => {
    const { dice, referee } = world;
    const command = dice.chance(0.5) ? "exit 0 after 90" : lasting(dice);
    const name = await launch(world, dice.pick(copies) ?? copies[0], command, dice.pick([undefined, "train", "grid"]));
    if (dice.chance(0.5)) await amend(world, (plan) => withLaunchesSeen(plan, [name]));
    referee.stoppedAt.delete(launchReplica(name));
    return name;
  },
  stop: async ({ world }) => {
    const { replicas = [] } =
      world.dice.pick(world.stack.ledger ? rolesOf(world.stack.ledger.desired.config) : []) ?? {};
    const some = replicas.filter(() => world.dice.chance(0.7));
    await stop(world, some);
    return `${some}`;
  },
  "restart what was stopped": async ({ world }) => {
    const some = [...world.referee.stoppedAt.keys()].filter(() => world.dice.chance(0.7));
    await resume(world, some);
    return `${some}`;
  },
  "a launch or a stop during an up": async (lab) => {
    const { dice, clock } = lab.world;
    const meanwhile = async (): Promise<void> => {
      await clock.advance(dice.span(100, 30 * second));
      lab.world.note(`meanwhile: ${await acts[dice.chance(0.5) ? "launch" : "stop"]?.(lab)}`);
    };
    return `${edit(lab)}; ${await up(lab, lab.copies[0], {}, meanwhile)}`;
  },
  fetch: async ({ promises }) => String(promises.checkFetch()),
  "no watchdog for a while": async (lab) => {
    const { world } = lab;
    for (const who of [...world.watchdogs.keys()]) world.killWatchdog(who);
    await world.clock.advance(world.dice.span(minute, hour));
    const lost = await faults["preempt everything"]?.(lab);
    await world.clock.advance(world.dice.span(second, 5 * minute));
    if (world.dice.chance(0.5)) return `${lost}; ${await up(lab, lab.copies[0])}`;
    world.startWatchdog();
    return lost;
  },
  "results cannot be saved": async ({ world }) => {
    world.saveError = "the bucket answered 503";
    world.clock.after(world.dice.span(minute, longestFaultMs), () => Object.assign(world, { saveError: undefined }));
    return "for a while";
  },
};

const cloudFaults = [
  "preempt",
  "preempt everything",
  "notice, then preempt",
  "vanish",
  "crash",
  "wipe",
  "silence",
  "slow to stop",
  "maintenance",
];
export const labBlows = {
  ...Object.fromEntries(cloudFaults.map((kind) => [kind, faults[kind]])),
  replace: deeds.replace,
  restart: deeds.restart,
  ...acts,
} as Record<string, Fault>;
/** People act twice as often as the cloud does. */
const usualKinds = [...Object.keys(labBlows), ...Object.keys(acts)];

export const simulateLab = (
  seed: number,
  { kinds = usualKinds, ...options }: SeedOptions & { kinds?: readonly string[] } = {},
): Promise<Verdict> =>
  simulate(seed, options, async (world, struck) => {
    const { dice, clock } = world;
    const config = projectOf(dice);
    world.hasBucket = dice.chance(0.7);
    world.delays.upload = () => dice.span(second, dice.chance(0.2) ? 3 * minute : 10 * second);
    const copies = ["Ann", "Bob"].map((name) => ({ name, config: structuredClone(config), files: `f${name}` }));
    const lab = { world, copies, promises: new Promises(world), earlier: [], mute: new Set() } as unknown as Lab;
    world.note(JSON.stringify(config));
    await up(lab, lab.copies[0]);
    for (let storm = 0; storm < 4; storm++) {
      await clock.advance(dice.span(second, 2 * hour));
      await rage(lab, labBlows, kinds, struck);
    }
    await clock.advance(longestFaultMs + minute);
    for (const machine of lab.mute) machine.silence(false);
    world.note("faults have stopped");
    const [ann] = lab.copies;
    ann.config.deployments.lab.roles.prep.count = 1;
    world.note(await up(lab, ann, { keepCode: true, overwrite: true }));
    await clock.advance(30 * minute);
    for (const replica of world.referee.stoppedAt.keys())
      if (world.referee.live.get(replica)?.size) throw new Violation(`${replica} had been stopped, and runs on`);
    await resume(world, [...(world.stack.ledger?.stopped ?? []), ...world.referee.falseStarts]);
    await finish(world, lab.promises);
    if (!(await takeDown(world, false))) throw new Violation("down kept a slice, with all work saved");
    lab.promises.checkFetch(true);
  });

/** As `wait` does. */
async function finish(world: World, promises: Promises): Promise<void> {
  const left = (): string[] =>
    [...(world.decision?.replicas ?? [])].flatMap(([replica, { state }]) =>
      state === "finished" ? [] : `${replica} ${state}`,
    );
  await world.clock.advance(minute);
  for (let hours = 0; left().length > 0 || !world.decision; hours++) {
    if (hours === 24) throw new Violation(`it did not drain: ${left()}`);
    await world.clock.advance(hour);
  }
  promises.checkFetch(true);
}
