// npm run chaos
import assert from "node:assert/strict";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "commander";
import { messageOf } from "../../fleet/errors.ts";
import { quote, span } from "../../fleet/text.ts";
import { Dice } from "../simulation/model/dice.ts";
import { computeApi, nothing } from "../support/compute.ts";
import { Project, until, zone } from "../support/project.ts";
import { startTestSandbox } from "../support/world.ts";
import { faults, silenceMs } from "./faults.ts";
import { Referee } from "./referee.ts";

const options = new Command("npm run chaos --")
  .description("Strikes a fleet in the sandbox with random faults, under a real watchdog and real Pulumi.")
  .option("--hosts <N>", "at least 8, besides the three for a gang of two slices", Number, 58)
  .option("--faults <N>", "how many", Number, 100)
  .option("--seed <N>", "chooses the faults, but cannot repeat their timing", Number, 1)
  .option("--state <where>", "gs or file", "gs")
  .parse()
  .opts<{ state: "gs" | "file"; hosts: number; faults: number; seed: number }>();
assert(options.hosts >= 8 && options.faults >= 4, "--hosts must be at least 8, and --faults at least 4");

const pods = options.hosts < 20 ? 1 : 2;
const vms = options.hosts - 4 * pods;
/** Of one host each: two for a gang, and its spare. */
const gangSlices = 3;
const slices = vms + pods + gangSlices;
const began = Date.now();
const say = (line: string) => console.log(`${span(Date.now() - began).padStart(7)}  ${line}`);

const world = await startTestSandbox({ state: options.state, createMs: 2000, deleteMs: 1000, maintenanceMs: 5000 });
const lives = join(world.scratch, "lives");
mkdirSync(lives);
const job = { command: `exec ${quote(join(import.meta.dirname, "job.sh"))}`, env: { LIVES: lives }, restarts: 100 };
const project = await Project.create(world, {
  quota: {
    vm: { count: vms, acceleratorType: "v3-8", zone: [zone, "us-central1-a"], capacity: "spot" },
    pod: { count: 1, acceleratorType: "tpu7x-32", zone, capacity: "spot" },
    old: { count: pods - 1, acceleratorType: "v3-32", zone, capacity: "spot" },
    multi: { count: gangSlices, acceleratorType: "v4-8", zone, capacity: "spot" },
  },
  deployments: {
    d: {
      roles: {
        train: { ...job, pool: ["pod", "old"], count: pods },
        gang: { ...job, pool: "multi", slices: 2 },
        play: { ...job, setup: "sleep 4", pool: "vm", count: vms - 2 },
        score: { ...job, pool: "vm", env: { ...job.env, WORK_SECONDS: 20 } },
      },
    },
  },
  watchdog: { poll: "1s", silence: `${silenceMs}ms`, backoff: "1s" },
});
project.patienceMs = 4 * 3_600_000;
const referee = new Referee(lives, () => project.events(), slices);

/** One acts, and the other stands by. */
const watchdogs: ReturnType<Project["start"]>[] = [];
const startWatchdog = () => watchdogs.push(project.start("tpu-fleet", "watch"));

async function killWatchdog() {
  const acting = watchdogs.findIndex(({ ran }) => ran.stdout.includes("watching stack"));
  assert(acting >= 0, "no watchdog was acting");
  await watchdogs.splice(acting, 1)[0].stop("SIGKILL");
  startWatchdog();
}

/** Faults overlap, so that they also hit each other's repairs. */
async function rage() {
  const dice = new Dice(options.seed);
  const underWay: Promise<void>[] = [];
  let deck: string[] = [];
  // Even a short run kills both. They come first, one at a time, and again until they hit.
  const due = ["kill-engine", "kill-watchdog"];
  for (let struck = 0; struck < options.faults; ) {
    await sleep(dice.between(1000, 7000));
    const node = dice.pick((await world.sandbox.nodes()).filter(({ state }) => state === "READY"));
    const host = dice.pick(node?.hosts ?? [])?.name;
    if (!node || !host) continue;
    // Dealt from a deck, so that every kind comes up.
    if (deck.length === 0) deck = Object.keys(faults);
    const kind = due[0] ?? dice.pick(deck) ?? "";
    deck = deck.filter((other) => other !== kind);
    say(`fault ${++struck}: ${kind} ${host}`);
    const fault = faults[kind]({ project, referee, node, host, killWatchdog });
    const over = fault.then(
      () => void (kind === due[0] && due.shift()),
      (error) => say(`${kind} ${host} missed: ${messageOf(error)}`),
    );
    if (due.length > 0) await over;
    else underWay.push(over);
  }
  assert.deepEqual(due, [], "these faults never hit");
  await Promise.all(underWay);
}

async function converge() {
  const states = (await world.sandbox.nodes()).map(({ state }) => state);
  assert.deepEqual(states, Array(slices).fill("READY"));
  const gang = project.jobs().filter(({ replica }) => replica === "d/gang/0");
  assert.equal(project.jobs().length - gang.length, options.hosts - 2, "every other replica runs");
  assert.deepEqual(gang.map(({ env }) => env.MEGASCALE_SLICE_ID).sort(), ["0", "1"], "the gang is whole");
  assert.equal(new Set(gang.map(({ env }) => env.MEGASCALE_COORDINATOR_ADDRESS)).size, 1, "it has one coordinator");
  assert(
    referee.events().some(({ kind }) => kind === "finished"),
    "the short job has finished",
  );
  assert.deepEqual(project.locks(), [], "no repair is under way");
}

async function expectIdleUp() {
  // What the watchdog had yet to do must not be put down to the up.
  await Promise.all(watchdogs.map(({ stop }) => stop()));
  await project.must("tpu-fleet", "watch", "--once");
  const before = [await project.nodeIds(), project.jobs()];
  await project.up();
  assert.deepEqual([await project.nodeIds(), project.jobs()], before, "an up with no edit changes nothing");
}

/** One look at a time, since an old answer after a newer one would look like a node that was made again. */
async function keepLooking(signal: AbortSignal) {
  while (!signal.aborted) {
    referee.see(await world.sandbox.nodes());
    await sleep(200);
  }
}

const looking = new AbortController();
try {
  await project.must("tpu-fleet", "up", "--confirm");
  startWatchdog();
  startWatchdog();
  say(`${options.hosts + gangSlices} hosts are up`);
  const looks = keepLooking(looking.signal);
  await rage();

  await world.sandbox.fault("clear");
  say("the faults have stopped");
  await until(converge, 5 * 60_000);
  say("the fleet is whole again");
  await expectIdleUp();
  looking.abort();
  await looks;

  const starts = referee.readLives();
  const count = (kind: string) => referee.events().filter((event) => event.kind === kind).length;
  await project.must("tpu-fleet", "down", "--confirm");
  assert.deepEqual([await world.sandbox.nodes(), project.jobs()], [[], []], "down leaves nothing");
  assert.deepEqual(await computeApi(world.sandbox, "my-project").everything(zone), nothing, "nor in Compute Engine");
  assert.deepEqual([...referee.violations], []);
  say(`${starts} job starts, ${count("delete")} deletes, ${count("repair")} repairs: every invariant held`);
} catch (error) {
  const events = referee.events().filter(({ kind }) => kind !== "phase");
  for (const { at, message } of events.slice(-2000)) console.error(`${span(at - began).padStart(7)}  ${message}`);
  console.error(
    watchdogs.map(({ ran }) => ran.stderr),
    [...referee.violations],
    messageOf(error),
  );
  process.exitCode = 1;
} finally {
  looking.abort();
  await world.cleanUp();
}
