import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { FolderStore } from "../../cloud/storage/folder.ts";
import { contentsOf, filesAt } from "../../cloud/workdir/contents.ts";
import { hashFiles, nameSnapshot } from "../../cloud/workdir/snapshot.ts";
import { withWorkdirs } from "../../components/workdirs.ts";
import { secretsOf } from "../../fleet/secrets.ts";
import { copyName, programFolder, storeProgram } from "../../stack/program-copy.ts";
import { localProgram } from "../../stack/program-files.ts";
import { filterOf } from "../../stack/project-filter.ts";
import { desiredOf } from "../simulation/model/world.ts";
import { shippingOf } from "../support/shipping.ts";
import { configOf, vms } from "../watchdog/scene.ts";

const program = { "Pulumi.yaml": "name: lab\n", "index.ts": "", "package.json": "{}" };
const token = "hf_0123456789";
const desiredWith = (role = {}) =>
  desiredOf({
    ...configOf({ quota: { a: vms(1) }, roles: { r: { command: "work", workdir: "src", ...role } } }),
    bucket: "gs://code",
    secrets: { TOKEN: token },
  });

function folderWith(files: Record<string, string> = {}) {
  const root = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "fleet-program-")));
  onTestFinished(() => fs.rmSync(root, { recursive: true }));
  for (const [name, text] of Object.entries(files)) {
    fs.mkdirSync(dirname(join(root, name)), { recursive: true });
    fs.writeFileSync(join(root, name), text);
  }
  return root;
}

/** It becomes the current folder, on a machine whose git has no settings but `globalIgnore`. */
function projectWith(files: Record<string, string>, { inGit = false, globalIgnore = "" } = {}) {
  const root = folderWith({ ...program, ...files });
  const home = folderWith({ "git/ignore": globalIgnore });
  const env = { HOME: home, XDG_CONFIG_HOME: home, PULUMI_CONFIG_PASSPHRASE: "", PULUMI_CONFIG_PASSPHRASE_FILE: "" };
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  const cwd = vi.spyOn(process, "cwd").mockReturnValue(root);
  onTestFinished(() => {
    cwd.mockRestore();
    vi.unstubAllEnvs();
  });
  if (inGit) execFileSync("git", ["init", "--quiet"], { cwd: root });
  return root;
}

const local = (desired = desiredWith()) => localProgram(desired.config, secretsOf(desired));
const pathsOf = ({ files }) => files.map(({ path }) => path).filter((path) => !(path in program));
const shipped = (folder: string) => pathsOf(contentsOf(folder, filterOf([token])));
const ship = (desired, before?) => withWorkdirs(shippingOf(desired, before));
const places = [{ inGit: true }, { inGit: false }];

test.each(places)("what is ignored stays out of the program's copy and of a workdir (%o)", async (place) => {
  const root = projectWith(
    {
      ".gitignore": "passphrase.txt\nenv.sh\n",
      "conf/.gitignore": "*.json\n!open.json\n",
      ...Object.fromEntries(
        ["passphrase.txt", "env.sh", "conf/keys.json", "conf/open.json", "src/env.sh", "src/a.sh"].map((name) => [
          name,
          "x",
        ]),
      ),
    },
    place,
  );
  fs.symlinkSync("env.sh", join(root, "link.sh"));
  const copy = await local();
  expect([pathsOf(copy), copy.privateFiles]).toEqual([["conf/open.json", "link.sh"], {}]);
  expect(copy.files.find(({ path }) => path === "link.sh").kind).toBe("link");
  expect(shipped(join(root, "src"))).toEqual(["a.sh"]);
});

test("a person's own ignore files count", async () => {
  const root = projectWith({ "a.sh": "", "b.sh": "", "c.sh": "" }, { inGit: true, globalIgnore: "a.sh\n" });
  fs.mkdirSync(join(root, ".git/info"), { recursive: true });
  fs.writeFileSync(join(root, ".git/info/exclude"), "b.sh\n");
  expect(pathsOf(await local())).toEqual(["c.sh"]);
});

test.each(places)("a file that holds the passphrase or a secret stays behind, unignored (%o)", async (place) => {
  const root = projectWith(
    {
      "keep/word.txt": "tulip\n",
      "login.sh": "gcloud auth login\nexport PULUMI_CONFIG_PASSPHRASE='tulip'\n",
      "tokens.sh": `#!/bin/sh\nexport A=1\nexport HF_TOKEN="${token}"\n`,
      "go.sh": `export PULUMI_CONFIG_PASSPHRASE="\${PULUMI_CONFIG_PASSPHRASE:-tulip}"\npulumi up\n`,
      "state.json": JSON.stringify({
        key: { "4dabf18193072939515e22adb298388d": "1b47", plaintext: "k".repeat(50_000) },
      }),
      "token.txt": token,
      "train.sh": `TOKEN=${token}\npython train.py\n`,
      "flowers.txt": "rose\ntulip\n",
    },
    place,
  );
  fs.linkSync(join(root, "keep/word.txt"), join(root, "twin.txt"));
  vi.stubEnv("PULUMI_CONFIG_PASSPHRASE_FILE", "keep/word.txt");
  if (place.inGit) execFileSync("git", ["add", "keep", "login.sh", "go.sh"], { cwd: root });
  // A job needs its script. The program does not name it.
  expect(shipped(root)).toEqual(["flowers.txt", "train.sh"]);
  expect(contentsOf(root, filterOf([token])).warnings.join()).toContain("train.sh: shipped to the bucket with one of");
  expect(pathsOf(await local())).toEqual(["flowers.txt"]);
});

test.each(places)("a repair elsewhere has the ignored files that the program needs (%o)", async (place) => {
  const needed = {
    "local/settings.ts": 'import "./more.js"; readFileSync(new URL("key.json", import.meta.url));',
    "local/more.ts": 'readFileSync(join(root, "token.txt")); readFileSync(join("local", "site.json"));',
    "local/site.json": "{}",
    "local/key.json": "{}",
    "token.txt": "unknown to the stack",
  };
  const manifest = '{ "dependencies": { "tpu-fleet": "file:tpu-fleet.tgz" } }';
  const root = projectWith(
    {
      ...needed,
      ".gitignore": "local/\n*.txt\n*.tgz\npackage-lock.json\n",
      "index.ts": 'import "./local/settings";',
      "package.json": manifest,
      "package-lock.json": "{}",
      "tpu-fleet.tgz": "",
      "local/unused.ts": "",
      "Pulumi.dev.yaml": "",
    },
    place,
  );
  const [store, home] = [new FolderStore(folderWith()), new FolderStore(folderWith())];
  const copy = await local();
  await storeProgram(store, copy);
  const desired = { ...desiredWith(), program: { id: copy.id, stackFile: "", privateFiles: copy.privateFiles } };
  expect(pathsOf(copy)).toEqual(["package-lock.json", "tpu-fleet.tgz"]);
  expect(Object.keys(copy.privateFiles).sort()).toEqual(Object.keys(needed).sort());
  expect(await programFolder(store, home, desired)).toBe(root);

  // As on a watchdog's VM, which has unpacked the copy.
  const vm = projectWith({});
  execFileSync("tar", ["-xzf", join(store.location, copyName(copy.id)), "-C", vm]);
  const folder = await programFolder(store, home, desired);
  for (const [path, text] of Object.entries(needed)) expect(fs.readFileSync(join(folder, path), "utf8")).toBe(text);
});

test("a copy that 0.2.0 stored still runs, until an up keeps none of them", async () => {
  const root = projectWith({ ".gitignore": "env.sh\n", "env.sh": "old" });
  const [store, home] = [new FolderStore(folderWith()), new FolderStore(folderWith())];
  const files = filesAt(root, [...Object.keys(program), "env.sh"]);
  const id = await hashFiles(root, files);
  await storeProgram(store, { id, files, privateFiles: {} });
  const folder = await programFolder(store, home, { ...desiredWith(), program: { id, stackFile: "" } });
  expect(fs.readFileSync(join(folder, "env.sh"), "utf8")).toBe("old");

  const copy = await local();
  expect(await storeProgram(store, copy, 0)).toBe(1);
  expect((await store.list("programs/")).map(({ name }) => name)).toEqual([copyName(copy.id)]);
});

test("a workdir that 0.2.0 shipped with a secret keeps its snapshot until it is edited, and up says so", async () => {
  const root = projectWith({ ".gitignore": "env.sh\n", "src/env.sh": "", "src/token": token, "src/a.py": "" });
  const workdir = join(root, "src");
  const stored = await nameSnapshot(workdir, filesAt(workdir, ["a.py", "env.sh", "token"]), "gs://code");
  const before = { ...desiredWith(), snapshots: { "d/r": stored } };
  const same = await ship(desiredWith(), before);
  expect(same.desired.snapshots["d/r"]).toEqual(stored);
  expect(same.warnings).toEqual([expect.stringContaining("env.sh, token: in the bucket")]);

  const filtered = () => nameSnapshot(workdir, filesAt(workdir, ["a.py"]), "gs://code");
  expect((await ship(desiredWith({ command: "more" }), before)).desired.snapshots["d/r"]).toEqual(await filtered());
  fs.writeFileSync(join(workdir, "a.py"), "edited");
  expect((await ship(desiredWith(), before)).desired.snapshots["d/r"]).toEqual(await filtered());
});

test("a new secret changes no snapshot, though an earlier one had kept a file out of it", async () => {
  projectWith({ "src/old": token, "src/new": "wb_9876543210", "src/a.py": "" });
  const first = (await ship(desiredWith())).desired;
  const more = () => ({ ...desiredWith(), secrets: ["wb_9876543210"] });
  const second = (await ship(more(), first)).desired;
  const third = (await ship(more(), second)).desired;
  expect([second.snapshots, third.snapshots]).toEqual([first.snapshots, first.snapshots]);
  expect((await ship(more())).desired.snapshots).not.toEqual(first.snapshots);
});
