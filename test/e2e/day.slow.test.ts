// `launch`, `stop` and points by their values, with the real engine and real hosts.
import { mkdirSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();

async function lab(name, roles, pool = {}, more = {}) {
  const quota = { [name]: { acceleratorType: "v3-8", zone, capacity: "spot", count: 2, ...pool } };
  const project = await Project.create(world, { bucket: "code", quota, deployments: { d: { roles } }, ...more }, name);
  mkdirSync(join(project.dir, "src"));
  project.write("src/job.sh", "echo one");
  const fleet = (...args) => project.must("tpu-fleet", ...args);
  const json = async (command, ...args) => JSON.parse((await fleet(command, "--json", ...args)).stdout);
  return { project, fleet, json };
}

test("with no watchdog, a launch gets its slice, has a role's set-up and secret, and lets the slice go", async () => {
  const train = {
    workdir: "src",
    setup: "if [ -e broken ]; then echo no such package; exit 1; fi; echo made >made",
    secrets: ["TOKEN"],
    outputs: ["model"],
    count: 0,
  };
  const secrets = { TOKEN: "hunter2-token" };
  const { project, fleet, json } = await lab(
    "once",
    { train: { ...train, command: "true" } },
    { idle: "release" },
    { secrets },
  );
  await fleet("up", "--confirm");
  project.write("src/eval.sh", 'cat made; echo "$1 has $TOKEN"');
  const command = ["--like", "train", "--", "sh", "eval.sh", "it's $HOME"];
  expect(await json("launch", ...command)).toMatchObject({ confirmed: false, name: "eval" });
  expect(await project.nodeIds()).toEqual({});

  const { stdout } = await fleet("launch", "--confirm", ...command);
  expect(stdout).toMatch(/\| made\n.*\| it's \$HOME has \[secret\]\n.*Finished: eval/s);
  expect(await project.nodeIds()).toEqual({});
  expect(await project.run("tpu-fleet", "launch", "--confirm", "--", "exit 7")).toMatchObject({ code: 7 });
  project.write("src/broken", "");
  const broken = await project.run("tpu-fleet", "launch", "--confirm", "--name", "unset", ...command);
  expect(broken).toMatchObject({ code: 1, stdout: expect.stringContaining("no such package") });
  await fleet("down", "--confirm");
  expect((await fleet("logs", "unset")).stdout).toContain("no such package");
  expect((await project.run("tpu-fleet", "wait", "eval", "launch")).code).toBe(7);
  expect((await json("jobs", "--all", "eval,launch")).jobs).toMatchObject([
    { runId: "once-eval-launch-0-1", state: "finished", attempts: 1 },
    { runId: "once-launch-launch-0-1", state: "gave-up", attempts: 1 },
  ]);
});

test("a detached launch starts although the command that was leading goes away", async () => {
  const { project, fleet } = await lab("relay", {}, { idle: "release" });
  await fleet("up", "--confirm");
  const attached = project.start("tpu-fleet", "-C", "src", "launch", "--confirm", "--", idleJob);
  await project.awaitJobs(1);
  const detached = project.start("tpu-fleet", "-C", "src", "launch", "--detach", "--confirm", "--", idleJob);
  await until(() => expect(detached.ran.stdout).toContain("Launching"));
  expect(await attached.stop("SIGINT")).toMatchObject({
    code: 130,
    stderr: expect.stringMatching(/No watchdog.*bills/),
  });
  expect(await detached.ended).toMatchObject({ code: 0, stderr: expect.stringContaining("No watchdog") });
  await project.awaitJobs(2);
  await fleet("down", "--confirm");
});

test("a typo ends --follow at once, and a bare stop or restart leaves a colleague's launch alone", async () => {
  const { project, fleet, json } = await lab("mine", { train: { command: idleJob } });
  await fleet("up", "--confirm");
  const watchdog = project.start("tpu-fleet", "watch");
  await until(() => expect(watchdog.ran.output).toContain("watching"));
  const asBob = ["GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=user.name", "GIT_CONFIG_VALUE_0=Bob", "tpu-fleet"];
  await project.must("env", ...asBob, "-C", "src", "launch", "--name", "long", "--detach", "--confirm", "--", idleJob);
  const bobs = (await project.awaitJobs(2)).filter(({ replica }) => replica === "long/launch/0");

  await fleet("restart");
  project.configure({
    deployments: { d: { roles: { train: { command: "echo No module named jxa; exit 4", restarts: 1000 } } } },
  });
  expect(await project.run("tpu-fleet", "up", "--confirm", "--follow")).toMatchObject({
    code: 4,
    stdout: expect.stringContaining("| No module named jxa"),
  });
  expect((await json("stop", "--confirm")).stopped).toMatchObject([{ replica: "d/train/0" }]);
  expect(project.jobs().map(({ pid }) => pid)).toEqual(bobs.map(({ pid }) => pid));
  await watchdog.stop();
  await fleet("down", "--confirm");
});

test("points are stopped, given a fix and fetched by their values, and stay stopped through a down", async () => {
  const matrix = { MODEL: ["small"], LR: ["5.0", "0.1"], SEED: [1, 2] };
  const sweep = { workdir: "src", command: "exec sh job.sh", outputs: ["result.json"], matrix };
  const { project, fleet, json } = await lab("grid", { sweep });
  project.write("src/job.sh", `echo '{"code": "buggy"}' >result.json; ${idleJob}`);
  await fleet("up", "--confirm");
  const watchdog = project.start("tpu-fleet", "watch");
  await project.awaitJobs(2);
  expect((await fleet("status", "LR=0.1")).stdout).toContain("d/sweep: 2 waiting for a seat in grid");
  expect((await fleet("stop", "d", "LR=5", "--confirm")).stdout).toContain("d/sweep LR=5.0 SEED=2: on grid-2");
  expect(project.jobs().filter(({ env }) => env.LR === "5.0")).toEqual([]);

  project.write("src/job.sh", `echo '{"code": "fixed"}' >result.json`);
  await fleet("up", "d/sweep", "SEED=1,2", "--new-code", "--confirm");
  expect(await json("wait")).toMatchObject({ finished: { length: 2 }, stopped: { length: 2 }, failed: [] });
  await watchdog.stop();
  await fleet("down", "--confirm");
  await fleet("wait");
  await fleet("fetch", "d", "SEED=1", "out");
  const results = readdirSync(join(project.dir, "out")).map((folder) => [
    folder,
    JSON.parse(readFileSync(join(project.dir, "out", folder, "result.json"), "utf8")).code,
  ]);
  expect(results).toEqual([
    ["d.sweep.LR=0.1,SEED=1", "fixed"],
    ["d.sweep.LR=5.0,SEED=1", "buggy"],
  ]);
  await fleet("up", "--confirm", "--follow");
  expect((await json("jobs", "LR=5.0")).jobs).toMatchObject([1, 2].map(() => ({ state: "stopped", attempts: 1 })));
  await fleet("down", "--confirm");
});
