// TensorBoard's own writer on the hosts, and its own reader on the folder that `fetch --watch` keeps.
import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";
import { expectOnlyLoopback } from "./example.ts";

const world = useSandbox();

/** It trains up to the step in the file `$GOAL`, and ends at step 40. Its checkpoint outlives the slice. */
const trainer = `
import os, signal, time
from pathlib import Path
from tensorboard.summary import Writer
told = []
signal.signal(signal.SIGTERM, lambda *_: told.append(1))
checkpoint = Path(os.environ["GOAL"] + os.environ["FLEET_RUN_ID"])
step = int(checkpoint.read_text()) if checkpoint.exists() else 0
writer = Writer("tb")
while step < 40 and not told:
    time.sleep(0.05)
    if step < int(Path(os.environ["GOAL"]).read_text() or 0):
        step += 1
        writer.add_scalar("loss", 1 / step, step)
        writer.flush()
        checkpoint.write_text(str(step))
        print("step", step)
writer.close()
exit(143 if told else 0)
`;

/** One reader for the whole test, as a TensorBoard that is left open has. */
const reader = `
import glob, json, time
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
runs = {}
while True:
    for folder in glob.glob("results/*/tb"):
        if folder not in runs:
            runs[folder] = EventAccumulator(folder, size_guidance={"tensors": 0})
        runs[folder].Reload()
    steps = [[each.step for each in run.Tensors("loss")] for run in runs.values() if run.Tags()["tensors"]]
    print(json.dumps(steps), flush=True)
    time.sleep(0.5)
`;

test("a reader that stays open sees every step once, through a preemption, and then a new point's", async () => {
  expectOnlyLoopback();
  const goal = join(world.scratch, "goal");
  writeFileSync(goal, "10");
  const train = {
    workdir: "src",
    command: "python3 train.py",
    matrix: { LR: [1] },
    env: { GOAL: goal },
    sync: ["tb"],
    outputs: ["tb"],
  };
  const settings = {
    bucket: "curves",
    quota: { spot: { acceleratorType: "v3-8", zone, capacity: "spot" } },
    deployments: { lab: { roles: { train } } },
    watchdog: { poll: "1s", backoff: "1s" },
  };
  const project = await Project.create(world, settings);
  mkdirSync(join(project.dir, "src"));
  project.write("src/train.py", trainer);
  project.write("read.py", reader);
  await project.must("tpu-fleet", "up", "--confirm");
  const watchdog = project.start("tpu-fleet", "watch");
  const fetching = project.start("tpu-fleet", "fetch", "--watch", "--json", "lab", "results");
  const reading = project.start("python3", "read.py");
  const lastLine = ({ ran }) => JSON.parse(ran.stdout.split("\n").at(-2));
  const shows = (...lengths: number[]) =>
    until(() => {
      const curves = lengths.map((length) => Array.from({ length }, (_, i) => i + 1));
      expect(lastLine(reading), fetching.ran.output + reading.ran.stderr).toEqual(curves);
    }, 180_000);
  await shows(10);

  writeFileSync(goal, "20");
  await until(async () => expect((await project.must("tpu-fleet", "logs", "lab")).stdout).toContain("step 20"));
  const before = await project.nodeIds();
  await world.sandbox.fault("shutdown", "spot-1");
  await shows(20);
  await until(async () => expect((await project.must("tpu-fleet", "logs", "lab")).stdout).toContain("attempt 2"));
  expect(await project.nodeIds()).not.toEqual(before);
  writeFileSync(goal, "40");
  await shows(40);
  const [{ folder }] = lastLine(fetching).fetched;
  expect(readdirSync(join(project.dir, folder, "tb"))).toHaveLength(2);

  train.matrix.LR.push(2);
  project.configure(settings);
  await project.must("sh", "-c", "tpu-fleet up --confirm && tpu-fleet wait");
  await shows(40, 40);
  await watchdog.stop();
  await reading.stop();
  expect((await fetching.stop("SIGINT")).code).toBe(0);

  await project.must("tpu-fleet", "down", "--confirm");
  const after = JSON.parse((await project.must("tpu-fleet", "fetch", "--json", "lab", "again")).stdout);
  expect(after.version).toBe(1);
  expect(after.fetched.map(({ state, files }) => `${state} ${files}`).sort()).toEqual(["finished 1", "finished 2"]);
});
