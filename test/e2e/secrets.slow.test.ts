import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const [first, second, pin, late] = ["tok-first-81f3", "tok-second-77aa", "48151623", "tok-late-09c4"];
const anySecret = new RegExp([first, second, pin, late, "in-env-sh", "in-module"].join("|"));

const filesIn = (folder) =>
  readdirSync(folder, { recursive: true, withFileTypes: true }).flatMap((entry) =>
    entry.isFile() ? join(entry.parentPath, entry.name) : [],
  );
const textOf = (file) =>
  file.endsWith(".tar.gz") ? execFileSync("tar", ["-xzOf", file]).toString() : readFileSync(file, "utf8");

test("no secret is shown or stored in clear, even once it is changed or removed, but outputs are whole", async () => {
  const done = {
    command: String.raw`printf '{"key": "%s", "pin": %s}\377' "$TOKEN" "$PIN" >raw.bin; head -c -1 raw.bin >~/result.json; echo "$NOTE"`,
    outputs: ["raw.bin", "result.json"],
    secrets: ["TOKEN", "PIN"],
    env: { NOTE: late },
  };
  const quota = { a: { acceleratorType: "v3-8", zone, count: 1 } };
  const watchdog = { notify: "cat >>notified", backoff: "1s" };
  const project = await Project.create(world, {
    quota,
    watchdog,
    bucket: "code",
    deployments: { d: { roles: { done } } },
  });
  const setSecret = (path, value) =>
    project.must("pulumi", "config", "set", "--secret", "--path", `tpu-fleet:${path}`, value);
  const shown = [];
  const fleet = async (...args) => {
    const { output } = await project.run("tpu-fleet", ...args);
    shown.push(`${args.join(" ")}\n${output}`);
    return output;
  };

  const up = async () => shown.push((await project.must("tpu-fleet", "up", "--confirm")).output);

  project.write(".gitignore", "env.sh\npassphrase.txt\nlocal.ts\nPulumi.*.yaml\n");
  project.write("env.sh", "export KEY=in-env-sh\n");
  project.write("passphrase.txt", "in-env-sh too\n");
  project.write("local.ts", 'export const key = "in-module";\n');
  project.write("index.ts", `import "./local.ts";\n${readFileSync(join(project.dir, "index.ts"), "utf8")}`);
  execFileSync("git", ["init", "--quiet"], { cwd: project.dir });
  // As release 0.2.0 left it, for an earlier fleet of this stack.
  const oldCopy = join(world.sandbox.dir, "state/.pulumi/tpu-fleet/tpu-fleet/test/programs/0123.tar.gz");
  mkdirSync(dirname(oldCopy), { recursive: true });
  writeFileSync(oldCopy, execFileSync("tar", ["-cz", "env.sh"], { cwd: project.dir }));

  await setSecret("secrets.TOKEN", first);
  await setSecret("secrets.PIN", pin);
  await up();
  expect(await fleet("wait")).toContain("Finished: d/done/0");

  // One is changed, one is removed, and one that has been logged in clear becomes a secret.
  const later = {
    command:
      'cat result.json | tee "$TPU_LOG_DIR/tpu_driver.INFO"; echo; echo "KeyError: $TOKEN $(cat result.json)"; exit 1',
    onError: 'cat "$TPU_LOG_DIR"/*',
    restarts: 0,
    after: "done",
    secrets: ["TOKEN"],
  };
  const roles = { done: { ...done, secrets: ["TOKEN"] }, later };
  project.configure({ secrets: {}, deployments: { d: { roles } } });
  await setSecret("secrets.TOKEN", second);
  await setSecret("secrets.NOTE", late);
  await up();
  const watching = project.start("tpu-fleet", "watch");
  await until(() => expect(readFileSync(join(project.dir, "notified"), "utf8")).toContain("[secret]"));
  shown.push((await watching.stop()).output, readFileSync(join(project.dir, "notified"), "utf8"));

  const { jobs } = JSON.parse(await fleet("jobs", "--json"));
  expect(jobs[0]).toMatchObject({ state: "finished", values: { key: "[secret]", pin: "[secret]" } });
  expect(await fleet("run", "--", "cat result.json")).toContain('{"key": "[secret]", "pin": [secret]}');
  expect(await fleet("run", "d/later", "--in-job", "--", 'cat "$TPU_LOG_DIR"/*; env')).toContain("TOKEN=[secret]");
  expect(await fleet("logs", "d")).toContain("KeyError: [secret]");
  await Promise.all([fleet("status"), fleet("wait", "--timeout", "20s"), fleet("report"), fleet("fetch", "d", "home")]);
  const edited = (edit) => {
    project.configure({ deployments: { d: { roles: { ...roles, later: { ...later, ...edit } } } } });
    return fleet("up", "--confirm");
  };
  expect(await edited({ workdir: first })).toContain('workdir is "[secret]"');
  expect(await edited({ setup: "cat result.json; false" })).toContain('"key": "[secret]"');
  await fleet("up");

  const fetched = filesIn(join(project.dir, "home")).filter((file) => file.endsWith(".log"));
  expect(fetched).toHaveLength(2);
  for (const text of [...shown, ...[...fetched, join(project.dir, "report.html")].map(textOf)])
    expect(text).not.toMatch(anySecret);
  expect(readFileSync(join(project.dir, "home/d.done.0/raw.bin"), "latin1")).toBe(
    `{"key": "${first}", "pin": ${pin}}\xff`,
  );

  const logs = filesIn(join(world.sandbox.dir, "buckets")).filter((file) => /d\.later\.0.*\.log$/.test(file));
  expect(logs).not.toEqual([]);
  // Pulumi's history has the stack's config as it was typed, and two of these values were once typed in clear.
  const stored = [
    ...logs,
    ...filesIn(join(world.sandbox.dir, "state")).filter((file) => !file.endsWith(".history.json")),
  ];
  expect(stored.filter((file) => anySecret.test(textOf(file)))).toEqual([]);
});
