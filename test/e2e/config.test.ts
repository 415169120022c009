// What only a real engine can show of config: what it does to a file, and to the values on their way to the program.
import { mkdirSync, readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { idleJob, library, Project, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
let project: Project;
const file = "Pulumi.test.yaml";
const read = (name = file, of = project) => readFileSync(join(of.dir, name), "utf8");

const texts = [
  ...["1.10", "010", "089", "1e-4", "3e-5", "0x1F", "0o17", "1_000", "+1", ".5", "-0.0", "1e10"],
  ...["123456789012345678", "1234567890123456789012345", "yes", "on", "True", "null", "NULL", "12:30:45"],
  ...["2026-01-02", "2026-1-2 03:04:05", "2026-01-02T03:04:05.10+02:00"],
];
const typed = Object.fromEntries(texts.map((text, i) => [`V${i}`, text]));
const flow = `{ ${Object.entries(typed).map(([name, text]) => ` ${name}: ${text}`)} }`;

beforeAll(async () => {
  project = await Project.create(world, {});
  await project.must("pulumi", "config", "set", "--secret", "lab:token", "hunter2");
  const [salt, cipher] = [/^encryptionsalt.*/m, /secure: \S+/].map((pattern) => pattern.exec(read())?.[0]);
  project.write(
    file,
    `${salt}
config:
  gcp:project: my-project
  lab:shared: &shared ${flow}
  lab:token: &token { ${cipher} }
  tpu-fleet:bucket: code
  tpu-fleet:quota:
    constructor:
      acceleratorType: v3-8
      zone: ${zone}
      capacity: spot
      labels: { constructor: x }
      env: { POOL: &version 3.10 }
  tpu-fleet:deployments:
    constructor:
      roles:
        toString:
          command: ${idleJob}
          runId: 2026-01-02
          env:
            EMPTY:
            <<: *shared
            ALIAS: *version
            TOKEN: *token
            valueOf: 1.50
`,
  );
});

test("a job gets its env as typed, under any names, and a secret behind an alias stays one", async () => {
  const { output } = await project.up();
  expect(output).toContain("The bucket code is in US, and pool constructor may run in europe-west4");
  const [{ env }] = await project.awaitJobs(1);
  expect(env).toMatchObject({ ...typed, POOL: "3.10", ALIAS: "3.10", EMPTY: "", TOKEN: "hunter2", valueOf: "1.50" });
  const { stdout } = await project.must("tpu-fleet", "run", "constructor/toString", "--", "echo hunter2");
  expect(stdout).toContain("[secret]");
  expect((await project.run("tpu-fleet", "replace", "constructor")).stderr).toContain("both a pool and a deployment");
});

test("pulumi config set respells the file, and that changes nothing", async () => {
  await project.must("pulumi", "config", "set", "lab:unrelated", "x");
  expect(read()).toContain("V3: 0.0001");
  const { output } = await project.must("pulumi", "preview", "--expect-no-changes");
  expect(output).toContain('env.ALIAS is 3.1, and stays "3.10"');
  expect(output).not.toContain("This stops");
});

test("a misspelt namespace is refused, and holds up no repair", async () => {
  const good = read();
  project.write(file, good.replace("tpu-fleet:deployments", "tpu_fleet:deployments"));
  const { code, output } = await project.tryUp();
  expect([code === 0, output]).toEqual([false, expect.stringContaining("did you mean tpu-fleet:deployments?")]);
  await world.sandbox.fault("vanish", "constructor-1");
  await project.must("tpu-fleet", "watch", "--once");
  expect((await project.awaitJobs(1))[0].env).toMatchObject(typed);
  project.write(file, good.replace("capacity: spot", "capacity: on-demand"));
  expect((await project.must("pulumi", "preview")).output).toMatch(
    /This deletes 1 live TPU: constructor-1\s+This stops 1 running job, to start again: constructor\/toString\/0/,
  );
});

test("values are found in Pulumi.yml, in stackConfigDir, and from a program in another folder", async () => {
  const other = await Project.create(world, {}, "other");
  for (const folder of ["stacks", "src"]) mkdirSync(join(other.dir, folder));
  other.write("src/index.ts", `import { fleetConfig } from "${library}"; console.log(JSON.stringify(fleetConfig()));`);
  const settings = read("Pulumi.yaml", other).replace("main: index.ts", "main: src/\nstackConfigDir: stacks");
  other.write("Pulumi.yaml", `${settings}  tpu-fleet:quota:\n    value: { a: { env: ${flow} } }\n`);
  renameSync(join(other.dir, "Pulumi.yaml"), join(other.dir, "Pulumi.yml"));
  const salt = /^encryptionsalt.*/m.exec(read("Pulumi.other.yaml", other))?.[0];
  other.write("stacks/Pulumi.other.yml", `${salt}\nconfig:\n  deployments: { d: { roles: { r: { env: { A: ~ } } } } }`);
  const { stdout } = await other.must("pulumi", "preview", "--stack=other");
  const { quota, deployments } = JSON.parse(/\{".*\}/.exec(stdout)?.[0] ?? "");
  expect([quota.a.env, deployments.d.roles.r.env]).toEqual([typed, { A: "~" }]);
});
