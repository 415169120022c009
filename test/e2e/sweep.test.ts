import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Project, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();

test("a sweep with a failing point blocks its next stage, until restart --failed has got it through", async () => {
  const [runs, mended] = ["runs", "mended"].map((name) => join(world.scratch, name));
  const command = `
    test ! -e result.json
    echo $N >>${runs}
    [ $N != 3 ] || [ -e ${mended} ] || { echo "ValueError: not 3"; exit 7; }
    sleep 2
    echo "{\\"square\\": $((N * N))}" >result.json`;
  const project = await Project.create(world, {
    quota: { a: { acceleratorType: "v3-8", zone, count: 2 } },
    deployments: {
      lab: {
        roles: {
          sweep: { command, matrix: { N: [1, 2, 3, 4, 5, 6] }, restarts: 0, outputs: ["result.json"] },
          score: { command: `echo score >>${runs}`, after: "sweep" },
        },
      },
    },
  });
  const fleet = (...args) => project.must("tpu-fleet", ...args);
  expect((await fleet("up")).output).toMatch(/6 points, 2 at once; a-1..2; 4 waiting for a slice.*N=1 \| N=2/s);
  await fleet("up", "--confirm");
  project.start("tpu-fleet", "watch");
  const failed = await project.run("tpu-fleet", "wait");
  expect([failed.code, failed.stdout]).toEqual([
    7,
    expect.stringContaining("Failed: lab/score/0: it waits for lab/sweep N=3"),
  ]);
  expect((await fleet("status")).stdout).toMatch(/lab\/score +blocked.*/);
  expect((await fleet("status")).stdout).toMatch(/lab\/sweep +5 finished, 1 gave-up +6/);
  expect((await fleet("jobs")).stdout).toMatch(/ 3 +gave-up +1 .*ValueError: not 3/);

  writeFileSync(mended, "");
  await fleet("restart", "--failed");
  await fleet("wait");
  const { jobs } = JSON.parse((await fleet("jobs", "lab/sweep", "--json")).stdout);
  expect(jobs.map(({ point, values, attempts }) => [point.N, values.square, attempts])).toEqual(
    [1, 2, 3, 4, 5, 6].map((n) => [String(n), n * n, n === 3 ? 2 : 1]),
  );
  await fleet("down", "--confirm");
  await fleet("fetch", "lab/sweep", "results");
  const logs = await project.must("sh", "-c", "grep -l 'point N=4' results/*/*.log | xargs dirname");
  expect(readFileSync(join(project.dir, logs.stdout.trim(), "result.json"), "utf8")).toContain("16");
  const ran = readFileSync(runs, "utf8").trim().split("\n");
  expect([ran.toSorted().join(" "), ran.at(-1)]).toEqual(["1 2 3 3 4 5 6 score", "score"]);
});
