import { once } from "node:events";
import { mkdtempSync, realpathSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { afterEach, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { preflight } from "../../cli/up/preflight.ts";
import { askPulumi } from "../../stack/pulumi.ts";
import { Project, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const setEnv = (variables: object) => {
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
};
const newFolder = () => mkdtempSync(join(world.scratch, "empty-"));

/** Puts a pulumi first on PATH that claims that version, and is otherwise the real one. */
function claimVersion(version: string) {
  const [bin, real] = [newFolder(), realpathSync(join(world.sandbox.dir, "bin/pulumi"))];
  const script = `#!/bin/sh\n[ "$1" = version ] && echo v${version} || exec '${real}' "$@"\n`;
  writeFileSync(join(bin, "pulumi"), script, { mode: 0o755 });
  setEnv({ PATH: `${bin}:${process.env.PATH}` });
  return bin;
}

const lacks = async () =>
  (await preflight("my-project", "dev")).map(({ fatal, message }) => `${fatal ? "fatal" : "warning"}: ${message}`);

beforeEach(() => {
  setEnv(world.sandbox.env);
  claimVersion("3.1000.0");
});
afterEach(() => vi.unstubAllEnvs());

test("with everything in place, nothing is said", async () => {
  expect(await lacks()).toEqual([]);
});

test("a missing engine and missing credentials are said together", async () => {
  setEnv({ PATH: newFolder(), GOOGLE_OAUTH_ACCESS_TOKEN: undefined });
  expect(await lacks()).toEqual([
    expect.stringMatching(/^fatal: pulumi is not on PATH\. Install/),
    expect.stringMatching(/^fatal: No usable Google credentials.*gcloud auth application-default login/),
  ]);
});

test.each([
  ["3.99.0", /^fatal: Pulumi 3\.99\.0 is too old/],
  ["3.125.0", /^warning: Pulumi 3\.125\.0 will do for a rehearsal.*Install 3\.248\.0/],
])("engine %s", async (version, said) => {
  claimVersion(version);
  expect(await lacks()).toEqual([expect.stringMatching(said)]);
});

test("an absent plugin that may not be fetched comes with the command that gets it", async () => {
  setEnv({ PULUMI_HOME: newFolder() });
  writeFileSync(join(claimVersion("3.1000.0"), "pulumi-language-nodejs"), "");
  expect(await lacks()).toEqual([
    expect.stringMatching(/^fatal: .* pulumi plugin install resource gcp \d+\.\d+\.\d+$/),
    expect.stringMatching(/^fatal: .* pulumi plugin install resource command \d+\.\d+\.\d+$/),
  ]);
});

test("an account that only the provider would impersonate is a warning", async () => {
  setEnv({ GOOGLE_IMPERSONATE_SERVICE_ACCOUNT: "fleet@example.com" });
  expect(await lacks()).toEqual([expect.stringMatching(/^warning: .*--impersonate-service-account fleet@/)]);
});

test("a path in GOOGLE_CREDENTIALS stops a state in a bucket, and no other", async () => {
  setEnv({ GOOGLE_CREDENTIALS: join(newFolder(), "key.json") });
  expect(await lacks()).toEqual([]);
  setEnv({ PULUMI_BACKEND_URL: "gs://state" });
  expect(await lacks()).toEqual([expect.stringMatching(/^fatal: .*path in GOOGLE_APPLICATION_CREDENTIALS/)]);
  await expect(askPulumi(["stack", "ls"])).rejects.toThrow("path in GOOGLE_APPLICATION_CREDENTIALS");
});

test("the state needs a place and a passphrase", async () => {
  setEnv({ PULUMI_CONFIG_PASSPHRASE: undefined });
  expect(await lacks()).toEqual([expect.stringMatching(/^fatal: .*Export PULUMI_CONFIG_PASSPHRASE/)]);
  setEnv({ PULUMI_BACKEND_URL: `file://${newFolder()}/absent` });
  expect(await lacks()).toEqual([expect.stringMatching(/^fatal: .*pulumi login/)]);
});

test.each([
  [403, "Cloud TPU API has not been used in project 1", /^fatal: .*services enable tpu\S+ --project my-project$/],
  [403, "The API requires a quota project, which is not set", /^warning: .*set-quota-project my-project$/],
  [403, "Caller does not have required permission to use project other", /^fatal: .*use project other/],
  [401, "Invalid credentials", /^fatal: .*GOOGLE_OAUTH_ACCESS_TOKEN has expired or is wrong: renew it/],
  [403, "Permission denied on this location", /^warning: .*Permission denied/],
])("Google answers %i: %s", async (status, message, said) => {
  const google = createServer((_, response) =>
    response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify({ error: { message } })),
  );
  await once(google.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void google.close());
  setEnv({ GOOGLE_TPU_V2_CUSTOM_ENDPOINT: `http://127.0.0.1:${(google.address() as AddressInfo).port}/` });
  expect(await lacks()).toEqual([expect.stringMatching(said)]);
});

test("a first up stops at what is missing, and creates nothing", async () => {
  const project = await Project.create(world, { quota: { vm: { acceleratorType: "v3-8", zone } } });
  const without = ["-u", "GOOGLE_OAUTH_ACCESS_TOKEN", "-u", "PULUMI_CONFIG_PASSPHRASE"];
  const { code, stderr } = await project.run("env", ...without, "tpu-fleet", "up", "--confirm");
  expect(stderr).toMatch(/Nothing was changed, because:\n {2}.*passphrase.*\n {2}No usable Google credentials.*\n$/);
  expect(code).toBe(1);
  expect(await world.sandbox.nodes()).toEqual([]);
});

test("up names what keeps Pulumi from passing the config on", async () => {
  const project = await Project.create(world, { quota: {}, secrets: { A: "&".repeat(20_000) } }, "odd");
  const said = async () => (await project.run("tpu-fleet", "up")).stderr;
  expect(await said()).toMatch(/config is 13\d KB, and Pulumi can pass a program 128 KB.*tpu-fleet:secrets/);
  expect((await project.run("pulumi", "preview")).output).toContain("past the 128 KB");
  project.write("Pulumi.odd.yaml", "config:\n  tpu-fleet:quota:\n    a: { env: { CLIP: -.inf } }");
  expect(await said()).toContain('Pulumi cannot read -.inf on line 3 of Pulumi.odd.yaml: write "-.inf".');
});
