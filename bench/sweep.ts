// npm run bench:sweep. One sweep through the watchdog, and the same runs through `xargs -P` over SSH on the same slices.
import assert from "node:assert/strict";
import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { Command } from "commander";
import { groupBy, range, sum } from "../fleet/collections.ts";
import { quote } from "../fleet/text.ts";
import { until, zone } from "../test/support/project.ts";
import { cpuMeter, median } from "./gauges.ts";
import { installedProject } from "./installed.ts";
import { inNewSandbox } from "./launch.ts";

const { runs, slices, seconds } = new Command("npm run bench:sweep --")
  .option("--runs <N>", "points", Number, 2000)
  .option("--slices <N>", "seats", Number, 16)
  .option("--seconds <N>", "the length of a run", Number, 1)
  .parse()
  .opts<{ runs: number; slices: number; seconds: number }>();

/** Each line is a seat, and when a run there began and ended. */
function figuresOf(file: string) {
  const lines = readFileSync(file, "utf8").trim().split("\n");
  assert.equal(lines.length, runs);
  const all = lines.map((line) => line.split(" ")).map(([seat, from, to]) => ({ seat, from: +from, to: +to }));
  const seats = [...groupBy(all, ({ seat }) => seat).values()];
  const gaps = seats.flatMap((own) => own.slice(1).map(({ from }, i) => from - own[i].to));
  const [worked, span] = [
    sum(all.map(({ from, to }) => to - from)),
    Math.max(...all.map(({ to }) => to)) - Math.min(...all.map(({ from }) => from)),
  ];
  return {
    gap: median(gaps),
    longest: Math.max(...gaps),
    span,
    busy: worked / (worked + sum(gaps)),
    busyOverall: worked / (span * slices),
  };
}

await inNewSandbox("gs", async (world) => {
  const [ours, theirs] = ["ours", "theirs"].map((name) => join(world.scratch, name));
  const job = (seat: string, file: string) =>
    `from=$EPOCHREALTIME; sleep ${seconds}; echo ${seat} $from $EPOCHREALTIME >>${quote(file)}`;
  const sweep = { command: job("$FLEET_SLICE", ours), matrix: { N: range(runs) } };
  const project = await installedProject(world, {
    quota: { a: { acceleratorType: "v3-8", zone, count: slices } },
    deployments: { d: { roles: { sweep } } },
  });
  project.patienceMs = 3 * 3_600_000;
  await project.must("tpu-fleet", "up", "--confirm");
  const watchdog = project.start("tpu-fleet", "watch");
  const cpuSoFar = cpuMeter(watchdog.child.pid);
  await until(() => assert(readFileSync(ours, "utf8").split("\n").length > runs), project.patienceMs);
  const cpu = cpuSoFar();
  await project.must("tpu-fleet", "wait");
  await watchdog.stop();
  const stateKb = statSync(project.stateFile).size / 1000;

  project.write("ssh_config", (await project.must("tpu-fleet", "ssh-config")).stdout);
  project.write("job", job("$1", theirs));
  // Over connections that are already open, which is its best case.
  const ssh = "ssh -F ssh_config -o ControlMaster=auto -o ControlPath=%n.sock -o ControlPersist=120";
  await Promise.all(range(slices).map((seat) => project.must("sh", "-c", `${ssh} a-${seat + 1} true >/dev/null 2>&1`)));
  project.write("one", `seat=a-$((SLOT + 1)); ${ssh} $seat bash -s $seat <job`);
  await project.must("bash", "-c", `seq ${runs} | xargs -n1 -P${slices} --process-slot-var=SLOT bash one`);

  console.log(`${runs} runs of ${seconds} s on ${slices} slices; ${stateKb.toFixed(0)} KB of state\n`);
  console.log(
    "| | Median gap | Longest gap | Busy between a seat's first and last run | First start to last end | Busy over that |",
  );
  console.log("| --- | --- | --- | --- | --- | --- |");
  for (const [name, file] of Object.entries({ "tpu-fleet": ours, xargs: theirs })) {
    const { gap, longest, busy, span, busyOverall } = figuresOf(file);
    const share = (part: number) => `${(100 * part).toFixed(1)}%`;
    console.log(
      `| ${name} | ${gap.toFixed(2)} s | ${longest.toFixed(1)} s | ${share(busy)} | ${span.toFixed(0)} s | ${share(busyOverall)} |`,
    );
  }
  const perRun = (used: number) => `${((1000 * used) / runs).toFixed(0)} ms`;
  console.log(`\ntpu-fleet took ${(figuresOf(ours).span / figuresOf(theirs).span).toFixed(2)} of xargs's time.`);
  console.log(
    `CPU a run: ${perRun(cpu.ours)} in the watchdog, ${perRun(cpu.sandbox)} in the emulated hosts and cloud.`,
  );
});
