// The manual's tasks, in one project as its reader has it. Each test starts where the last one ended.
import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { installLinks } from "../support/links.ts";
import { Project, until } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";
import { blocksOf, typeIn } from "./page.ts";

const world = useSandbox({ state: "gs" });
const [script] = blocksOf("docs/first-job.md", "bash");
let project: Project;
const read = (file: string) => readFileSync(join(project.dir, file), "utf8");
const fleet = (...args: string[]) => project.must("tpu-fleet", ...args);

/** Puts the page's keys in the stack's file, and returns its blocks of commands. */
function turnTo(page: string, edit = (text: string) => text) {
  const [keys, stack] = [edit(blocksOf(page, "yaml")[0]), read("Pulumi.dev.yaml")].map((text) => parse(text));
  project.write("Pulumi.dev.yaml", stringify({ ...stack, config: keys.config ?? { ...stack.config, ...keys } }));
  return blocksOf(page, "sh");
}

beforeAll(async () => {
  project = await Project.create(world, {}, "dev");
  await installLinks(project);
  mkdirSync(join(project.dir, "src"));
  project.write("src/train.sh", script);
});

test("a first job", async () => {
  expect(await typeIn(project, turnTo("docs/first-job.md").at(-1))).toContain("attempt 1, rank 0: step 5");
  expect(JSON.parse(read("results/lab.train.0/result.json"))).toEqual({ steps: 5, rate: 0.1 });
});

test("one-off runs, and stopping", async () => {
  expect(await typeIn(project, blocksOf("docs/launch.md", "sh")[0])).toMatch(
    /Finished: train\/launch.*Stopping 1 replica.*long\/launch\/0 +stopped/s,
  );
});

test("when something goes wrong", async () => {
  project.write("Pulumi.dev.yaml", read("Pulumi.dev.yaml").replace(/^( +)workdir: src/m, "$&\n$1restarts: 1"));
  project.write("src/train.sh", `exit 3\n${script}`);
  await project.run("tpu-fleet", "up", "lab", "--rerun", "--confirm");
  const watchdog = project.start("tpu-fleet", "watch");
  await until(async () => expect((await fleet("jobs")).stdout).toMatch(/gave-up +2/));
  await typeIn(project, blocksOf("docs/troubleshooting.md", "sh")[0]);
  project.write("src/train.sh", script);
  await typeIn(project, "tpu-fleet up --confirm\ntpu-fleet wait\ntpu-fleet down --confirm");
  await watchdog.stop();
});

test("a sweep", async () => {
  const watchdog = project.start("tpu-fleet", "watch");
  expect((await typeIn(project, turnTo("docs/sweeps.md")[0])).match(/ finished +1 .* 5 +0\.0+1\b/gm)).toHaveLength(6);
  expect(readdirSync(join(project.dir, "results")).filter((name) => name.includes("sweep"))).toHaveLength(6);
  await watchdog.stop();
});

test("a big job", async () => {
  const watchdog = project.start("tpu-fleet", "watch");
  await typeIn(project, turnTo("docs/multislice.md")[0]);
  const allRanksAt = (attempt: number) =>
    until(async () => {
      const { stdout } = await fleet("logs", "llm/train");
      for (const rank of [0, 1, 2, 3]) expect(stdout).toContain(`attempt ${attempt}, rank ${rank}`);
    });
  await allRanksAt(1);
  await world.sandbox.fault("preempt", "big-1");
  await allRanksAt(2);
  await fleet("down", "--confirm");
  await watchdog.stop();
});

test("a shared lab", async () => {
  await typeIn(project, turnTo("docs/sharing.md")[0]);
  const copy = join(world.scratch, "bob");
  cpSync(project.dir, copy, { recursive: true });
  writeFileSync(join(copy, "Pulumi.dev.yaml"), read("Pulumi.dev.yaml").replace(" ann:", " bob:"));
  const there = (line: string) => project.run("env", "-C", copy, ...line.split(" "));
  await there("pulumi stack select dev");
  expect((await there("tpu-fleet up bob --confirm --follow")).stdout).toContain("step 5");
  expect((await there("tpu-fleet up --confirm")).output).toContain("would remove tpu-fleet:deployments.ann");
  expect((await project.run("tpu-fleet", "up", "--confirm")).output).toContain("remove tpu-fleet:deployments.bob");
  await fleet("down", "--confirm");
});

test("walking away", async () => {
  const [, launch, comeBack] = turnTo("docs/walking-away.md", (text) => text.replace('"600"', '"5"'));
  await typeIn(project, `${launch}${comeBack}`);
  expect(JSON.parse(read("results/lab.long.0/result.json")).steps).toBe(5);
  expect(await project.nodeIds()).toEqual({});
});
