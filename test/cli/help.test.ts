import { readFileSync } from "node:fs";
import { build } from "esbuild";
import { expect, test } from "vitest";
import { program } from "../../cli/program.ts";

test("--help loads neither Pulumi, Google's client nor SSH", async () => {
  const options = { bundle: true, write: false, metafile: true, packages: "external", platform: "node", format: "esm" };
  const { inputs } = (await build({ ...options, entryPoints: ["cli/main.ts"] })).metafile;
  const loaded = new Set(["cli/main.ts"]);
  for (const file of loaded)
    for (const { path, kind } of inputs[file]?.imports ?? []) if (kind === "import-statement") loaded.add(path);
  expect(loaded).toContain("commander");
  expect([...loaded].filter((path) => /^(@pulumi|@google|google-|ssh2)/.test(path))).toEqual([]);
});

test("every command has an example in its help, and the manual has it and all its options", () => {
  const manual = readFileSync("docs/commands.md", "utf8");
  for (const command of program.commands.filter((each) => each.name() !== "hook")) {
    let help = "";
    command.configureOutput({ writeOut: (text) => (help += text) }).outputHelp();
    expect(help).toMatch(new RegExp(`Examples?:\\n +tpu-fleet ${command.name()}`));
    for (const word of [`\`${command.name()}`, ...command.options.map(({ long }) => long)])
      expect(manual).toContain(word);
  }
});
