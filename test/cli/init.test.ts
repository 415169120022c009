// Packing and installing take a registry, so here they are done already. test/package/run has them for real.
import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { pythonSetup } from "../../cli/init/python.ts";
import { packageRoot } from "../../host/package-root.ts";
import { withSetting } from "../../stack/config-edits.ts";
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
  writeFileSync(
    stackFile,
    readFileSync(stackFile, "utf8").replace("count: 1", "count: 2").replace("idle: release", "idle: keep"),
  );
  const second = await cli(dir, "init", "--stack", "trial");
  expect(second.code, second.stderr).toBe(0);
  expect(second.stdout).not.toMatch(/wrote|stack init/);

  const preview = await cli(dir, "up");
  expect(preview.code, preview.stdout + preview.stderr).toBe(0);
  expect(preview.stdout).toMatch(/first\/train +tpu-1\n +spares +tpu-2/);
  expect(await world.sandbox.nodes()).toEqual([]);
});

const git = (dir: string, ...args: string[]) =>
  execFileSync("git", ["-c", "user.name=a", "-c", "user.email=a@b", ...args], { cwd: dir, encoding: "utf8" });

/** A repository with these files committed, and with what packing and installing leave in it. */
function repositoryWith(name: string, files: Record<string, string>) {
  const dir = folderWith(name, { "train.py": "", "requirements.txt": "six\n", ...files });
  git(dir, "init", "--quiet");
  git(dir, "add", ".");
  git(dir, "commit", "--quiet", "--message=code");
  return folderWith(name, { [copy]: "", "node_modules/tpu-fleet/package.json": "{}", ".tpu-fleet/note": "" });
}

test.each([
  ["no .gitignore", {}, ["index.ts", "package.json"]],
  ["CRLF and no last line end", { ".gitignore": "*.tgz\r\n*.pyc" }, ["index.ts", "package.json"]],
  ["an ignored vendor", { ".gitignore": "vendor/\n", "vendor/big.bin": "" }, ["index.ts", "package.json"]],
  ["JavaScript of its own", { "index.ts": "mine", "package.json": "{}", "vendor/lib.py": "" }, ["fleet.ts"]],
])("in a repository with %s, two inits leave only the files to commit", async (name, files, added) => {
  const dir = repositoryWith(name, files);
  const read = (file: string) => readFileSync(join(dir, file), "utf8");
  expect(await cli(dir, "init", ".")).toMatchObject({ code: 0, stdout: expect.not.stringContaining("git add") });
  expect(await cli(dir, "init", ".")).toMatchObject({ code: 0, stdout: expect.not.stringMatching(/wrote|added/) });

  const changed = git(dir, "status", "--porcelain", "--untracked-files=all").match(/(?<=^...).+/gm);
  expect(changed.sort()).toEqual([".gitignore", "Pulumi.dev.yaml", "Pulumi.yaml", copy, ...added].sort());
  for (const [file, text] of Object.entries(files)) expect(read(file).startsWith(text)).toBe(true);
  if (name.includes("CRLF")) expect(read(".gitignore")).toMatch(/^(.+\r\n){2}node_modules\/\r\n(.+\r\n)+$/);
  expect(parse(read("Pulumi.yaml")).main).toBe(added[0]);
  expect(parse(read("Pulumi.dev.yaml")).config["tpu-fleet:deployments"].first.roles.train).toMatchObject({
    workdir: ".",
    setup: expect.stringContaining("-r requirements.txt"),
    setupInputs: ["requirements.txt"],
  });
});

test("what git would still ignore is named, and the editors' line stays first", async () => {
  const dir = repositoryWith("picky", { ".gitignore": "*.json\n" });
  expect((await cli(dir, "init")).stdout).toMatch(/^ {2}git add --force '?package\.json'? +#/m);
  await run("env", ["-C", dir, "pulumi", "config", "set", "--secret", "--path", "tpu-fleet:secrets.A", "b"], world.env);
  const text = withSetting(readFileSync(join(dir, "Pulumi.dev.yaml"), "utf8"), { path: ["bucket"], value: "gs://b" });
  // Engines differ in where they put the salt.
  expect(text).toMatch(/^# yaml-language-server: \$schema=(?=.*encryptionsalt).*secure:/s);
});

const [project, built] = ["[project]\n", "[project]\n[build-system]\n"];
test.each([
  [
    { "uv.lock": "", "pyproject.toml": built, ".python-version": "" },
    "sync --frozen",
    "uv.lock pyproject.toml .python-version",
  ],
  [{ "pyproject.toml": built }, "install -e .", "pyproject.toml"],
  [{ "pyproject.toml": project }, "install -r pyproject.toml", "pyproject.toml"],
  [
    { "pyproject.toml": "[tool.ruff]", "requirements.txt": "" },
    "install -r requirements.txt",
    "requirements.txt pyproject.toml",
  ],
  [
    { "requirements.txt": "-r in/a.txt\r\n-e .", "in/a.txt": "-c b.txt\n-r a.txt", "in/b.txt": "" },
    "install -r requirements.txt",
    "requirements.txt in/a.txt in/b.txt",
  ],
  [{ "requirements.txt": "six\n./lib" }, "install -r requirements.txt --reinstall", undefined],
])("the set-up of %j", (files, install, inputs) => {
  const { setup, setupInputs } = pythonSetup(folderWith("python", files), new Set(Object.keys(files)));
  expect([setup, setupInputs?.join(" ")]).toEqual([expect.stringContaining(` ${install}\n`), inputs]);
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
