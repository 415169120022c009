// npm run bench. Prints a table for each size of fleet; docs/performance.md has the method.
import { statSync } from "node:fs";
import { cpus } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "commander";
import type { Project } from "../test/support/project.ts";
import { measureEditLoop } from "./edit-loop.ts";
import { fleetOf, type Starts } from "./fleet.ts";
import { type Cpu, cpuMeter, cpuSeconds, median, medianOf, megabytes, seconds } from "./gauges.ts";
import { installedProject } from "./installed.ts";
import { fleetUp, inNewSandbox, measureFloor, measureUp, measureUps, plainUp, type State } from "./launch.ts";
import { measurePod, measureSpareBesideSetups } from "./pods.ts";
import {
  measureCrash,
  measurePreemption,
  measureScript,
  measureSlowCloud,
  measureSpare,
  slowCloud,
} from "./recovery.ts";

const trials = 3;
/** These have a small fleet of their own. The rest are measured at each size, and all but `up` beside a watchdog. */
const smallParts = ["pod", "edit", "big-pod", "setups"];
const watchedParts = ["idle", "status", "crash", "spare", "preemption", "slow-cloud"];
const parts = [...smallParts, "up", "commands", ...watchedParts];
const partsWithAims = ["pod", "edit", "up", "idle", "status", "crash", "spare"];
const options = new Command("npm run bench --")
  .option("--hosts <N...>", "the sizes of fleet, from 29 up", ["58", "1000"])
  .option("--state <where>", "gs or file", "gs")
  .option("--only <part...>", parts.join(", "), partsWithAims)
  .option("--idle <minutes>", "how long the idle watchdog is observed", Number, 1)
  .parse()
  .opts<{ hosts: string[]; state: State; only: string[]; idle: number }>();
const { state } = options;
const unknown = options.only.find((part) => !parts.includes(part));
if (unknown) throw new Error(`There is no part ${unknown}. Choose from: ${parts.join(", ")}`);
const wanted = (part: string) => options.only.includes(part);

const row = (measure: string, ours: string, baseline = "") => console.log(`| ${measure} | ${ours} | ${baseline} |`);
const time = (value: number) => `${value.toFixed(value < 2 ? 2 : 1)} s`;
const versus = (name: string, ours: number, theirs: number) =>
  `${(ours / theirs).toFixed(2)} of ${name}'s ${time(theirs)}`;
const cpuOf = ({ ours, sandbox }: Cpu) => `${time(ours)} of CPU, and ${time(sandbox)} for the emulated hosts and cloud`;

type Ups = Awaited<ReturnType<typeof measureUps>>;
function showUp(name: string, { wall, cpu, peakMb }: Ups["first"], floor?: Ups["first"]) {
  const baseline = floor && `${versus("the floor", wall, floor.wall)} (${cpuOf(floor.cpu)})`;
  row(name, `${time(wall)} (${cpuOf(cpu)}; ${peakMb.toFixed(0)} MB)`, baseline);
}

function showUps(command: string, ours: Ups, floor: Ups) {
  for (const run of ["first", "unchanged"] as const) showUp(`${run} \`${command}\``, ours[run], floor[run]);
}

async function showCommands(project: Project) {
  for (const args of [["status"], ["run", "--", "true"]]) {
    const cpuBefore = cpuSeconds(process.pid);
    const wall = await medianOf(trials, () => seconds(() => project.must("tpu-fleet", ...args)));
    row(`\`${args.join(" ")}\``, `${time(wall)} (${time((cpuSeconds(process.pid) - cpuBefore) / trials)} of CPU)`);
  }
}

async function showIdle({ world }: Project, pid: number) {
  const [before, cpu] = [await world.sandbox.requestCounts(), cpuMeter(pid)];
  const sizes: number[] = [];
  for (let left = options.idle * 12; left > 0; left--) sizes.push(await sleep(5000).then(() => megabytes(pid)));
  const [{ ours, sandbox }, after] = [cpu(), await world.sandbox.requestCounts()];
  const quarter = sizes.length / 4;
  const medians = [0, 1, 2, 3].map((i) => median(sizes.slice(i * quarter, Math.ceil((i + 1) * quarter))).toFixed(0));
  const share = (used: number) => `${((100 * used) / (5 * sizes.length)).toFixed(1)}%`;
  row(
    `idle watchdog for ${options.idle} min`,
    `${share(ours)} of a core, and ${share(sandbox)} for the emulated hosts and cloud; ${medians.join(", ")} MB by quarter, and ${Math.max(...sizes).toFixed(0)} at most`,
  );
  const calls = Object.entries(after).map(([kind, n]) => [kind, (n - (before[kind] ?? 0)) / sizes.length] as const);
  row("its API calls in 5 s", calls.flatMap(([kind, n]) => (n > 0 ? `${n.toFixed(1)} ${kind}` : [])).join(", "));
}

async function showSmallParts() {
  console.log("\n| Pods and edits | tpu-fleet | Against the baseline |\n| --- | --- | --- |");
  if (wanted("pod")) {
    const [script, pod] = [await measureScript("v3-128"), await measurePod(state, 16, trials)];
    row("16 hosts: first `tpu-fleet up`", `${time(pod.up)}, ${pod.upWrites} state writes`);
    const repair = `${time(pod.preemption)}, ${pod.repairWrites.toFixed(1)} state writes`;
    row("16 hosts: preemption, with no spare", repair, versus("the script", pod.preemption, script.preemption));
  }
  if (wanted("edit")) {
    const { firstLine, exit, cpu, runs } = await measureEditLoop(state, trials);
    row("a saved edit until its first line", time(firstLine));
    row("until `up --follow` exits", `${time(exit)} (${time(cpu)} of CPU, ${runs} Pulumi runs)`);
  }
  if (wanted("big-pod")) row("64 hosts: first to last rank's start", time((await measurePod(state, 64, 1)).spread));
  if (wanted("setups"))
    row("a spare is reached while five slices are in `setup`", time(await measureSpareBesideSetups(state)));
}

async function showWatched(project: Project, starts: Starts, hosts: number) {
  const { child } = project.start("tpu-fleet", "watch");
  // Until it has dialled every host and copied its log, it is not idle.
  await sleep(5000 + Math.max(30_000, 100 * hosts));
  if (wanted("idle")) await showIdle(project, child.pid ?? 0);
  const status = () => seconds(() => project.must("tpu-fleet", "status"));
  if (wanted("status")) row("`status`, with a watchdog", time(await medianOf(trials, status)));
  if (wanted("crash")) {
    const crash = await measureCrash(starts);
    row("crash", time(crash), script && versus("the script", crash, script.crash));
  }
  // Each trial waits for the last one's repair, which in a large fleet takes a minute.
  const losses = hosts > 100 ? 1 : trials;
  if (wanted("spare")) {
    const { fromSeen, fromFault } = await measureSpare(project, starts, losses);
    row("a lost slice is seen, until its job runs on a spare", `${time(fromSeen)} (${time(fromFault)} from the fault)`);
  }
  if (script) {
    const { preemption, held } = await measurePreemption(project, starts, losses);
    row("preemption, with no spare", time(preemption), versus("the script", preemption, script.preemption));
    row("the lock, held for that repair", time(held));
  }
  if (!wanted("slow-cloud")) return;
  const { slow, spare } = await measureSlowCloud(project, starts);
  const cloud = (slowCloud.deleteMs + slowCloud.createMs) / 1000;
  row("preemption, slow cloud", time(slow), versus("the cloud", slow, cloud));
  row("preemption, slow cloud, with a spare", time(spare));
}

console.log(`${cpus().length} cores of ${cpus()[0].model}, Node ${process.version}, state in ${state}://`);
if (smallParts.some(wanted)) await showSmallParts();
const script = wanted("preemption") ? await measureScript("v3-8") : undefined;

for (const hosts of options.only.every((part) => smallParts.includes(part)) ? [] : options.hosts.map(Number)) {
  console.log(`\n| ${hosts} hosts | tpu-fleet | Against the baseline |\n| --- | --- | --- |`);
  // Plain `pulumi up` is quadratic, with or without us, and in a bucket takes a second for each write.
  if (wanted("up") && hosts <= 100 && state === "file") {
    const ups = await inNewSandbox(state, async (world, starts) =>
      measureUps(await installedProject(world, fleetOf(hosts, starts)), plainUp),
    );
    showUps("pulumi up", ups, await measureFloor(state, hosts, { checkpoints: true }));
  }
  const floor = wanted("up") ? await measureFloor(state, hosts, { checkpoints: false }) : undefined;

  await inNewSandbox(state, async (world, starts) => {
    const project = await installedProject(world, fleetOf(hosts, starts));
    if (floor) showUps("tpu-fleet up", await measureUps(project, fleetUp), floor);
    else showUp("first `tpu-fleet up`", await measureUp(project, fleetUp));
    row("state for each host", `${(statSync(project.stateFile).size / 1000 / hosts).toFixed(1)} KB`);
    if (wanted("commands")) await showCommands(project);
    if (watchedParts.some(wanted)) await showWatched(project, starts, hosts);
  });
}
