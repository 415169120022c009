import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Project } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";
import { blocksOf, typeIn } from "./page.ts";

const world = useSandbox();

test("the README's first job runs on every host of its pod, and ends with its result at home", async () => {
  const [config] = blocksOf("README.md", "yaml");
  const project = await Project.create(world, {}, "dev");
  // Nothing is downloaded: this uv makes a .venv whose Python is bash. The tests in test/examples run the real one.
  project.write("Pulumi.dev.yaml", config.replace(/python3 -m pip install .*/, "install -D uv ~/.uv/bin/uv"));
  for (const name of ["uv.lock", "pyproject.toml"]) project.write(name, "");
  project.write(
    "uv",
    "#!/bin/sh\nmkdir -p .venv/bin .venv/lib/python/site-packages && ln -sf /bin/bash .venv/bin/python3\n",
  );
  project.write("train.py", 'echo "$JAX_COORDINATOR_ADDRESS" "$@"; [ $FLEET_RANK != 0 ] || echo 0.5 >result.json');
  await typeIn(project, blocksOf("README.md", "sh")[1]);

  const read = (name: string) => readFileSync(join(project.dir, "results/llm.train.0", name), "utf8");
  expect(read("result.json")).toBe("0.5\n");
  for (const worker of [0, 1, 2, 3])
    expect(read(`pod-1-w${worker}.log`)).toMatch(/^127\.[\d.]+:\d+ --run dev-llm-train-0-1$/m);
  expect(await project.nodeIds()).toEqual({});
});
