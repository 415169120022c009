import { cpSync, mkdirSync, mkdtempSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox({ state: "gs" });
const quotaOf = (count: number) => ({ a: { acceleratorType: "v3-8", zone, capacity: "spot", count } });

/** Another copy of the project, on the same stack. */
async function copyFor(name: string, project: Project) {
  const dir = mkdtempSync(join(world.scratch, `${name}-`));
  cpSync(project.dir, dir, { recursive: true, verbatimSymlinks: true });
  const env = { ...world.env, GIT_CONFIG_COUNT: "1", GIT_CONFIG_KEY_0: "user.name", GIT_CONFIG_VALUE_0: name };
  const copy: Project = Object.assign(Object.create(project), { dir, world: { ...world, env } });
  await copy.must("pulumi", "stack", "select", project.stack);
  return copy;
}

test("up --follow shows an edit's attempt alone, runs setup only for its inputs, and ends as the job does", async () => {
  const role = { workdir: "src", setup: "cat needs.txt >>installed", setupInputs: ["needs.txt"], command: "sh job.sh" };
  const config = { bucket: "code", quota: quotaOf(1), deployments: { d: { roles: { r: role } } } };
  const project = await Project.create(world, config, "loop");
  mkdirSync(join(project.dir, "src"));
  project.write("src/needs.txt", "jax;");
  const follow = (script: string) => {
    project.write("src/job.sh", script);
    return project.start("tpu-fleet", "up", "--confirm", "--follow");
  };
  const shown = ({ stdout }) => [...stdout.matchAll(/^a-1 \| (?!\[tpu-fleet)(.*)/gm)].map(([, line]) => line);

  const first = follow(`echo first; ${idleJob}`);
  await until(() => {
    expect(shown(first.ran)).toEqual(["first"]);
    expect(first.ran.stderr).toContain("Nothing is watching");
  }, project.patienceMs);
  expect(await first.stop("SIGINT")).toMatchObject({ code: 130, stderr: expect.stringContaining("left running") });
  expect(project.jobs()).toHaveLength(1);

  const crashed = await follow("echo $(cat installed); echo >>starts; seq 20000; exit 7").ended;
  expect(crashed.code, crashed.stderr).toBe(7);
  expect(shown(crashed)).toEqual(["jax;", ...Array.from({ length: 20000 }, (_, i) => `${i + 1}`)]);
  expect(crashed.stdout).toContain("Failed: d/r/0: a-1 exited 7");

  project.write("src/needs.txt", "flax;");
  const finished = await follow("cat installed; wc -l <starts").ended;
  expect([finished.code, shown(finished)], finished.output).toEqual([0, ["jax;flax;1"]]);
  expect(finished.stdout).toContain("Finished: d/r/0");
  await project.must("tpu-fleet", "down", "--confirm");
});

test("colleagues apply their own deployments, and an older file undoes nothing unless it is meant to", async () => {
  const project = await Project.create(world, { bucket: "code", namePrefix: "lab", quota: quotaOf(2) }, "lab");
  const [ann, bob] = [await copyFor("ann", project), await copyFor("bob", project)];
  mkdirSync(join(ann.dir, "src"));
  ann.write("src/job.sh", idleJob);
  const hers = { roles: { r: { workdir: "src", command: "exec sh job.sh", secrets: ["TOKEN"] } } };
  ann.configure({ deployments: { hers }, secrets: { TOKEN: "her-token" } });
  await ann.must("tpu-fleet", "up", "--confirm");
  const [her] = await project.awaitJobs(1);
  const nodes = await project.nodeIds();

  bob.configure({ quota: quotaOf(0), deployments: { his: { roles: { r: { command: idleJob } } } } });
  const applied = await bob.must("tpu-fleet", "up", "his", "--confirm");
  expect(applied.output).toMatch(/Last applied by ann: hers, pool a.*quota\.a will not be applied/s);
  const both = await project.awaitJobs(2);
  expect(both.map(({ pid }) => pid)).toContain(her.pid);

  const refused = await ann.run("tpu-fleet", "up", "--confirm");
  expect(refused.code).toBe(1);
  expect(refused.stderr).toMatch(/remove tpu-fleet:deployments\.his, which bob applied.*--overwrite/s);
  const unchanged = await ann.must("env", "TPU_FLEET_DEPLOYMENTS=hers", "pulumi", "preview", "--expect-no-changes");
  expect(unchanged.output).toContain("Last applied by bob: his");
  expect((await ann.must("tpu-fleet", "status")).stdout).toMatch(/by ann: hers, pool a.*\n.*by bob: his/);
  expect([project.jobs(), await project.nodeIds()]).toEqual([both, nodes]);
  expect(readFileSync(project.stateFile, "utf8")).not.toContain("her-token");

  await ann.must("tpu-fleet", "up", "--confirm", "--overwrite");
  expect((await project.awaitJobs(1))[0].pid).toBe(her.pid);
});
