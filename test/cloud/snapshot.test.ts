import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { Google } from "../../cloud/google.ts";
import { FolderStore } from "../../cloud/storage/folder.ts";
import { contentsOf } from "../../cloud/workdir/contents.ts";
import * as snapshots from "../../cloud/workdir/snapshot.ts";
import { withWorkdirs } from "../../components/workdirs.ts";
import { rolesOf } from "../../fleet/roles.ts";
import { workOf } from "../../fleet/runs.ts";
import { desiredOf } from "../simulation/model/world.ts";
import { useSandbox } from "../support/sandbox.ts";
import { shippingOf } from "../support/shipping.ts";
import { configOf, vms } from "../watchdog/scene.ts";

const world = useSandbox();
beforeEach(() => {
  for (const [name, value] of Object.entries(world.sandbox.env)) vi.stubEnv(name, value);
});
afterEach(() => vi.unstubAllEnvs());

function folderWith(files: Record<string, string>) {
  const root = fs.mkdtempSync(join(world.scratch, "code-"));
  for (const [name, text] of Object.entries(files)) {
    fs.mkdirSync(dirname(join(root, name)), { recursive: true });
    fs.writeFileSync(join(root, name), text);
  }
  return root;
}

const ship = (desired, before?, selectors?) => withWorkdirs(shippingOf(desired, before, selectors));
const emptyFiles = (...names: string[]) => Object.fromEntries(names.map((name) => [name, ""]));
const nameSnapshot = async (root: string, bucket: string) =>
  snapshots.nameSnapshot(root, contentsOf(root).files, bucket);
const storeSnapshot = (google, root: string, snapshot) =>
  snapshots.storeSnapshot(google, root, contentsOf(root).files, snapshot);
const env = { PATH: process.env.PATH, GIT_CONFIG_NOSYSTEM: "1" };
const git = (cwd: string, ...args: string[]) =>
  execFileSync("git", ["-c", "user.name=test", "-c", "user.email=test@example.com", ...args], {
    cwd,
    env,
    encoding: "utf8",
    stdio: "pipe",
  });
const pathsOf = ({ files }) => files.map(({ path }) => path);

function repositoryWith(files: Record<string, string>) {
  const root = folderWith(files);
  git(root, "init");
  return root;
}

const nameOf = async (root: string) => (await nameSnapshot(root, "gs://code")).object;
const store = async (root: string) => storeSnapshot(new Google("p"), root, await nameSnapshot(root, "gs://code"));
const uploads = async () => (await world.sandbox.requestCounts())["objects.insert"] ?? 0;

/** Stores the folder, and unpacks what the bucket then holds as a host would. */
async function shipped(root: string) {
  await store(root);
  const { STORAGE_EMULATOR_HOST: api, GOOGLE_OAUTH_ACCESS_TOKEN: token } = world.sandbox.env;
  const url = `${api}/storage/v1/b/code/o/${encodeURIComponent(await nameOf(root))}?alt=media`;
  const input = Buffer.from(await (await fetch(url, { headers: { Authorization: `Bearer ${token}` } })).arrayBuffer());
  const copy = folderWith({});
  execFileSync("tar", ["-xzC", copy], { input });
  const listed = execFileSync("find", [copy, "!", "-type", "d", "-printf", "%P\\0"], { encoding: "utf8" });
  return { copy, files: listed.split("\0").slice(0, -1).sort() };
}

test("the name follows content, paths, links and the executable bit, and nothing else", async () => {
  const files = { "a.py": "one", "lib/b.py": "two", ".gitignore": "*.log" };
  const after = (change: (at: (name: string) => string) => unknown) => {
    const root = folderWith(files);
    change((name) => join(root, name));
    return nameOf(root);
  };
  const original = await after(() => {});
  const same = await Promise.all([
    after((at) => fs.utimesSync(at("a.py"), 1, 1)),
    after((at) => fs.chmodSync(at("a.py"), 0o600)),
    after((at) => fs.writeFileSync(at("lib/run.log"), "noise")),
    after((at) => fs.writeFileSync(at("Pulumi.prod.yaml"), "config:")),
  ]);
  const different = await Promise.all([
    after((at) => fs.writeFileSync(at("a.py"), "One")),
    after((at) => fs.renameSync(at("lib"), at("src"))),
    after((at) => fs.chmodSync(at("a.py"), 0o755)),
    after((at) => fs.writeFileSync(at("empty"), "")),
    after((at) => fs.symlinkSync("x", at("link"))),
    after((at) => fs.symlinkSync("y", at("link"))),
  ]);
  expect(new Set(same)).toEqual(new Set([original]));
  expect(new Set([original, ...different]).size).toBe(7);
  expect(await nameSnapshot(folderWith(files), "lab/team/x/")).toEqual({ bucket: "lab", object: `team/x/${original}` });
});

test("it ships what git would, from anywhere in a repository", async () => {
  const repository = folderWith({
    ".gitignore": "*.ckpt\r\n/top\nbuild/\nout[0-9]/\n.env\n/job/own\n",
    "job/.gitignore": "!keep.ckpt\ndata/*\n!data/tiny\n!out1/\n",
    ...emptyFiles("top", "job/top", "job/own", "job/.env", "job/a.ckpt", "job/A.CKPT", "job/keep.ckpt", "job/build"),
    ...emptyFiles("job/lib/build/x", "job/data/big", "job/data/tiny", "job/out1/y", "job/out1/z.ckpt", "job/out2/y"),
  });
  git(repository, "init", "--quiet", "--initial-branch=main");
  for (const root of [repository, join(repository, "job")]) {
    const expected = git(root, "ls-files", "--others", "--exclude-standard").trim().split("\n");
    expect((await shipped(root)).files).toEqual(expected.sort());
  }
});

test("a folder that is ignored as a whole is shipped when it is named, less what other patterns hide", async () => {
  const repository = repositoryWith({
    ".gitignore": "dist/\n.env\n",
    ...emptyFiles("dist/app/main.py", "dist/app/.env"),
  });
  expect((await shipped(join(repository, "dist/app"))).files).toEqual(["main.py"]);

  const home = repositoryWith({ ".gitignore": "*\n", "code/train.py": "" });
  expect((await shipped(join(home, "code"))).files).toEqual(["train.py"]);
});

test("awkward names, programs and links arrive as they are, and a second store uploads nothing", async () => {
  const names = ["@list", "-rf", "...", "it's $(é)\n.txt", "back\\slash", `${"deep/".repeat(60)}file`, "run"];
  const root = folderWith(Object.fromEntries(names.map((name) => [name, name])));
  fs.chmodSync(join(root, "run"), 0o755);
  fs.symlinkSync("/mnt/data", join(root, "data"));
  const twins = Array.from({ length: 12 }, (_, i) => `twin${i}`);
  for (const twin of twins) fs.linkSync(join(root, "run"), join(root, twin));
  execFileSync("mkfifo", [join(root, "pipe")]);

  const { copy, files } = await shipped(root);
  expect(files).toEqual([...names, ...twins, "data"].sort());
  expect(names.map((name) => fs.readFileSync(join(copy, name), "utf8"))).toEqual(names);
  expect(fs.statSync(join(copy, "run")).mode & 0o100).toBe(0o100);
  expect(fs.readlinkSync(join(copy, "data"))).toBe("/mnt/data");

  const before = await uploads();
  await store(root);
  expect(await uploads()).toBe(before);
});

test("a folder that changed after it was named is not stored under the old name", async () => {
  const root = folderWith({ "a.py": "before" });
  const snapshot = await nameSnapshot(root, "code");
  const before = await uploads();
  fs.writeFileSync(join(root, "a.py"), "after!");
  await expect(storeSnapshot(new Google("p"), root, snapshot)).rejects.toThrow("changed while it was being packed");
  expect(await uploads()).toBe(before);
});

test("a folder past 1 GB is refused with its largest parts, until they are ignored", async () => {
  const megabytes = { "checkpoints/1": 300, "checkpoints/2": 300, "data.bin": 450, "train.py": 1 };
  const root = folderWith(emptyFiles(...Object.keys(megabytes)));
  for (const [name, size] of Object.entries(megabytes)) fs.truncateSync(join(root, name), size * 1e6);
  await expect(nameOf(root)).rejects.toThrow(
    /1 GB.*\.gitignore or workdirIgnore: checkpoints \(600 MB, 2 files\), data\.bin \(450 MB, 1 file\), train\.py/,
  );
  fs.writeFileSync(join(root, ".gitignore"), "checkpoints\n*.bin\n");
  expect((await shipped(root)).files).toEqual([".gitignore", "train.py"]);
});

test("a folder that is missing or empty is refused", async () => {
  await expect(nameOf(join(world.scratch, "absent"))).rejects.toThrow("is not a folder");
  await expect(nameOf(folderWith({ ".gitignore": "*", "a.py": "" }))).rejects.toThrow("has no file");
});

test("a linked folder keeps to the rules of the repository that it is really in", async () => {
  const repository = repositoryWith({ ...emptyFiles("pkg/a.py", "pkg/.env"), ".gitignore": ".env" });
  const link = join(folderWith({}), "src");
  fs.symlinkSync(join(repository, "pkg"), link);
  expect((await shipped(link)).files).toEqual(["a.py"]);
});

test("a tracked file arrives whatever .gitignore says, and what is left out is named", async () => {
  const root = repositoryWith({
    ".gitignore": "data/\n",
    ...emptyFiles("train.py", "pkg/data/loader.py", "data/big.npy"),
  });
  git(root, "add", "-f", "train.py", "pkg/data/loader.py");
  fs.mkdirSync(join(root, "out"));
  fs.symlinkSync("/mnt/weights", join(root, "weights"));
  fs.writeFileSync(join(root, "run.sh"), "echo hello\r\n");
  expect((await shipped(root)).files).toEqual([".gitignore", "pkg/data/loader.py", "run.sh", "train.py", "weights"]);
  expect(contentsOf(root).warnings.toSorted()).toEqual([
    expect.stringMatching(/^data\/: left out, because git ignores/),
    expect.stringMatching(/^out\/: left out, because they are empty/),
    expect.stringMatching(/^run.sh: .*CRLF/),
    expect.stringMatching(/^weights: links to what is not shipped/),
  ]);
});

describe("a role that 0.1.0 packed, with its .env and without its ignored file", () => {
  // As release 0.1.0 named this folder.
  const from = "49fa635bc1c381a9aba35f6eb758f901.tar.gz";
  const snapshots = { "d/r": { bucket: "code", object: `tpu-fleet/${from}` } };
  const worksOf = (desired) => rolesOf(desired.config).map((role) => workOf(role, desired));

  /** `isKept` if 0.2.0 has started its jobs. */
  function released(isKept: boolean) {
    const files = { ".gitignore": "data/\n", ".env": "KEY=1\n", "train.py": "pass\n", "pkg/data/loader.py": "pass\n" };
    const root = repositoryWith(files);
    git(root, "add", "-f", ".gitignore", "train.py", "pkg");
    const desiredWith = (command: string) => {
      const roles = { r: { command, workdir: root }, later: { command: "score", after: "r" } };
      return desiredOf({ ...configOf({ quota: { a: vms(1) }, roles }), bucket: "gs://code" });
    };
    const up = (before, command = "work") => ship(desiredWith(command), before);
    return {
      root,
      up,
      before: { ...desiredWith("work"), snapshots, repacked: isKept ? { "d/r": { from } } : undefined },
    };
  }

  test("gets today's files, which are no other work, for later stages either", async () => {
    const { root, up, before } = released(false);
    const first = await up(before);
    expect(first.desired.snapshots["d/r"].object).toBe(await nameOf(root));
    expect(first.warnings?.join()).toContain(".env: left out");
    const second = await up(first.desired);
    expect(second.desired.snapshots).toEqual(first.desired.snapshots);
    expect([worksOf(first.desired), worksOf(second.desired)]).toEqual([worksOf(before), worksOf(before)]);
  });

  test("keeps its snapshot if 0.2.0 has started its jobs, and stores nothing under that name", async () => {
    const { root, up, before } = released(true);
    const { desired, warnings, store } = await up((await up(before)).desired);
    expect([desired.snapshots, worksOf(desired)]).toEqual([snapshots, worksOf(before)]);
    expect(warnings?.join()).toContain("keep the files that 0.1.0 shipped");
    const [stored, files] = [await uploads(), new FolderStore(folderWith({}))];
    await store?.(new Google("p"), files);
    expect([await uploads(), await files.list("")]).toEqual([stored, []]);
    expect((await up(desired, "more")).desired.snapshots["d/r"].object).toBe(await nameOf(root));
  });

  test.each([false, true])("gets the next edit of its files, as the same work (%#)", async (isKept) => {
    const { root, up, before } = released(isKept);
    const upgraded = (await up(before)).desired;
    fs.writeFileSync(join(root, "train.py"), "edited");
    const { desired } = await up(upgraded);
    expect([desired.snapshots["d/r"].object, worksOf(desired)]).toEqual([await nameOf(root), worksOf(before)]);
  });

  test("does not take files that came with another command for the old ones", async () => {
    const { root, up, before } = released(true);
    const undone = await up((await up(before, "more")).desired);
    expect(undone.desired.snapshots["d/r"].object).toBe(await nameOf(root));
  });
});

test("an up with names keeps the others' code, and does not read their folders", async () => {
  const [ours, theirs] = [repositoryWith({ "a.py": "" }), repositoryWith({ "b.py": "" })];
  const commit = (root: string) => git(root, "add", ".") + git(root, "commit", "-m", "one");
  const deploymentIn = (workdir: string) => ({ roles: { r: { command: "work", workdir, setupInputs: "*.py" } } });
  const deployments = { d: deploymentIn(theirs), e: deploymentIn(ours) };
  const bare = () => desiredOf({ quota: { a: vms(2) }, deployments, bucket: "gs://code" });
  [ours, theirs].forEach(commit);
  const before = (await ship(bare())).desired;
  fs.rmSync(theirs, { recursive: true });
  fs.writeFileSync(join(ours, "a.py"), "edited");
  const { desired } = await ship(bare(), before, ["e"]);
  for (const key of ["snapshots", "commits", "setupKeys"]) {
    expect(desired[key]["d/r"]).toEqual(before[key]["d/r"] ?? "absent");
    expect(desired[key]["e/r"]).not.toEqual(before[key]["e/r"]);
  }
});

test("the setup key follows the files that setupInputs names, and no others", async () => {
  const root = folderWith(emptyFiles("train.py", "req.txt", "env/a/b.cfg", "src/req.txt", "src/x.lock"));
  const keyOf = async (role: object) => {
    const config = configOf({ quota: { a: vms(1) }, roles: { r: { command: "work", workdir: root, ...role } } });
    return (await ship(desiredOf({ ...config, bucket: "gs://code" }))).desired.setupKeys?.["d/r"];
  };
  const role = { setupInputs: ["./req.txt", "env", "**/*.lock"] };
  const keys = [await keyOf(role)];
  for (const file of ["train.py", "src/req.txt", "req.txt", "env/a/b.cfg", "src/x.lock", "new.lock"]) {
    fs.writeFileSync(join(root, file), "edited");
    keys.push(await keyOf(role));
  }
  expect(keys.map((key) => keys.indexOf(key))).toEqual([0, 0, 0, 3, 4, 5, 6]);
  expect(await keyOf({})).toBeUndefined();
  await expect(keyOf({ setupInputs: "reqs.txt" })).rejects.toThrow(/r\.setupInputs is .*"reqs.txt" matches no file/);
  await expect(keyOf({ ...role, workdir: undefined })).rejects.toThrow(/r\.setupInputs is .*names files in workdir/);
});

test("a submodule's files arrive", () => {
  const library = repositoryWith({ "lib.py": "" });
  git(library, "add", ".");
  git(library, "commit", "-m", "one");
  const root = repositoryWith({ "train.py": "" });
  git(root, "-c", "protocol.file.allow=always", "submodule", "add", library, "vendor");
  expect(pathsOf(contentsOf(root))).toEqual([".gitmodules", "train.py", "vendor/lib.py"]);
});

test.each([folderWith, repositoryWith])("credentials are left out, and named (%#)", async (make) => {
  const key = "-----BEGIN PRIVATE KEY-----";
  const root = make({
    ...emptyFiles(".env", ".env.example", ".ssh/id_ed25519"),
    "sa.json": JSON.stringify({ type: "service_account", private_key: key }),
    "deploy/key": key,
    "check.py": `assert "${key}" not in text`,
  });
  expect((await shipped(root)).files).toEqual([".env.example", "check.py"]);
  expect(contentsOf(root).warnings).toEqual([
    expect.stringMatching(/^.env, .ssh\/id_ed25519, deploy\/key, sa.json: left out.*tpu-fleet:secrets/),
  ]);
});

test("the commit is marked when the files are not its own, and a new one alone changes no snapshot", async () => {
  const root = repositoryWith({ "train.py": "one" });
  expect(contentsOf(root).commit).toBeUndefined();
  git(root, "add", ".");
  git(root, "commit", "-m", "one");
  const head = git(root, "rev-parse", "HEAD").trim();
  expect(contentsOf(root).commit).toBe(head);
  fs.writeFileSync(join(root, "new.py"), "");
  expect(contentsOf(root).commit).toBe(`${head}-dirty`);
  const before = await nameOf(root);
  git(root, "add", ".");
  git(root, "commit", "-m", "two");
  expect(await nameOf(root)).toBe(before);
});
