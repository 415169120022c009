// The commands, on one fleet. The tests run in order, and the later ones lose hosts.
import { execFile } from "node:child_process";
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createConnection, createServer } from "node:net";
import { join } from "node:path";
import { promisify } from "node:util";
import { beforeAll, describe, expect, test, vi } from "vitest";
import { connect } from "../../cli/shared/connect.ts";
import { OpenSsh } from "../../cli/shared/openssh.ts";
import { Dialer } from "../../cloud/ssh/dialer.ts";
import { targetsOf } from "../../control/session.ts";
import { surveyOf } from "../../control/survey.ts";
import { needs } from "../support/programs.ts";
import { idleJob, Project, until, zone } from "../support/project.ts";
import { useSandbox } from "../support/sandbox.ts";

const world = useSandbox();
const secret = "hunter2-hunter2";
const greet = 'printf "\\033[1mattempt $FLEET_ATTEMPT has $TOKEN\\n"';
let project: Project;

const fleet = (...args: string[]) => project.run("tpu-fleet", ...args);
const must = (...args: string[]) => project.must("tpu-fleet", ...args);
const status = async (...args: string[]) => JSON.parse((await must("status", "--json", ...args)).stdout);
const attempts = (replica: string) =>
  project.jobs().flatMap((job) => (job.replica === replica ? job.env.FLEET_ATTEMPT : []));
const homeOf = async (host: string) =>
  (await world.sandbox.nodes()).flatMap(({ hosts }) => hosts).find(({ name }) => name === host)?.home ?? "";

beforeAll(async () => {
  project = await Project.create(world, {
    quota: {
      batch: { acceleratorType: "v3-8", zone, idle: "release" },
      pod: { acceleratorType: "v4-16", zone: "us-central2-b" },
      vm: { acceleratorType: "v3-8", zone, count: 3 },
    },
    deployments: {
      d: {
        roles: {
          train: { pool: "pod", command: idleJob },
          play: { pool: "vm", command: `${greet}; ${idleJob}`, secrets: ["TOKEN"] },
          once: {
            pool: "batch",
            restarts: 0,
            command: "until [ -s code ]; do sleep 0.1; done; echo over; exit $(cat code; rm code)",
          },
        },
      },
    },
    secrets: { TOKEN: secret },
    watchdog: { poll: "1s", silence: "1h" },
  });
  await project.up();
  await project.awaitJobs(3);
});

test("run labels each host's streams, keeps words as typed, and names the host that failed", async () => {
  const script = 'echo "$1 $A"; echo err >&2; [ $FLEET_HOST != pod-1-w1 ] || exit 5';
  const ran = await fleet("run", "pod-1", "-n", "-1", "-e", "A=$(b)", "--", "sh", "-c", script, "sh", "it's *");
  expect(ran.stdout.trimEnd().split("\n").sort()).toEqual(
    ["batch-1 ", "pod-1-w0", "pod-1-w1"].map((host) => `${host} | it's * $(b)`),
  );
  expect(ran.stderr).toMatch(/pod-1-w0 \| err\n.*on 1 of 3 hosts:\n {2}pod-1-w1: exited 5\n$/s);
  expect(ran.code).toBe(1);
});

test("run --in-job has the job's environment, shows no secret, and ends at its timeout", async () => {
  const [quick, slow] = await Promise.all([
    fleet("run", "vm", "--in-job", "--", "echo $FLEET_ROLE $TOKEN"),
    fleet("run", "vm", "--in-job", "--timeout", "1s", "--", "sleep 600"),
  ]);
  expect(quick).toMatchObject({ code: 0, stdout: "vm-1 | play [secret]\n" });
  expect(slow).toMatchObject({ code: 1, stderr: expect.stringContaining("1 of 1 host:\n  vm-1: timed out after 1s") });
});

test("Ctrl-C ends the remote commands, and a closed pipe does so quietly", async () => {
  const running = project.start("tpu-fleet", "run", "vm-2..3", "--", idleJob);
  await project.awaitJobs(5);
  expect((await running.stop("SIGINT")).code).toBe(130);
  await project.awaitJobs(3);
  const piped = await project.run("bash", "-c", "set -o pipefail; tpu-fleet run vm-2 -- yes | head -1");
  expect(piped).toMatchObject({ code: 141, output: "vm-2 | y\n" });
});

describe.runIf(needs("ssh", "ssh-agent", "rsync"))("through the system's ssh", () => {
  test("cp goes up to every host and down into a folder for each, and loses no error", async () => {
    project.write("it's $a.txt", "hello");
    await must("cp", "it's $a.txt", "pod:~/");
    const ran = await fleet("cp", "pod,vm-1:it's*", "out");
    expect(readdirSync(join(project.dir, "out"))).toEqual(["pod-1-w0", "pod-1-w1"]);
    expect(readFileSync(join(project.dir, "out/pod-1-w1/it's $a.txt"), "utf8")).toBe("hello");
    expect(ran.stderr).toMatch(/vm-1: .*No such file/);
    expect(ran.code).toBe(1);
  });

  test("cp, run and logs take no notice of a ~/.bashrc that talks and changes folder", async ({ onTestFinished }) => {
    const home = await homeOf("pod-1-w0");
    const logs = () => must("logs", "pod-1-w0");
    const before = await logs();
    writeFileSync(join(home, ".bashrc"), "printf 'Welcome\\nto the lab'; cd /; touch ~/greeted");
    onTestFinished(() => rmSync(join(home, ".bashrc")));
    project.write("b.txt", "copied");
    await must("cp", "b.txt", "pod-1-w0:");
    expect((await must("run", "pod-1-w0", "--in-job", "--", "cat b.txt")).stdout).toBe("pod-1-w0 | copied\n");
    expect([(await logs()).stdout, existsSync(join(home, "greeted"))]).toEqual([before.stdout, true]);
  });

  test("ssh goes to a pod's worker 0, and exits as the command did", async () => {
    const ran = await fleet("ssh", "d/train", "--", "pwd; exit 7");
    expect(ran).toMatchObject({ code: 7, output: `${await homeOf("pod-1-w0")}\n` });
  });

  test("ssh goes through the bastion, with the key in no file", async ({ onTestFinished }) => {
    for (const [name, value] of Object.entries(world.sandbox.env)) vi.stubEnv(name, value);
    onTestFinished(() => void vi.unstubAllEnvs());
    const session = await connect(
      undefined,
      (await project.must("pulumi", "stack", "export", "--show-secrets")).stdout,
    );
    const { state } = session;
    const [target, jump] = targetsOf(session.ledger, await surveyOf(session)).slice(-2);
    const { host, port, hostKey } = session.hosts.dialer.login(jump);
    let logins = 0;
    const gate = createServer((socket) => {
      logins++;
      const onward = createConnection(port, host).on("error", () => socket.destroy());
      socket
        .on("error", () => onward.destroy())
        .pipe(onward)
        .pipe(socket);
    });
    await new Promise<void>((resolve) => gate.listen(0, "127.0.0.1", resolve));
    const { desired } = state.ledger;
    const ssh = { ...desired.config.ssh, bastion: { host: "127.0.0.1", port: gate.address().port, hostKey } };
    const dialer = new Dialer(session.slices, { ...desired, config: { ...desired.config, ssh } }, state.hostKeys);
    const openSsh = await OpenSsh.open(dialer, desired.privateKey);
    onTestFinished(() => void [openSsh, dialer, gate].map((each) => each.close()));

    await openSsh.admit(target);
    const before = logins;
    const { stdout } = await promisify(execFile)("ssh", ["-F", openSsh.config, target.host, "pwd"]);
    expect([stdout.trim(), logins]).toEqual([await homeOf(target.host), before + 1]);
    const folder = join(openSsh.config, "..");
    expect(readdirSync(folder)).toEqual(["agent", "config", "known_hosts"]);
    openSsh.close();
    expect(existsSync(folder)).toBe(false);
  });
});

test("one silent host is named, and holds up neither status nor run", async () => {
  await world.sandbox.fault("silence", "vm-2");
  const [seen, ran] = await Promise.all([status(), fleet("run", "vm", "--fold", "--", "echo same")]);
  expect(seen.troubles).toContainEqual(expect.objectContaining({ kind: "silent", slice: "vm-2" }));
  expect(ran).toMatchObject({ code: 1, stdout: "== vm-1, vm-3 (2 hosts)\nsame\n" });
  expect(ran.stderr).toMatch(/vm-2: no answer .*; not run/);
});

test("with no watchdog, logs follows a replica through a restart, and through a replace onto the spare that answers", async () => {
  const logs = project.start("tpu-fleet", "logs", "d/play", "--follow");
  await until(() => expect(logs.ran.stdout).toContain("attempt 1 has"));
  await must("restart", "d/play", "pod-1-w1");
  await until(() => expect([attempts("d/play/0"), attempts("d/train/0")]).toEqual([["2"], ["2", "2"]]));
  await until(() => expect(logs.ran.stdout).toContain("attempt 2 has"));

  const before = await project.nodeIds();
  expect((await must("replace", "d/play")).stdout).toContain("Would replace 1 slice: vm-1");
  expect(await project.nodeIds()).toEqual(before);
  expect((await must("replace", "d/play", "--confirm")).stdout).toContain("d/play/0 has moved to vm-3");
  const after = await project.nodeIds();
  expect(after).toEqual({ ...before, "vm-1": expect.any(String) });
  expect(after["vm-1"]).not.toBe(before["vm-1"]);
  await until(() => expect(attempts("d/play/0")).toEqual(["3"]));

  await until(() => expect(logs.ran.stdout).toContain("attempt 3 has"));
  const { stdout, code } = await logs.stop("SIGINT");
  expect(stdout.match(/^.*has.*$/gm)).toEqual(
    ["vm-1", "vm-1", "vm-3"].map((host, i) => `${host} | attempt ${i + 1} has [secret]`),
  );
  expect(code).toBe(0);
  expect((await must("logs", "vm-1")).stdout).toMatch(/saved for d\/play\/0.*attempt 1 has.*attempt 2 has/s);
  expect((await must("logs", "vm-1", "--evidence")).stdout).toContain("for d/play/0: someone ran tpu-fleet replace");
  await world.sandbox.fault("clear");
});

test("beside a watchdog, restart revives a gang that gave up, and wait gives each result, even after the release", async () => {
  const watchdog = project.start("tpu-fleet", "watch");
  const code = join(await homeOf("batch-1"), "code");
  await until(() => expect(watchdog.ran.stdout).toContain("watching"));
  writeFileSync(code, "7");
  expect(await fleet("wait", "d/once")).toMatchObject({ code: 7, stdout: expect.stringContaining("given up on") });
  expect((await status("d/once")).replicas).toMatchObject([{ state: "gave-up", exitCode: 7 }]);

  writeFileSync(code, "0");
  const pids = project.jobs().map(({ pid }) => pid);
  await must("restart", "d/once", "d/train");
  expect((await must("wait", "d/once")).stdout).toBe("Finished: d/once/0\n");
  await until(async () => expect(await project.nodeIds()).not.toHaveProperty("batch-1"));
  await until(() => {
    const [first, ...others] = project.jobs().filter(({ replica }) => replica === "d/train/0");
    expect(others).toMatchObject([{ env: { FLEET_ATTEMPT: first.env.FLEET_ATTEMPT } }]);
    expect(pids).not.toContain(first.pid);
  });
  await watchdog.stop();

  const [waited, late] = await Promise.all([fleet("wait", "d/once"), fleet("wait", "d", "--timeout", "1s")]);
  expect([waited.code, late.code]).toEqual([0, 124]);
  await must("logs", "d/once", "-o", "saved");
  expect(readFileSync(join(project.dir, "saved/batch-1.log"), "utf8")).toMatch(/exit code 7.*over.*exit code 0/s);
});
