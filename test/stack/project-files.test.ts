// A role whose workdir is the Pulumi project's own folder.
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { template } from "../../cli/init/template.ts";
import { Google } from "../../cloud/google.ts";
import { contentsOf } from "../../cloud/workdir/contents.ts";
import { nameSnapshot, storeSnapshot } from "../../cloud/workdir/snapshot.ts";
import { withWorkdirs } from "../../components/workdirs.ts";
import { sweepsOf } from "../../fleet/shipping.ts";
import { localProgram } from "../../stack/program-files.ts";
import { filterOf } from "../../stack/project-filter.ts";
import { desiredOf } from "../simulation/model/world.ts";
import { useSandbox } from "../support/sandbox.ts";
import { shippingOf } from "../support/shipping.ts";
import { configOf, vms } from "../watchdog/scene.ts";

const world = useSandbox();
const projectAt = (version: string) => ({
  "Pulumi.yaml": `name: lab\nmain: index.ts\n# ${version}\n`,
  "index.ts": `${template("index.ts")}// ${version}\n`,
  "package.json": JSON.stringify({
    type: "module",
    dependencies: { "tpu-fleet": `file:vendor/tpu-fleet-${version}.tgz` },
  }),
  "package-lock.json": version,
  [`vendor/tpu-fleet-${version}.tgz`]: version,
});
const code = { "conf/a.json": "{}", "train.py": "", "vendor/lib.tgz": "" };
const desiredWith = (role = {}, more = {}) =>
  desiredOf({
    ...configOf({ quota: { a: vms(1) }, roles: { r: { command: "work", workdir: ".", ...role } } }),
    bucket: "gs://code",
    ...more,
  });

let root: string;
const git = (...args: string[]) =>
  execFileSync("git", ["-c", "user.name=a", "-c", "user.email=a@b", ...args], { cwd: root, encoding: "utf8" });
const pathsOf = ({ files }) => files.map(({ path }) => path);
const shipped = () => contentsOf(root, filterOf([]));

function write(files: Record<string, string>) {
  for (const [name, text] of Object.entries(files)) {
    fs.mkdirSync(dirname(join(root, name)), { recursive: true });
    fs.writeFileSync(join(root, name), text);
  }
}

function enterRepository(files = {}) {
  root = fs.realpathSync(fs.mkdtempSync(join(world.scratch, "lab-")));
  write({ ...projectAt("0.2.0"), ...code, ...files });
  git("init", "--quiet");
  git("add", ".");
  git("commit", "--quiet", "--message=code");
  vi.spyOn(process, "cwd").mockReturnValue(root);
  for (const [name, value] of Object.entries(world.sandbox.env)) vi.stubEnv(name, value);
}

function upgrade() {
  fs.rmSync(join(root, "vendor/tpu-fleet-0.2.0.tgz"));
  write(projectAt("0.3.0"));
}

afterEach(() => {
  vi.restoreAllMocks();
  vi.unstubAllEnvs();
});

test("the project's files are not shipped, and changing them leaves the commit clean", () => {
  enterRepository();
  upgrade();
  const contents = shipped();
  expect(pathsOf(contents)).toEqual(Object.keys(code));
  expect(contents).toMatchObject({ warnings: [], commit: git("rev-parse", "HEAD").trim() });
});

test("files of the same names that are the user's are shipped", () => {
  const manifest = JSON.stringify({ dependencies: { "tpu-fleet": "1", express: "1" } });
  const own = { "index.ts": "serve()", "package.json": manifest, "web/Pulumi.yaml": "" };
  enterRepository({ ...own, "Pulumi.yaml": "main: fleet.ts", "fleet.ts": template("index.ts") });
  expect(pathsOf(shipped()).sort()).toEqual([...Object.keys({ ...code, ...own }), "package-lock.json"].sort());
});

test("the watchdog's copy has the project alone, unless the program or notify may read more", async () => {
  enterRepository();
  const copied = async (more = {}) => pathsOf(await localProgram(desiredWith({}, more).config, []));
  expect(await copied()).toEqual(Object.keys(projectAt("0.2.0")).sort());
  expect(await copied({ watchdog: { notify: "./tell.sh" } })).toContain("conf/a.json");
  write({ "index.ts": `import "node:fs";\n${template("index.ts")}` });
  expect(await copied()).toContain("conf/a.json");
});

test.each([
  ["a job", {}, {}],
  ["a sweep that grows", { matrix: { A: [1] } }, { matrix: { A: [1, 2] }, env: { B: "1" } }],
])("%s keeps the snapshot of 0.2.0 through an upgrade, until its code is edited", async (name, role, edited) => {
  enterRepository({ "train.py": name, "big.bin": "x".repeat(3e6), [`${"long".repeat(40)}/é.py`]: "", ".netrc": "" });
  fs.symlinkSync("/data", join(root, "data"));
  fs.chmodSync(join(root, "train.py"), 0o755);
  const { files } = contentsOf(root);
  const stored = await nameSnapshot(root, files, "gs://code");
  await storeSnapshot(new Google("p"), root, files, stored);
  const old = { ...desiredWith(role), snapshots: { "d/r": stored }, inherited: { [stored.object]: "" } };
  const up = async (before, keys = edited) =>
    (await withWorkdirs({ ...shippingOf(desiredWith(keys), before), begun: new Set(["d/r"]) })).desired;

  upgrade();
  const first = await up({ ...old, sweeps: sweepsOf(old) });
  const second = await up(first);
  expect([first.snapshots["d/r"], second.snapshots["d/r"]]).toEqual([stored, stored]);

  write({ "train.py": "edited" });
  const third = await up(second, {});
  expect([third.snapshots["d/r"].object === stored.object, third.inherited]).toEqual([false, undefined]);
});
