import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();

test.each([
  ["through the bucket", "sent", { bucket: "results" }],
  ["over SSH", "copied", {}],
])("results come home %s, and outlast the fleet", async (_, stack, more) => {
  const short = {
    command: 'seq 1000; echo "told $TOKEN"; mkdir "my out"; echo \'{"loss": 0.5}\' >"my out/result.json"',
    outputs: ["my out"],
    secrets: ["TOKEN"],
    pool: "a",
  };
  const long = { command: "echo half >partial.txt; echo begun; exec sleep 86400", outputs: ["*.txt"], pool: "a" };
  const quota = { a: { acceleratorType: "v3-8", zone, capacity: "spot", count: 2, idle: "release" } };
  const config = { ...more, quota, secrets: { TOKEN: "s3cr3t-token" }, deployments: { d: { roles: { short, long } } } };
  const project = await Project.create(world, config, stack);
  await project.must("tpu-fleet", "up", "--confirm");
  const watchdog = project.start("tpu-fleet", "watch");
  await project.must("sh", "-c", "tpu-fleet wait d/short && tpu-fleet fetch d/short early");
  expect(readdirSync(join(project.dir, "early/d.short.0/my out"))).toEqual(["result.json"]);
  await until(async () => expect(Object.keys(await project.nodeIds())).toHaveLength(1));
  await watchdog.stop();
  expect((await project.must("tpu-fleet", "logs", "d/short", "--tail", "2000")).stdout).toMatch(/ 1\n.* 1000\n/s);

  await project.must("tpu-fleet", "down", "--confirm");
  await project.must("tpu-fleet", "fetch", "d", "home");
  const read = (...path) => readFileSync(join(project.dir, "home", ...path), "utf8");
  const logOf = (folder) =>
    read(
      folder,
      readdirSync(join(project.dir, "home", folder)).find((name) => name.endsWith(".log")),
    );
  expect([read("d.short.0/my out/result.json"), read("d.long.0/partial.txt")]).toEqual(['{"loss": 0.5}\n', "half\n"]);
  expect(logOf("d.short.0")).toMatch(/^1\n.*^1000\ntold \[secret\]\n/ms);
  expect(logOf("d.long.0")).toContain("begun\n");
});
