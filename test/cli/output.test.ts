// What every command owes a script, and what `up` makes of Pulumi's steps.
import { spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, afterEach, expect, test, vi } from "vitest";
import { summaryOf } from "../../cli/setup/summary.ts";
import { Changes } from "../../cli/shared/changes.ts";
import { Account } from "../../cli/up/account.ts";
import { packageRoot } from "../../host/package-root.ts";
import { types } from "../../stack/resources.ts";

const cwd = realpathSync(mkdtempSync(join(tmpdir(), "output-")));
afterAll(() => rmSync(cwd, { recursive: true }));
afterEach(() => void vi.restoreAllMocks());
const cli = (...args: string[]) =>
  spawnSync(process.execPath, [join(packageRoot, "bin/tpu-fleet.js"), ...args], { cwd, encoding: "utf8" });

test("--version is the package's", () => {
  const { version } = JSON.parse(readFileSync(join(packageRoot, "package.json"), "utf8"));
  expect(cli("--version")).toMatchObject({ status: 0, stdout: `${version}\n` });
});

test("-C counts on either side of the command's name, each from the last, and never after --", () => {
  mkdirSync(join(cwd, "a/b"), { recursive: true });
  const { stdout } = cli("-C", "a", "watch", "--print-unit", "-s", "dev", "-C", "b");
  expect(stdout).toContain(`WorkingDirectory=${cwd}/a/b\n`);
  const passedOn = cli("run", "--timeout", "never", "--", "make", "-C", "nowhere", "--version", "--json");
  expect(passedOn).toMatchObject({ status: 1, stdout: "", stderr: expect.stringContaining('--timeout is "never"') });
});

test.each([
  [["-C", "nowhere", "status"], /'nowhere'.*no such folder/],
  [["down", "-C", ""], /no such folder/],
  [["jobs", "--bogus"], /^unknown option/],
  [["up", "--follow"], /^Without --confirm/],
])("%j --json fails with one object", (args, error) => {
  const { status, stdout } = cli(...args, "--json");
  expect([status, JSON.parse(stdout)]).toEqual([1, { version: 1, error: expect.stringMatching(error) }]);
});

const stepOf = (op: string, chain: string, name: string, diffs?: string[]) => ({
  op,
  diffs,
  type: chain.split("$").at(-1),
  urn: `urn:pulumi:dev::p::${chain}::${name}`,
});

test("up names every step that its plan does not account for", () => {
  const log = vi.spyOn(console, "log").mockImplementation(() => {});
  const account = new Account("dev", false);
  const vm = `${types.fleet}$${types.slice}$${types.vm}`;
  for (const step of [
    stepOf("create", "pulumi:pulumi:Stack", "p-dev"),
    stepOf("create", types.provider, "default_10_1_0"),
    stepOf("update", `${types.fleet}$${types.slice}$${types.host}$${types.remote}`, "a-1.work"),
    stepOf("create", vm, "a-1"),
    stepOf("update", vm, "a-2", ["labels"]),
    stepOf("delete", vm, "a-3"),
    stepOf("same", "x:y:Bucket", "kept"),
    stepOf("delete", `${types.fleet}$x:y:Bucket`, "child"),
    ...["create-replacement", "replace", "delete-replaced"].map((op) => stepOf(op, "x:y:Disk", "data")),
  ])
    account.listeners.onBegin(step);
  const slices = [
    { name: "a-1", action: "create" },
    { name: "a-2", action: "keep" },
  ];
  account.tell({ outcome: "done", failures: [], plan: { slices, roles: [] } });
  expect(log.mock.calls.join().split("\n")).toEqual([
    "Besides the plan, Pulumi would:",
    `  update   ${types.vm} a-2 (labels)`,
    `  delete   ${types.vm} a-3`,
    "  delete   x:y:Bucket child",
    "  replace  x:y:Disk data",
  ]);
});

test("bootstrap counts what is new, and names what it takes away", () => {
  const changes = new Changes();
  expect(summaryOf(changes.all, false)).toContain("Nothing");
  for (const name of ["tpu", "iam"]) changes.onBegin(stepOf("create", "gcp:projects/service:Service", name));
  changes.onBegin(stepOf("delete", "gcp:compute/routerNat:RouterNat", "nat"));
  expect(summaryOf(changes.all, false)).toMatch(/create +2 APIs\n +delete .*RouterNat nat$/);
});
