// npm run bench:day. A researcher's commands beside a watchdog, on a fleet that is full but for one seat.
import assert from "node:assert/strict";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { Command } from "commander";
import { range } from "../fleet/collections.ts";
import { idleJob, until, zone } from "../test/support/project.ts";
import { medianOf, seconds } from "./gauges.ts";
import { installedProject } from "./installed.ts";
import { inNewSandbox } from "./launch.ts";

const { hosts, points } = new Command("npm run bench:day --")
  .option("--hosts <N>", "how many one-host slices", Number, 4)
  .option("--points <N...>", "the sizes of sweep to try, in turn", ["10", "10000"])
  .parse()
  .opts<{ hosts: number; points: string[] }>();

const seatsOfSweep = 2;

const deploymentsOf = (size: number) => ({
  rest: { roles: { serve: { command: idleJob, count: hosts - seatsOfSweep - 1 } } },
  lab: {
    roles: {
      sweep: {
        ...{ workdir: "src", command: "sh point.sh", sync: "curves", count: seatsOfSweep, runId: size },
        matrix: { A: range(size / 10), B: range(10) },
      },
    },
  },
});

await inNewSandbox("gs", async (world) => {
  const quota = { a: { acceleratorType: "v3-8", zone, count: hosts } };
  const project = await installedProject(world, { bucket: "code", quota });
  project.patienceMs = 3_600_000;
  mkdirSync(join(project.dir, "src"));
  project.write("src/point.sh", `mkdir -p curves; seq 1000 >curves/loss; ${idleJob}`);
  const fleet = (...args: string[]) => project.must("tpu-fleet", ...args);
  const time = (...args: string[]) => seconds(() => fleet(...args));
  const show = (what: string, value: number) => console.log(`  ${what}: ${value.toFixed(1)} s`);
  const launch = ["launch", "--like", "lab/sweep", "--confirm"];

  for (const size of points.map(Number)) {
    project.configure({ deployments: deploymentsOf(size) });
    await fleet("up", "--confirm");
    const watchdog = project.start("tpu-fleet", "watch");
    const running = () =>
      until(async () => {
        const { replicas, viewAgeSeconds } = await project.status();
        const found = replicas.filter(({ state }) => state === "running");
        assert(viewAgeSeconds !== null && found.length === hosts - 1);
        return found.flatMap(({ name, role }) => (role === "lab/sweep" ? name : []));
      }, 900_000);
    await running();
    console.log(`${hosts} hosts, ${size} points`);

    const launches: number[] = [];
    const firstLine = await medianOf(3, async (trial) => {
      project.write("src/once.sh", `echo launch ${trial}`);
      await running();
      const [began, run] = [performance.now(), project.start("tpu-fleet", ...launch, "--", "sh", "once.sh")];
      let at = 0;
      run.child.stdout.on("data", () => {
        if (run.ran.stdout.includes(`| launch ${trial}`)) at ||= performance.now();
      });
      const { code, output } = await run.ended;
      assert(code === 0 && at, output);
      launches.push((performance.now() - began) / 1000);
      return (at - began) / 1000;
    });
    show("launch, to its first line", firstLine);
    show("launch, to its exit", await medianOf(3, async (trial) => launches[trial]));
    show("launch --detach", await medianOf(3, () => time(...launch, "--detach", "--", "true")));
    show("stop of a running point", await medianOf(3, async () => time("stop", (await running())[0], "--confirm")));
    show("stop by values, what-if", await medianOf(3, () => time("stop", "lab", "A=0", "B=9")));
    show("status by values", await medianOf(3, () => time("status", "lab", "B=9")));
    show("fetch of the sweep, while it runs", await medianOf(3, () => time("fetch", "lab", `out-${size}`)));
    show("stop of the whole sweep", await time("stop", "lab", "--confirm"));
    show("restart of the whole sweep", await time("restart", "lab"));
    await watchdog.stop();
  }
});
