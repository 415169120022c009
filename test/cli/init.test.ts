// Packing and installing take a registry, so here they are done already. test/package/run has them for real.
import { mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { packageRoot } from "../../host/package-root.ts";
import { run } from "../sandbox/support.ts";
import { library } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const copy = `vendor/tpu-fleet-${JSON.parse(readFileSync(join(packageRoot, "package.json"), "utf8")).version}.tgz`;
const cli = (cwd: string, ...args: string[]) => run("env", ["-C", cwd, "tpu-fleet", ...args], world.env);

function folderWith(name: string, files: Record<string, string>) {
  const dir = join(world.scratch, name);
  for (const [file, text] of Object.entries(files)) {
    mkdirSync(dirname(join(dir, file)), { recursive: true });
    writeFileSync(join(dir, file), text);
  }
  return dir;
}

test("the project that it writes previews, and a second init keeps an edit", async () => {
  const dir = folderWith("my fleet", {
    [copy]: "",
    "node_modules/tpu-fleet/package.json": '{ "type": "module", "exports": "./index.js" }',
    "node_modules/tpu-fleet/index.js": `export * from ${JSON.stringify(library)};`,
  });
  for (const name of ["@pulumi", "tsx"])
    symlinkSync(join(packageRoot, "node_modules", name), join(dir, "node_modules", name));

  const first = await cli(world.scratch, "init", "my fleet", "--stack", "trial");
  expect(first.code, first.stderr).toBe(0);
  expect(first.stdout).toMatch(
    /created stack trial.*Then run:\n {2}cd 'my fleet'\n {2}npx tpu-fleet bootstrap --confirm/s,
  );

  const stackFile = join(dir, "Pulumi.trial.yaml");
  writeFileSync(stackFile, readFileSync(stackFile, "utf8").replace("count: 1", "count: 2"));
  const second = await cli(dir, "init", "--stack", "trial");
  expect(second.code, second.stderr).toBe(0);
  expect(second.stdout).not.toMatch(/wrote|stack init/);

  const preview = await cli(dir, "up");
  expect(preview.code, preview.stdout + preview.stderr).toBe(0);
  expect(preview.stdout).toMatch(/first\/train +tpu-1\n +spares +tpu-2/);
  expect(await world.sandbox.nodes()).toEqual([]);
});

test("a package.json of the user's is left as it is, with the command that adds to it", async () => {
  const dir = folderWith("theirs", { "package.json": '{ "name": "theirs" }', [copy]: "" });
  const { code, stdout } = await cli(dir, "init");
  expect([code, stdout]).toEqual([0, expect.stringContaining(`npm install --ignore-scripts ./${copy}`)]);
  expect(readFileSync(join(dir, "package.json"), "utf8")).toBe('{ "name": "theirs" }');
});

test("a stack of that name in another folder is not taken over", async () => {
  const init = (parent: string) => cli(folderWith(`${parent}/twin`, { "package.json": "{}", [copy]: "" }), "init");
  expect((await init("one")).stdout).toContain("created stack dev");
  expect(await init("two")).toMatchObject({ code: 1, stderr: expect.stringContaining("with another --stack") });
});

test.each([
  ["Pulumi.yaml", /has its own Pulumi\.yaml/],
  ["Pulumi.yml", /has its own Pulumi\.yml/],
  ["package.json", /its package\.json cannot be read .*Correct or remove it/],
])("a folder with a %s that is not ours is refused, and nothing is written", async (file, why) => {
  const dir = folderWith(`with ${file}`, { [file]: "name: other" });
  const { code, stderr } = await cli(dir, "init");
  expect([code, stderr, readdirSync(dir)]).toEqual([1, expect.stringMatching(why), [file]]);
  expect(stderr).toMatch(/^error: .*\n$/);
});

test("a bad stack name is refused, and nothing is written", async () => {
  const { code, stderr } = await cli(world.scratch, "init", "new", "--stack", "../up");
  expect([code, stderr]).toEqual([1, expect.stringMatching(/^error: --stack is "\.\.\/up"; use/)]);
  expect(readdirSync(world.scratch)).not.toContain("new");
});
