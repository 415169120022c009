// Before a release that changes a stored format: npx tsx test/support/record-release.ts
// It writes test/fixtures/<version>, which is never changed afterwards.
import { cpSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { idleJob, zone } from "./project.ts";
import { fixtures, releasedProject } from "./release.ts";
import { startTestSandbox } from "./world.ts";

const folder = join(fixtures, JSON.parse(readFileSync("package.json", "utf8")).version);
mkdirSync(folder);
const save = (file: string, value: unknown) => writeFileSync(join(folder, file), `${JSON.stringify(value, null, 1)}\n`);

const world = await startTestSandbox();
try {
  const vm = { acceleratorType: "v3-8", zone, capacity: "spot" };
  const project = await releasedProject(world, {
    quota: {
      a: { ...vm, count: 3, labels: { team: "chess" } },
      pod: { acceleratorType: "v4-16", zone },
      s: vm,
      q: { ...vm, queued: true },
    },
    deployments: {
      d: {
        roles: {
          serve: { pool: "a", command: idleJob, ready: "true", secrets: ["TOKEN"] },
          train: { pool: "pod", command: idleJob, framework: "jax", processes: 2, needs: "serve", env: { RATE: 0.1 } },
          feed: { alongside: "train", command: idleJob },
          score: { pool: "a", command: "true" },
          // One point fails, one runs, and one is staged behind it.
          sweep: { pool: "s", command: `[ $N != 1 ]; ${idleJob}`, matrix: { N: [1, 2, 3] }, restarts: 0 },
          last: { pool: "s", command: "true", after: "sweep" },
        },
      },
    },
  });
  await project.must("sh", "-c", "git init -q && git config user.name fixture");
  await project.must("pulumi", "config", "set", "--secret", "--path", "tpu-fleet:secrets.TOKEN", "only-a-fixture");
  await project.up();
  await project.must("tpu-fleet", "watch", "--once");
  await world.sandbox.fault("preempt", "pod-1");
  await project.must("tpu-fleet", "watch", "--once");
  await project.up();
  await project.awaitJobs(8);

  const state = JSON.parse((await project.must("pulumi", "stack", "export")).stdout);
  // These only say where this machine keeps its packages.
  for (const resource of state.deployment.resources) resource.stackTrace = resource.sourcePosition = undefined;
  state.deployment.manifest.plugins = undefined;
  save("state.json", state);
  const { GOOGLE_TPU_V2_CUSTOM_ENDPOINT: api, GOOGLE_OAUTH_ACCESS_TOKEN: token } = world.env;
  const headers = { Authorization: `Bearer ${token}` };
  const list = async (what: string) =>
    (await fetch(`${api}projects/my-project/locations/${zone}/${what}`, { headers })).json();
  const sshPort = world.sandbox.daemon.sshPort;
  save("cloud.json", { sshPort, ...(await list("nodes")), ...(await list("queuedResources")) });
  cpSync(join(project.dir, "Pulumi.test.yaml"), join(folder, "Pulumi.test.yaml"));
  const store = join(world.sandbox.dir, "state/.pulumi/tpu-fleet/tpu-fleet/test");
  cpSync(join(store, "history.json"), join(folder, "history.json"));
  writeFileSync(
    join(folder, "events.jsonl"),
    project
      .events()
      .map((event) => `${JSON.stringify(event)}\n`)
      .join(""),
  );
  const [host] = (await world.sandbox.nodes()).find(({ name }) => name === "pod-1").hosts;
  for (const file of ["record", "spec"])
    cpSync(join(host.home, ".tpu-fleet/jobs/d.train.0", file), join(folder, `job-${file}`));
} finally {
  await world.cleanUp();
}
