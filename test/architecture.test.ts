import { readdirSync, readFileSync } from "node:fs";
import { isBuiltin } from "node:module";
import { dirname, join } from "node:path";
import ts from "typescript";
import { expect, test } from "vitest";
import { packageRoot } from "../host/package-root.ts";

/** Each folder, and the folders that it may import. Only earlier ones may be named, which rules out a cycle. */
const layers = {
  fleet: [],
  host: ["fleet"],
  sandbox: ["fleet", "host"],
  control: ["fleet"],
  watchdog: ["fleet", "control"],
  cloud: ["fleet", "host", "control"],
  stack: ["fleet", "control", "cloud"],
  components: ["fleet", "host", "control", "cloud", "stack"],
  cli: ["fleet", "host", "sandbox", "control", "watchdog", "cloud", "stack"],
};
const unshipped = ["node_modules", "dist", "test", "bench", "examples", "templates"];

const folderOf = (path) => path.split("/")[0];
const read = (file) => readFileSync(join(packageRoot, file), "utf8");
const manifest = JSON.parse(read("package.json"));

const files = readdirSync(packageRoot, { withFileTypes: true })
  .filter((entry) => entry.isDirectory() && !entry.name.startsWith(".") && !unshipped.includes(entry.name))
  .flatMap(({ name }) => readdirSync(join(packageRoot, name), { recursive: true }).map((path) => join(name, path)))
  .filter((path) => path.endsWith(".ts"));

/** Static, dynamic and type imports alike. `target` is a path from the root, or else a package's name. */
const imports = files.flatMap((file) =>
  ts.preProcessFile(read(file)).importedFiles.map(({ fileName }) => {
    const ours = fileName.startsWith(".");
    const target = ours ? join(dirname(file), fileName) : /^(@[^/]+\/)?[^/]+/.exec(fileName)[0];
    return { file, folder: folderOf(file), ours, target };
  }),
);
const offenders = (isWrong) => imports.filter(isWrong).map(({ file, target }) => `${file} imports ${target}`);

test("every folder of source is a layer, and the layers have no cycle", () => {
  const order = Object.keys(layers);
  expect([...new Set(imports.map(({ folder }) => folder))].sort()).toEqual(order.toSorted());
  for (const [index, folder] of order.entries())
    expect(order.slice(0, index), folder).toEqual(expect.arrayContaining(layers[folder]));
});

test("imports point inward", () => {
  expect(
    offenders(({ ours, folder, target }) => ours && ![folder, ...layers[folder]].includes(folderOf(target))),
  ).toEqual([]);
});

test("only the sandbox and demo commands know of the sandbox", () => {
  const outside = imports.filter(({ folder, target }) => folder !== "sandbox" && folderOf(target) === "sandbox");
  expect([...new Set(outside.map(({ file }) => file))].sort()).toEqual(["cli/demo/command.ts", "cli/sandbox.ts"]);
});

test("only components and the sandbox's plugins load Pulumi's SDKs", () => {
  expect(
    offenders(({ folder, target }) => target.startsWith("@pulumi/") && !["components", "sandbox"].includes(folder)),
  ).toEqual([]);
});

test.each(["fleet/", "cli/report/"])("%s does no I/O and reads no clock, but for its command", (pure) => {
  const isPure = (path) => path.startsWith(pure) && path !== `${pure}command.ts`;
  const computeOnly = ["zod", "parse-duration", "fastest-levenshtein", "unbash", "node:crypto"];
  const mayImport = (target) => isPure(target) || folderOf(target) === "fleet" || computeOnly.includes(target);
  expect(offenders(({ file, target }) => isPure(file) && !mayImport(target))).toEqual([]);

  const impure = /^(process|console|globalThis|Date\.now|Math\.random|fetch|setTimeout|setInterval|new Date\(\))$/;
  const uses = [];
  for (const file of files.filter(isPure)) {
    const visit = (node) => {
      const used = ts.isPropertyAccessExpression(node) || ts.isCallExpression(node) ? node.expression : undefined;
      if (used && impure.test(used.getText())) uses.push(`${file} uses ${used.getText()}`);
      if (ts.isNewExpression(node) && impure.test(node.getText())) uses.push(`${file} uses ${node.getText()}`);
      ts.forEachChild(node, visit);
    };
    visit(ts.createSourceFile(file, read(file), ts.ScriptTarget.Latest, true));
  }
  expect(uses).toEqual([]);
});

test("only the adapter knows how the API spells a state", () => {
  const spelt = /["'](READY|CREATING|DELETING|REPAIRING|PREEMPTED|TERMINATED|PROVISIONING|SUSPEND(ED|ING)|ACTIVE)["']/;
  const deciding = files.filter((file) => /^(fleet|control|watchdog|components|stack)\//.test(file));
  expect(deciding.filter((file) => spelt.test(read(file)))).toEqual([]);
});

test("every package that shipped code imports is installed with it", () => {
  const installed = { ...manifest.dependencies, ...manifest.peerDependencies };
  expect(offenders(({ ours, target }) => !ours && !isBuiltin(target) && !(target in installed))).toEqual([]);
});
