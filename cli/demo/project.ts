// The demo's Pulumi project, and what its jobs leave behind for the demo to check.
import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, extname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { quote } from "../../fleet/text.ts";
import { mayBeAlive } from "../../stack/processes.ts";
import { template } from "../init/template.ts";

export interface Job {
  readonly pid: number;
  readonly host: string;
  readonly runId: string;
  /** The step that it resumed from. */
  readonly from: number;
}

export interface DemoProject {
  readonly dir: string;
  readonly config: string;
  /** The job processes that are alive, by host name. */
  jobs(): Job[];
  savedStep(runId: string): number;
}

export function writeProject(dir: string): DemoProject {
  const command = JSON.stringify(`bash ${quote(join(dir, "job.sh"))}`);
  const config = `config:
  gcp:project: my-project
  tpu-fleet:quota:
    pod: { count: 1, acceleratorType: v3-32, zone: europe-west4-a, capacity: spot }
    vm: { count: 2, acceleratorType: v3-8, zone: europe-west4-a, capacity: spot }
  tpu-fleet:deployments:
    chess:
      roles:
        train: { pool: pod, command: ${command} }
        play: { pool: vm, count: 2, command: ${command} }
`;
  const library = fileURLToPath(new URL(`../../components/index${extname(import.meta.url)}`, import.meta.url));
  const files = {
    "package.json": '{ "type": "module" }',
    "Pulumi.yaml": template("Pulumi.yaml", { name: "demo" }),
    "Pulumi.demo.yaml": config,
    "index.ts": template("index.ts").replace('"tpu-fleet"', () => JSON.stringify(library)),
    "job.sh": template("demo-job.sh"),
    starts: "",
  };
  mkdirSync(join(dir, "node_modules", "@pulumi"), { recursive: true });
  for (const [name, text] of Object.entries(files)) writeFileSync(join(dir, name), text);
  // Links to our own copies spare the demo an npm install.
  for (const name of ["@pulumi/pulumi", "tsx"]) {
    const installed = dirname(createRequire(import.meta.url).resolve(`${name}/package.json`));
    symlinkSync(installed, join(dir, "node_modules", name));
  }

  const read = (file: string): string => (existsSync(join(dir, file)) ? readFileSync(join(dir, file), "utf8") : "");
  return {
    dir,
    config,
    savedStep: (runId) => Number(read(`${runId}.step`)),
    jobs: () =>
      [...read("starts").matchAll(/^(\d+) (\S+) (\S+) (\d+)\n/gm)]
        .map(([, pid, host = "", runId = "", from]) => ({ pid: Number(pid), host, runId, from: Number(from) }))
        .filter(({ pid }) => mayBeAlive(pid))
        .sort((a, b) => a.host.localeCompare(b.host)),
  };
}
