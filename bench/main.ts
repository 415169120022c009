// npm run bench. Prints a table for each size of fleet; docs/performance.md has the method.
import { cpus } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "commander";
import type { Project } from "../test/support/project.ts";
import { measureEditLoop } from "./edit-loop.ts";
import { fleetOf } from "./fleet.ts";
import { cpuSeconds, median, medianOf, megabytes, seconds } from "./gauges.ts";
import { installedProject } from "./installed.ts";
import { fleetUp, inNewSandbox, measureFloor, measureUps, plainUp, type State } from "./launch.ts";
import { measurePod, measureSpareBesideSetups } from "./pods.ts";
import { measureScript, measureSlowCloud, measureWatchdog, slowCloud } from "./recovery.ts";

const trials = 3;
const parts = ["pods", "edit", "up", "commands", "idle", "recovery", "slow-cloud"];
const options = new Command("npm run bench --")
  .option("--hosts <N...>", "the sizes of fleet, from 29 up", ["58", "1000"])
  .option("--state <where>", "gs or file", "gs")
  .option("--only <part...>", parts.join(", "), parts)
  .option("--idle <minutes>", "how long the idle watchdog is observed", Number, 1)
  .parse()
  .opts<{ hosts: string[]; state: State; only: string[]; idle: number }>();
const { state } = options;
const wanted = (part: string) => options.only.includes(part);

const row = (measure: string, ours: string, baseline = "") => console.log(`| ${measure} | ${ours} | ${baseline} |`);
const time = (value: number) => `${value.toFixed(value < 2 ? 2 : 1)} s`;
const versus = (name: string, ours: number, theirs: number) =>
  `${(ours / theirs).toFixed(2)} of ${name}'s ${time(theirs)}`;

type Ups = Awaited<ReturnType<typeof measureUps>>;
function showUps(command: string, ours: Ups, floor: Ups | undefined) {
  for (const run of ["first", "unchanged"] as const) {
    const { wall, cpu, peakMb } = ours[run];
    const baseline = floor && `${versus("the floor", wall, floor[run].wall)} (${time(floor[run].cpu)} of CPU)`;
    row(`${run} \`${command}\``, `${time(wall)} (${time(cpu)} of CPU, ${peakMb.toFixed(0)} MB)`, baseline);
  }
}

async function showCommands(project: Project) {
  for (const args of [["status"], ["run", "--", "true"]]) {
    const cpuBefore = cpuSeconds(process.pid);
    const wall = await medianOf(trials, () => seconds(() => project.must("tpu-fleet", ...args)));
    row(`\`${args.join(" ")}\``, `${time(wall)} (${time((cpuSeconds(process.pid) - cpuBefore) / trials)} of CPU)`);
  }
}

async function showIdle({ world }: Project, pid: number) {
  const look = async () => ({ cpu: cpuSeconds(pid), calls: await world.sandbox.requestCounts() });
  const before = await look();
  const sizes: number[] = [];
  for (let left = options.idle * 12; left > 0; left--) sizes.push(await sleep(5000).then(() => megabytes(pid)));
  const after = await look();
  const quarter = Math.ceil(sizes.length / 4);
  const medians = [0, 1, 2, 3].map((i) => median(sizes.slice(i * quarter, (i + 1) * quarter)).toFixed(0));
  const share = (100 * (after.cpu - before.cpu)) / (60 * options.idle);
  row(
    `idle watchdog for ${options.idle} min`,
    `${share.toFixed(1)}% of a core; ${medians.join(", ")} MB by quarter, and ${Math.max(...sizes).toFixed(0)} at most`,
  );
  const calls = Object.entries(after.calls).map(
    ([kind, n]) => [kind, (n - (before.calls[kind] ?? 0)) / sizes.length] as const,
  );
  row("its API calls in 5 s", calls.flatMap(([kind, n]) => (n > 0 ? `${n.toFixed(1)} ${kind}` : [])).join(", "));
}

async function showPods() {
  const [script, pod] = [await measureScript("v3-128"), await measurePod(state, 16, trials)];
  console.log("\n| Pods | tpu-fleet | Against the baseline |\n| --- | --- | --- |");
  row("16 hosts: first `tpu-fleet up`", `${time(pod.up)}, ${pod.upWrites} state writes`);
  const repair = `${time(pod.preemption)}, ${pod.repairWrites.toFixed(1)} state writes`;
  row("16 hosts: preemption", repair, versus("the script", pod.preemption, script.preemption));
  row("64 hosts: first to last rank's start", time((await measurePod(state, 64, 1)).spread));
  row("a spare is reached while five slices are in `setup`", time(await measureSpareBesideSetups(state)));
}

console.log(`${cpus().length} cores of ${cpus()[0].model}, Node ${process.version}, state in ${state}://`);
if (wanted("pods")) await showPods();
if (wanted("edit")) {
  const { firstLine, exit, cpu, runs } = await measureEditLoop(state, trials);
  console.log("\n| The edit loop | tpu-fleet | |\n| --- | --- | --- |");
  row("a saved edit until its first line", time(firstLine));
  row("until `up --follow` exits", `${time(exit)} (${time(cpu)} of CPU, ${runs} Pulumi runs)`);
}
const script = wanted("recovery") ? await measureScript("v3-8") : undefined;

for (const hosts of options.only.every((part) => part === "pods" || part === "edit") ? [] : options.hosts.map(Number)) {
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
    const ups = await measureUps(project, fleetUp);
    showUps("tpu-fleet up", ups, floor);
    row("state for each host", `${(ups.stateKb / hosts).toFixed(1)} KB`);
    if (wanted("commands")) await showCommands(project);
    if (!["commands", "idle", "recovery", "slow-cloud"].some(wanted)) return;

    const { child } = project.start("tpu-fleet", "watch");
    // Until it has dialled every host, it is not idle.
    await sleep(10_000 + 100 * hosts);
    if (wanted("commands"))
      row(
        "`status`, with a watchdog",
        time(await medianOf(trials, () => seconds(() => project.must("tpu-fleet", "status")))),
      );
    if (wanted("idle")) await showIdle(project, child.pid ?? 0);
    if (script) {
      const { crash, preemption, held } = await measureWatchdog(project, starts);
      row("crash", time(crash), versus("the script", crash, script.crash));
      row("preemption, instant cloud", time(preemption), versus("the script", preemption, script.preemption));
      row("the lock, held for that repair", time(held), floor && versus("the floor", held, floor.targeted.wall));
    }
    if (!wanted("slow-cloud")) return;
    const { slow, spare } = await measureSlowCloud(project, starts);
    row(
      "preemption, slow cloud",
      time(slow),
      versus("the cloud", slow, (slowCloud.deleteMs + slowCloud.createMs) / 1000),
    );
    row("preemption, slow cloud, with a spare", time(spare));
  });
}
