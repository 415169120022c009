import { mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Project, until } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();

test("the README's first job runs on every host of its pod", async () => {
  const [, config] = /```yaml\n(.*?)```/s.exec(readFileSync("README.md", "utf8")) ?? [];
  const project = await Project.create(world, {}, "dev");
  // Nothing is downloaded: this uv makes a .venv whose Python is bash. The tests in test/examples run the real one.
  project.write("Pulumi.dev.yaml", config.replace("pip install uv", "install -D uv ~/.local/bin/uv"));
  mkdirSync(join(project.dir, "src"));
  project.write("src/uv", "#!/bin/sh\nmkdir -p .venv/bin && ln -sf /bin/bash .venv/bin/python3\n");
  project.write("src/train.py", 'echo "$JAX_COORDINATOR_ADDRESS" "$@"');
  await project.must("tpu-fleet", "up", "--confirm");
  await until(async () => {
    const { stdout } = await project.must("tpu-fleet", "logs");
    expect(stdout.match(/127\.[\d.]+:\d+ --checkpoints gs:\/\/my-bucket\/dev-llm-train-0-1$/gm)).toHaveLength(4);
  });
});
