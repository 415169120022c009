// One seed of a lab's work: a sweep, a stage after it, an urgent job and a gang of two slices, under the same faults.
import { range } from "../../fleet/collections.ts";
import { locate } from "../../fleet/layout.ts";
import { rolesOf } from "../../fleet/roles.ts";
import { faults, longestFaultMs, type Stage } from "./faults.ts";
import { zones } from "./fleets.ts";
import { day, hour, minute, second } from "./model/clock.ts";
import type { Dice } from "./model/dice.ts";
import { Violation } from "./model/referee.ts";
import type { World } from "./model/world.ts";
import { deeds } from "./people.ts";
import { rage, type SeedOptions, simulate, type Verdict } from "./seed.ts";

const blows = { ...faults, ...deeds };
/** The others end all work or make it new, and so leave nothing to judge. */
const kinds = Object.keys(blows).filter(
  (kind) =>
    ![
      "the grant ends",
      "a zone never comes back",
      "a bad edit, undone",
      "the state is lost",
      "the plan is lost, or set back",
    ].includes(kind),
);

function campaignOf(dice: Dice) {
  const idle = dice.chance(0.5) ? "release" : "keep";
  const pool = { acceleratorType: dice.chance(0.3) ? "v4-16" : "v4-8", zone: [zones[0]], capacity: "spot", idle };
  const lasting = (): string => `exit 0 after ${Math.round(dice.span(300, 15_000))}`;
  const setup = dice.chance(0.3) ? `sleep ${Math.round(dice.span(1, 90))}` : undefined;
  const roles = {
    sweep: { command: lasting(), pool: "a", setup, restarts: 1, matrix: { N: range(dice.between(6, 20)) } },
    score: { command: lasting(), pool: "a", after: ["sweep"] },
    urgent: { command: lasting(), pool: "a", priority: 1, count: dice.between(0, 1) },
    gang: { command: "serve gang", pool: "b", slices: 2, count: dice.between(1, 2), heartbeat: "2m" },
  };
  const quota = {
    a: { ...pool, count: dice.between(2, 3) },
    b: { ...pool, count: 2 * roles.gang.count + dice.between(0, 1) },
  };
  return { quota, deployments: { main: { enabled: true, roles } } };
}

export const simulateCampaign = (seed: number, options: SeedOptions = {}): Promise<Verdict> =>
  simulate(seed, options, async (world, struck) => {
    const { dice, clock, referee } = world;
    const fleet = campaignOf(dice);
    const { roles } = fleet.deployments.main;
    const edit = (): string => {
      if (dice.chance(0.5)) roles.urgent.count = 1;
      roles.sweep.matrix.N.reverse();
      return "the order of the points";
    };
    referee.onStart = ({ spec }) => {
      const early = spec.replica === "main/score/0" && pointsOf(world).find((point) => !referee.finishes.has(point));
      if (early) clock.failure ??= new Violation(`${spec.replica} was started before ${early} had finished`);
    };
    const stage = { world, fleet, edit, mute: new Set() } as unknown as Stage;
    world.note(JSON.stringify(fleet));
    world.up(structuredClone(fleet));
    await clock.advance(10 * second);
    world.startWatchdog();
    for (let storm = 0; storm < 2; storm++) {
      await clock.advance(dice.span(second, hour));
      await rage(stage, blows, kinds, struck);
    }
    await clock.advance(longestFaultMs + minute);
    for (const machine of stage.mute) machine.silence(false);
    for (const machine of world.machines()) if (machine.frozen) machine.powerOn(30 * second);
    world.note("faults have stopped");
    if (!world.stack.ledger) world.up(structuredClone(fleet));
    await clock.advance(2 * hour);
    await drain(world);
  });

const replicasOf = ({ stack }: World, name: string): readonly string[] =>
  (stack.ledger && rolesOf(stack.ledger.desired.config).find((role) => role.name === name)?.replicas) ?? [];
const pointsOf = (world: World): readonly string[] => replicasOf(world, "sweep");

/** Until all work is over. A seat may be free or misused for the time that a hand-over or a new slice takes, and no longer. */
async function drain(world: World): Promise<void> {
  const { clock, referee } = world;
  const isLive = (replica: string): boolean => Boolean(referee.live.get(replica)?.size);
  const hasFailed = (replica: string): boolean =>
    Boolean(referee.failures.get(replica)?.length) &&
    (replica in (world.stack.ledger?.failed ?? {}) ||
      world.decision?.history.jobs[replica]?.outage?.step === "give-up");
  const isOver = (replica: string): boolean => replica in (world.stack.ledger?.finished ?? {}) || hasFailed(replica);
  const waiting = (name: string): string[] => replicasOf(world, name).filter((each) => !isOver(each) && !isLive(each));
  const deadline = clock.now + 2 * day;
  let wrongSince: number | undefined;
  for (;;) {
    const isPaused = world.decision?.troubles.some(({ kind }) => kind === "paused");
    const isBlocked = pointsOf(world).some(hasFailed);
    const due = [...(isPaused ? [] : waiting("sweep")), ...waiting("urgent")];
    if (!isBlocked && pointsOf(world).every(isOver)) due.push(...waiting("score"));
    const running = [...pointsOf(world), "main/urgent/0", "main/score/0"].filter(isLive);
    // One that was given up on keeps its seat, for a person to look at.
    const held = Object.entries(world.stack.ledger?.placements ?? {}).filter(([replica, { hosts }]) => {
      return hasFailed(replica) && locate(hosts[0] ?? "").slice.startsWith("a-");
    });
    const seats = world.stack.ledger?.desired.config.quota.a?.count ?? 0;
    const wrong =
      (due.length > 0 && running.length + held.length < seats && `a seat stays free while ${due[0]} waits`) ||
      (waiting("urgent").length > 0 && "the urgent job waits for a lower one") ||
      (waiting("gang").length > 0 && `${waiting("gang")} is not running`);
    wrongSince = wrong ? (wrongSince ?? clock.now) : undefined;
    if (wrongSince && clock.now - wrongSince > 30 * minute) throw new Violation(`${wrong}`);
    if (!wrong && due.length + running.length === 0) break;
    if (clock.now > deadline) throw new Violation(`it did not drain: ${[...due, ...running]}`);
    await clock.advance(30 * second);
  }
  await clock.advance(3 * hour);
  const unreal = Object.keys(world.stack.ledger?.finished ?? {}).filter((replica) => !referee.finishes.has(replica));
  if (unreal.length > 0) throw new Violation(`${unreal} never finished`);
  const left = world.nodes().filter(({ seen }) => seen.name.startsWith("a-"));
  if (world.stack.ledger?.desired.config.quota.a?.idle === "release" && left.length > 0)
    throw new Violation(`${left[0]?.seen.name} has outlasted the sweep`);
  if (clock.now - world.stack.lastRunAt < hour) throw new Violation("Pulumi is still being run");
}
