// What a host says of why a job or its setup has failed, or is held up.
import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { eventually, localHost, spec, start } from "./local-host.ts";

test("a setup that is tried again shows its first failure, until it is edited", async () => {
  const host = await localHost();
  const failureOf = async (setup) => (await host.run(host.initCall([spec({ setup })]))).stderr;
  const setup = "mkdir vendor\nsh -c 'echo no such package; exit 7'";
  await failureOf(setup);
  const again = await failureOf(setup);
  expect(again).toMatch(/^no such package\n.*exit code 7: line 2 failed.*Tried again.*line 1 failed/s);
  const edited = await failureOf("mkdir vendor\ntrue");
  expect(edited).toMatch(/line 1 failed.*has to be repeatable/);
  expect(edited).not.toContain("exit code 7");
});

test("a setup that runs apt waits for its lock and says so, and no other does", async () => {
  const host = await localHost();
  const lock = join(host.home, "lock");
  host.editRunner("/var/lib/dpkg/lock{,-frontend} /var/lib/apt/lists/lock /var/cache/apt/archives/lock", `'${lock}'`);
  writeFileSync(join(host.home, "bin/apt-get"), "#!/bin/sh\n", { mode: 0o755 });
  const holder = spawn("flock", [lock, "sh", "-c", "echo held >held; exec cat"], { cwd: host.home });
  onTestFinished(() => void holder.stdin.end());
  await host.read("held");
  await host.launch({ setup: "echo adapter apt dpkg", command: "echo the old job" });
  await host.ended();

  const { done } = host.open(host.initCall([spec({ hash: "h2", setup: "env A=1 sh -c 'apt-get update'" })]));
  const line = expect.stringMatching(/^waiting for process \d+ to release apt's lock$/);
  await eventually(async () =>
    expect((await host.report()).tasks).toContainEqual(expect.objectContaining({ step: "setup", line })),
  );
  holder.stdin.end();
  expect(await done).toMatchObject({ code: 0 });
});

test.each([
  [95, "/dev/shm is full (1.0G of 1.1G"],
  [5, "often means that /dev/shm filled up"],
])("a bus error with /dev/shm %d percent full is explained", async (percent, hint) => {
  const host = await localHost();
  writeFileSync(join(host.home, "bin/df"), `#!/bin/sh\necho Size; echo 1.1G 1.0G ${percent}%\n`, { mode: 0o755 });
  await host.launch({ command: "sh -c 'kill -BUS $$'" });
  expect(await host.ended()).toMatchObject({ exitCode: 135, cause: expect.stringContaining(hint) });
});

test("a process that raises and lingers is reported before one that ends, with secrets masked", async () => {
  const host = await localHost();
  const program = `
import atexit, os, time
print("AttributeError: harmless, at an import")
time.sleep(0.5)
if os.environ["N"] == "1":
    atexit.register(time.sleep, 600)
    atexit.register(lambda: open("lingered", "w").write("on"))
    atexit.register(lambda: [print("uploading", time.sleep(1)) for _ in range(5)])
    atexit.register(lambda: 1 / 0)
    raise ValueError("bad batch from hunter2")
while not os.path.exists("go"): time.sleep(0.05)
raise RuntimeError("Barrier timed out")`;
  writeFileSync(join(host.home, "train.py"), program);
  const processes = [{ N: "0" }, { N: "1" }];
  const job = await host.launch({ command: "python3 train.py", processes, secrets: ["hunter2"] });
  const raised = { line: "ValueError: bad batch from [secret]" };
  await host.read("lingered");
  expect(await host.record()).toMatchObject({ state: "running", raised });
  writeFileSync(join(host.home, "go"), "");
  expect(await host.ended()).toMatchObject({ exitCode: 1, raised });

  writeFileSync(join(host.home, "train.py"), "");
  await host.ok(start(job, 2));
  expect((await host.ended()).raised).toBeUndefined();
});

test("an exception that a process has got over is forgotten", async () => {
  const host = await localHost();
  await host.launch({
    command: "echo 'OSError: will retry'; until [ -e go ]; do sleep 0.05; done; while sleep 0.2; do echo step; done",
  });
  const raised = async () => (await host.record()).raised?.line;
  await expect.poll(raised, { timeout: 60_000 }).toBe("OSError: will retry");
  writeFileSync(join(host.home, "go"), "");
  await expect.poll(raised, { timeout: 60_000, interval: 500 }).toBeUndefined();
});
