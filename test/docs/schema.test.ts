// docs/stack.schema.json is made from the config's schema. To rewrite it: npx vitest run test/docs --update
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { parse } from "yaml";
import { template } from "../../cli/init/template.ts";
import { configSchema } from "../../fleet/config/schema.ts";
import { stackSchema } from "./json-schema.ts";
import { startLanguageServer } from "./language-server.ts";
import { blocksOf } from "./page.ts";

const schema = `${JSON.stringify(stackSchema())}\n`;
const fresh = template("stack.yaml", { project: "my-project" });
const [modeline] = fresh.split("\n");
const folder = mkdtempSync(join(tmpdir(), "fleet-schema-"));
let server: Awaited<ReturnType<typeof startLanguageServer>>;
let opened = 0;

const open = (text: string) => server.open(join(folder, `Pulumi.${opened++}.yaml`), `${modeline}\n\n${text}`);
const withRole = (keys: string) =>
  `config:\n  tpu-fleet:deployments:\n    d:\n      roles:\n        r:\n          ${keys}\n`;
const withPool = (keys: string) => `config:\n  tpu-fleet:quota:\n    a:\n      ${keys}\n`;

beforeAll(async () => {
  const file = join(folder, modeline.split("=")[1]);
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, schema);
  server = await startLanguageServer();
});
afterAll(() => {
  server.stop();
  rmSync(folder, { recursive: true });
});

test("the file that init points editors to is the schema's", async () => {
  await expect(schema).toMatchFileSnapshot(modeline.replace(/.*node_modules\/tpu-fleet/, "../.."));
});

test("no config in the templates, the examples or the manual has a problem", async () => {
  const examples = readdirSync("examples", { recursive: true }).filter((path) => /Pulumi\..*\.yaml$/.test(path));
  const files = [
    "Pulumi.prod.yaml",
    "test/fixtures/0.2.0/Pulumi.test.yaml",
    ...examples.map((path) => `examples/${path}`),
  ];
  const pages = ["README.md", ...readdirSync("docs").flatMap((name) => (name.endsWith(".md") ? `docs/${name}` : []))];
  const blocks = pages
    .flatMap((page) => blocksOf(page, "yaml"))
    .map((block) => (/^(config:|name:)/m.test(block) ? block : `config:\n${block.replace(/^/gm, "  ")}`));
  expect(examples.length).toBeGreaterThan(10);
  const texts = [fresh, ...files.map((file) => readFileSync(file, "utf8")), ...blocks];
  const problems = await Promise.all(texts.map(async (text) => (await open(text)).problems));
  expect(texts.flatMap((text, i) => (problems[i].length > 0 ? { text, problems: problems[i] } : []))).toEqual([]);
});

const isRead = (text: string) => {
  const { "tpu-fleet:deployments": deployments, "tpu-fleet:quota": { a } = {} } = parse(text).config;
  return configSchema.safeParse({ deployments, quota: { a: { acceleratorType: "v4-8", zone: "us-central2-b", ...a } } })
    .success;
};

test.each([
  ...["outputs: a.json", "outputs: [a, 1]", "count: '1,000'", "count:", "count: ''", "env:", "env: ''"].map(withRole),
  ...["env: { A: 1, B: true, C: }", "matrix: { LR: 0.1 }", "matrix: [{ LR: [1, a] }]", "command: true"].map(withRole),
  ...["timeout: 90", "timeout: 1h30m", "framework: PyTorch", "privileged: No", "priority: -1"].map(withRole),
  ...["capacity: ON_DEMAND", "zone: [us-central2-b]", "exclude: 5", "dataDisks: { sourceDisk: d }"].map(withPool),
])("what tpu-fleet reads has no problem: %j", async (text) => {
  expect([isRead(text), (await open(text)).problems]).toEqual([true, []]);
});

test.each([
  withRole("env: { TOKEN: { secure: v1:abc } }"),
  withRole("count: { secure: v1:abc }"),
  "config:\n  tpu-fleet:secrets: { secure: v1:abc }\n  tpu-fleet:bucket: { secure: v1:abc }",
  `config:\n  tpu-fleet:watchdog: '{"poll": "1s"}'`,
  "encryptionsalt: v1:abc\nconfig:\n  aws:region: [any]\n  mine: 1",
  `base: &base { command: a }\nenv: &env { A: b }\n${withRole("<<: *base\n          env: { <<: *env, C: d }")}`,
])("nor has what Pulumi resolves first: %j", async (text) => {
  expect((await open(text)).problems).toEqual([]);
});

test.each([
  [withRole("comand: a"), /comand is not allowed/],
  [withRole("command: [a, b]"), /Incorrect type/],
  [withRole("count: many"), /Use a whole number from 0/],
  [withRole("restarts: -1"), /minimum/],
  [withRole("env: [A]"), /Incorrect type/],
  [withRole("env: { FLEET_RANK: 1 }"), /FLEET_ names are set by the fleet/],
  [withRole("timeout: soon"), /Use a duration/],
  [withPool("capacity: cheap"), /spot/],
  [withPool("queued: maybe"), /true or false/],
  [withPool("dataDisks: [{ sourceDisk: d, mod: a }]"), /mod is not allowed/],
])("a mistake is flagged: %j", async (text, problem) => {
  expect([isRead(text), (await open(text)).problems]).toEqual([false, [expect.stringMatching(problem)]]);
});

test("so is a key of ours that is misspelt, or is outside config", async () => {
  const { problems } = await open("config:\n  tpu-fleet:qouta: {}\ntpu-fleet:bucket: b\n");
  expect(problems.join()).toMatch(/tpu-fleet:qouta is not allowed.*tpu-fleet:bucket is not allowed/);
});

test("a key has its meaning and default on hover, and keys and values are completed", async () => {
  expect(await (await open(withRole("rest‸arts: 1"))).hover()).toMatch(/before giving up.*Default: `5`/);
  const keys = await (await open(withRole("command: a\n          ‸"))).offers();
  expect(keys).toEqual(expect.arrayContaining(["setupInputs", "matrix"]));
  expect(keys).not.toContain("secure");
  expect(await (await open(withPool("capacity: ‸"))).offers()).toContain("flex-start");
  expect(await (await open(withPool("acceleratorType: ‸"))).offers()).toContain("v6e-16");
});
