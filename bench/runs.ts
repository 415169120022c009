// npm run bench:runs. `jobs --all` over many runs, which are copies of what one real point has saved.
import assert from "node:assert/strict";
import { buffer } from "node:stream/consumers";
import { Command } from "commander";
import pLimit from "p-limit";
import { z } from "zod";
import { range } from "../fleet/collections.ts";
import { zone } from "../test/support/project.ts";
import { median } from "./gauges.ts";
import { installedProject } from "./installed.ts";
import { inNewSandbox } from "./launch.ts";

const { runs } = new Command("npm run bench:runs --")
  .option("--runs <N>", "how many", Number, 10_000)
  .parse()
  .opts<{ runs: number }>();

/** As many as a watchdog may have left out of the index. */
const unindexed = Math.min(499, runs);

await inNewSandbox("gs", async (world) => {
  const sweep = { command: `echo '{"loss": 0.5}' >result.json`, outputs: ["result.json"], matrix: { N: [1] } };
  const project = await installedProject(world, {
    bucket: "results",
    quota: { a: { acceleratorType: "v3-8", zone, count: 1 } },
    deployments: { d: { roles: { sweep } } },
  });
  await project.must("tpu-fleet", "up", "--confirm", "--follow");
  const rows = async () => JSON.parse((await project.must("tpu-fleet", "jobs", "--all", "--json")).stdout).jobs;
  const point = (await rows())[0].replica.split("/").at(-1);

  const storage = `http://${world.env.STORAGE_EMULATOR_HOST?.replace("http://", "")}`;
  const headers = { Authorization: `Bearer ${world.sandbox.manifest.token}` };
  const call = async (path: string, init = {}) => {
    const answer = await fetch(storage + path, { headers, ...init });
    assert(answer.ok, `${path}: ${answer.status}`);
    return answer;
  };
  const listing = z.object({ items: z.array(z.object({ name: z.string() })) });
  const { items } = listing.parse(await (await call("/storage/v1/b/results/o")).json());
  const parts = await Promise.all(
    items
      .filter(({ name }) => name.includes(point))
      .map(async ({ name }) => {
        const { body } = await call(`/storage/v1/b/results/o/${encodeURIComponent(name)}?alt=media`);
        return { name, body: await buffer(body) };
      }),
  );
  const copy = (numbers: number[]) =>
    pLimit(128).map(numbers, async (number) => {
      for (const { name, body } of parts) {
        const path = `/upload/storage/v1/b/results/o?uploadType=media&name=${name.replaceAll(point, String(number))}`;
        await (await call(path, { method: "POST", body })).text();
      }
    });
  const timed = async (count: number) => {
    const began = performance.now();
    const finished = (await rows()).filter(({ state, values }) => state === "finished" && values.loss === 0.5);
    assert.equal(finished.length, count);
    return (performance.now() - began) / 1000;
  };
  const show = (what: string, seconds: number) => console.log(`${what}: ${seconds.toFixed(1)} s`);

  show("One run", await timed(1));
  await copy(range(runs - 1).slice(unindexed));
  show("With no index, as if no watchdog had run", await timed(Math.max(1, runs - unindexed)));
  await copy(range(runs - 1).slice(0, unindexed));
  show(`${runs} runs of ${parts.length} objects each, ${unindexed} of them new to the index`, await timed(runs));
  show("Again", median([await timed(runs), await timed(runs), await timed(runs)]));
});
