import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { strayKeys } from "../../fleet/config/strays.ts";
import { ConfigFile } from "../../stack/config-files.ts";

const folder = mkdtempSync(join(tmpdir(), "strays-"));
afterAll(() => rmSync(folder, { recursive: true }));

const pool = "{ acceleratorType: v3-8, zone: europe-west4-a }";
const deployment = "{ roles: { train: { command: train, env: { A: b } } } }";
const quota = `config:\n  tpu-fleet:quota:\n    a: ${pool}\n`;
const both = `${quota}  tpu-fleet:deployments:\n    d: ${deployment}\n`;

/** `more` is what the program gives the fleet besides its own keys. */
function straysIn(text: string, project = "lab", more = {}) {
  writeFileSync(join(folder, "stack.yaml"), text);
  const entries = new ConfigFile(folder, "stack.yaml").entries();
  const ours = entries.filter(({ key, isOutside }) => key.startsWith("tpu-fleet:") && !isOutside);
  const given = Object.fromEntries(ours.map(({ key, value }) => [key.split(":")[1], value]));
  return strayKeys(entries, project, { ...given, ...more });
}

test.each([
  "  tpu_fleet:deployments",
  "  tpufleet:deployments",
  "  TPU-Fleet:deployment",
  "  tpu-flet:deployments",
  "  fleet:deployments",
  "  gcp:deployments",
  "  lab:deployments",
  "  deployments",
  "  tpu-fleet.deployments",
  "  tpu-fleet-deployments",
  "tpu-fleet:deployments",
  "deployments",
])("%s: was meant as tpu-fleet:deployments", (key) => {
  expect(straysIn(`${quota}${key}: { d: ${deployment} }`)).toEqual([
    expect.stringContaining(`${key.trim()} is ignored: did you mean tpu-fleet:deployments`),
  ]);
});

test.each([
  [`${quota}  tpu-fleet: { deployments: { d: ${deployment} } }`, "did you mean tpu-fleet:deployments?"],
  [`${quota}  app:x: { "tpu-fleet:limits": {} }`, "tpu-fleet:limits is ignored, because it is inside app:x"],
  [`${quota}  watchdog: { poll: 1s }`, "did you mean tpu-fleet:watchdog?"],
  [`${quota}  namePrefix: lab`, "did you mean tpu-fleet:namePrefix?"],
  [`${quota}  tpu_fleet:bucket: code`, "did you mean tpu-fleet:bucket?"],
  [`${quota}tpu-fleet:limits: {}`, "did you mean tpu-fleet:limits, indented under config:?"],
  [`${quota}gcp:project: p`, "did you mean gcp:project, indented under config:?"],
  [`${quota}  b: ${pool}`, "put it under tpu-fleet:quota "],
  [`${quota}  capacity: spot`, "put it under tpu-fleet:quota.a "],
  [`${quota}capacity: spot`, "put it under tpu-fleet:quota.a"],
  [`${quota}  tpu-fleet:deployments:\n  d: ${deployment}`, "put it under tpu-fleet:deployments "],
  [`${both}  lab:e: ${deployment}`, "put it under tpu-fleet:deployments "],
  [`${both}e: ${deployment}`, "put it under tpu-fleet:deployments"],
  [`${both}  eval: { command: eval }`, "put it under tpu-fleet:deployments.d.roles "],
  [`${both}  enabled: false`, "put it under tpu-fleet:deployments.d "],
  [`${both}  count: 4`, "put it under tpu-fleet:deployments.d.roles.train "],
  [`${both}  LR: 1e-4`, "put it under tpu-fleet:deployments.d.roles.train.env "],
])("a stray is found, with its place (%#)", (text, words) => {
  expect(straysIn(text)).toEqual([expect.stringContaining(words)]);
});

test("in a project called tpu-fleet, a key needs no prefix, and can still lose its indentation", () => {
  expect(straysIn(`config:\n  quota:\n    a: ${pool}\n  capacity: spot`, "tpu-fleet")).toEqual([
    "capacity seems to have lost its indentation: put it under tpu-fleet:quota.a",
  ]);
});

test.each([
  "  gcp:zone: us-east1-d\n  gcp:labels: { a: b }",
  "  lab:count: 3\n  lab:image: ubuntu\n  lab:app: { image: nginx }",
  "  bucket: data\n  secrets: { A: b }",
  "  lab:ssh: { user: alice }\n  k8s:limits: { cpu: 2 }\n  lab:quota: 5",
  "  k8s:deployments: { web: { replicas: 2 } }",
  `  old:deployments: { d: ${deployment} }`,
  "  domain: example.com\n  count: 3",
  `  lab:base: &base ${pool}\nx-role: &role { command: train }`,
  "encryptionsalt: v1:x\nenvironment: [team]\nsecretsprovider: passphrase",
])("other people's keys are left alone (%#)", (text) => expect(straysIn(both + text)).toEqual([]));

test("a key that the program itself passes to the fleet is no stray", () => {
  const deployments = { d: { roles: { train: { command: "train", env: { A: "b" } } } } };
  for (const text of [`  deployments: { d: ${deployment} }`, `  lab:main: ${deployment}`])
    expect(straysIn(quota + text, "lab", { deployments })).toEqual([]);
});
