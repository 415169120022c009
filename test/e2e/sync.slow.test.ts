// What the commands do with a role's `sync` folders, and with its job's folder.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { needs } from "../support/programs.ts";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const train = { workdir: "src", command: `mkdir -p tb; echo $FLEET_ATTEMPT >>tb/curve; ${idleJob}` };
const deploymentsWith = (more: object) => ({ d: { roles: { train: { ...train, ...more } } } });
let project: Project;
const must = (...args: string[]) => project.must("tpu-fleet", ...args);
const read = (...path: string[]) => readFileSync(join(...path), "utf8");
const statusSays = (text: string) =>
  until(async () => expect((await project.run("tpu-fleet", "status")).stdout).toContain(text));
const folders = async () => {
  const [{ home }] = (await world.sandbox.nodes())[0].hosts;
  return { home, job: join(home, ".tpu-fleet/work/d.train.0") };
};

beforeAll(async () => {
  const quota = { a: { acceleratorType: "v3-8", zone } };
  const watchdog = { poll: "1s", backoff: "1s" };
  project = await Project.create(world, { bucket: "curves", quota, watchdog, deployments: deploymentsWith({}) });
  mkdirSync(join(project.dir, "src"));
  project.write("src/shipped.txt", "shipped");
  await must("up", "--confirm");
});

test.runIf(needs("ssh", "ssh-agent", "rsync"))("cp reaches a job's folder, and what is at home as before", async () => {
  const { home, job } = await folders();
  await project.awaitJobs(1);
  writeFileSync(join(home, "old.txt"), "home");
  for (const path of ["d/train/0:tb/c*", "d:old.txt"]) await must("cp", path, "out");
  expect([read(project.dir, "out/a-1/curve"), read(project.dir, "out/a-1/old.txt")]).toEqual(["1\n", "home"]);
  const placesAfter = async (name: string, to: string) => {
    project.write(name, "new");
    await must("cp", name, to);
    return [job, join(job, "tb"), home].filter((folder) => existsSync(join(folder, name)));
  };
  expect(await placesAfter("a", "d/train:tb/")).toEqual([join(job, "tb")]);
  expect(await placesAfter("it's b", "d/train:it's b")).toEqual([job, home]);
  expect(await placesAfter("c", "d/train:~/")).toEqual([home]);
  expect(await placesAfter("e", "a-1:")).toEqual([home]);
});

test("sync is added with no restart, follows a replaced slice, tells of its limit, and is saved by down", async () => {
  const [{ pid }] = await project.awaitJobs(1);
  project.configure({ deployments: deploymentsWith({ sync: ["tb"], restarts: 0 }) });
  await must("up", "--confirm");
  expect(project.jobs()).toMatchObject([{ pid }]);

  // A later base that is damaged holds up the start, until it is removed.
  await must("restart", "d");
  const headers = { Authorization: `Bearer ${world.sandbox.manifest.token}` };
  const storage = (path: string, init = {}) =>
    fetch(`${world.env.STORAGE_EMULATOR_HOST}/${path}`, { ...init, headers });
  const damaged = await until(async () => {
    const { items } = await (await storage("storage/v1/b/curves/o")).json();
    return encodeURIComponent(items.find(({ name }) => name.includes("/sync/")).name.replace(/\w+$/, "9_9_1_0_3"));
  });
  await storage(`upload/storage/v1/b/curves/o?uploadType=media&name=${damaged}`, { method: "POST", body: "bad" });
  await project.run("tpu-fleet", "replace", "a-1", "--confirm");
  const watchdog = project.start("tpu-fleet", "watch");
  await statusSays("cannot put back the sync folders of d/train/0");
  expect(project.jobs()).toEqual([]);
  await storage(`storage/v1/b/curves/o/${damaged}`, { method: "DELETE" });
  await until(async () => expect(read((await folders()).job, "tb/curve")).toBe("1\n2\n3\n"));
  await watchdog.stop();
  await must("run", "d", "--in-job", "--", "truncate -s 2G tb/checkpoint");
  await must("restart", "d");
  await statusSays("tb/checkpoint would pass the limit of 1 GB");
  await until(async () => expect(read((await folders()).job, "tb/curve")).toBe("1\n2\n3\n4\n"));
  await must("run", "d", "--in-job", "--", "echo last >>tb/curve");

  await must("down", "--confirm");
  const { fetched } = JSON.parse((await must("fetch", "--json", "d", "results")).stdout);
  expect(fetched).toMatchObject([{ replica: "d/train/0", runId: expect.any(String), folder: "results/d.train.0" }]);
  expect(read(project.dir, "results/d.train.0/tb/curve")).toBe("1\n2\n3\n4\nlast\n");
});
