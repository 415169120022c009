// `bootstrap`, where something already has a name that it wants.
import { expect, test } from "vitest";
import { codeBucketName, setupName } from "../../fleet/setup/names.ts";
import { Project, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox({ state: "gs" });
const quota = { a: { acceleratorType: "v3-8", zone, externalIps: false } };
const bootstrap = ["env", "PULUMI_SKIP_CHECKPOINTS=true", "tpu-fleet", "bootstrap", "--confirm"] as const;
const codeBucketOf = (stack: string) =>
  codeBucketName(setupName({ project: "my-project", pulumiProject: "tpu-fleet", stack }));

async function google(path: string, method = "GET", body?: object) {
  const headers = { Authorization: `Bearer ${world.sandbox.manifest.token}` };
  const url = `http://127.0.0.1:${world.sandbox.daemon.apiPort}/${path}`;
  return (await fetch(url, { method, headers, body: JSON.stringify(body) })).text();
}

test("it does not adopt a stranger's bucket, and says why it has failed", async () => {
  const project = await Project.create(world, { quota }, "taken");
  await google("storage/v1/b?project=stranger", "POST", { name: codeBucketOf("taken"), location: "US" });
  expect((await project.run(...bootstrap)).stderr).toMatch(/of stack taken-bootstrap failed: .*409/);
});

test("it adopts all that is its own once its state is lost", async () => {
  const project = await Project.create(world, { quota, ssh: { iap: true } });
  await project.must(...bootstrap);
  const paths = ["global/firewalls", "regions/europe-west4/routers"].map(
    (path) => `compute/v1/projects/my-project/${path}`,
  );
  const made = () => Promise.all([...paths, `storage/v1/b/${codeBucketOf("test")}`].map((path) => google(path)));
  const before = await made();
  await project.must("pulumi", "stack", "rm", "--force", "--yes", "organization/tpu-fleet-setup/test-bootstrap");
  const { stdout } = await project.must(...bootstrap);
  for (const type of ["Account", "Bucket", "Firewall", "Router", "RouterNat"])
    expect(stdout).toMatch(new RegExp(`import .*:${type} `));
  expect(stdout).not.toMatch(/^ +(replace|delete)/m);
  expect(await made()).toEqual(before);
});
