// Every `setup` that we show runs on a Python that is managed by the system, as that of Ubuntu 24.04 is.
// That of 22.04 allows all that this one does. The packages are empty stand-ins, so their versions are not tested.
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { parseDocument, visit } from "yaml";
import { localHost, snapshot, spec } from "../host/local-host.ts";
import { unavailable } from "../support/programs.ts";
import { blocksOf } from "./page.ts";

function setupsIn(file) {
  const found = [];
  for (const text of file.endsWith(".md") ? blocksOf(file, "yaml") : [readFileSync(file, "utf8")])
    visit(parseDocument(text), {
      Pair: (_, { key, value }) => void (key?.value === "setup" && found.push(value.value)),
    });
  return found;
}

const files = ["docs", "examples", "templates"]
  .flatMap((folder) => readdirSync(folder, { recursive: true }).map((path) => join(folder, path)))
  .concat("README.md", "Pulumi.prod.yaml")
  .filter((file) => /\.(md|yaml)$/.test(file));
const setups = [...new Set(files.flatMap(setupsIn))];

const makeWheels = `
import sys, zipfile
uv = """#!/bin/sh
if [ "$1" != pip ]; then exec /usr/bin/python3 -m venv .venv; fi
shift 2
for word; do case $word in -*) ;; *) .venv/bin/pip install "$word" || exit ;; esac; done
"""
programs = {"maxtext": ("install_tpu_pre_train_extra_deps", "def main(): pass")}
for name in "jax gcsfs ipython ray tensorflow_cpu uv maxtext".split():
    with zipfile.ZipFile(f"{sys.argv[1]}/{name}-0.2.5-py3-none-any.whl", "w") as wheel:
        info = f"{name}-0.2.5.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 0.2.5\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{info}/RECORD", "")
        # The real one is a binary, which needs no module beside it.
        if name == "uv":
            binary = zipfile.ZipInfo("uv-0.2.5.data/scripts/uv")
            binary.external_attr = 0o100755 << 16
            wheel.writestr(binary, uv)
        program, code = programs.get(name, ("", ""))
        wheel.writestr(f"{name}.py", code)
        if program: wheel.writestr(f"{info}/entry_points.txt", f"[console_scripts]\\n{program} = {name}:main\\n")
`;
const isManaged = `import ensurepip, pip, sysconfig; open(sysconfig.get_path("stdlib") + "/EXTERNALLY-MANAGED")`;
const hasPython =
  spawnSync("/usr/bin/python3", ["-c", isManaged]).status === 0 ||
  unavailable("a /usr/bin/python3 with pip and venv that the system manages, as on Debian 12");

describe.runIf(hasPython)("on a Python that the system manages", () => {
  let wheels = "";
  beforeAll(() => {
    wheels = mkdtempSync(join(tmpdir(), "wheels-"));
    execFileSync("/usr/bin/python3", ["-c", makeWheels, wheels]);
  });
  afterAll(() => rmSync(wheels, { recursive: true }));

  async function setUp(setup) {
    const host = await localHost();
    const workdir = snapshot(host.google, { "requirements.txt": "jax\n" });
    const env = { PIP_CONFIG_FILE: "/dev/null", PIP_NO_INDEX: "1", PIP_FIND_LINKS: wheels };
    return host.run(host.initCall([spec({ setup, workdir, env })]));
  }

  test("a bare pip install fails, with the remedy", async () => {
    expect(await setUp("pip install jax")).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("only in a virtual environment: python3 -m venv .venv"),
    });
    expect(setups.length).toBeGreaterThan(5);
  });

  test.each(setups)("%j works", async (setup) => {
    const { code, stderr } = await setUp(setup);
    expect(code, stderr).toBe(0);
  });
});
