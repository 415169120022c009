// A trainer gets to save, whatever is above it, below it and beside it.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { stop } from "../../host/protocol.ts";
import { eventually, localHost } from "./local-host.ts";

/** It saves only if its workers and its helper are still there, and counts the signals that it gets. */
const TRAINER = `
import multiprocessing, os, signal, subprocess, sys, time
from concurrent.futures import ProcessPoolExecutor
told = []
helper = subprocess.Popen([sys.executable, "-c", "import signal, time; signal.signal(15, lambda *_: exit()); time.sleep(600)"])
with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
    pool.submit(int).result()
    signal.signal(signal.SIGTERM, lambda *_: told.append(1))
    chips = "chips" in sys.argv and open(os.environ["TMPDIR"] + "/libtpu_lockfile", "w")
    print("up", file=open("up", "w"), flush=True)
    while not (os.path.exists("finish") if "steady" in sys.argv else told):
        time.sleep(0.02)
    time.sleep(0.5)
    pool.submit(int).result()
    assert helper.poll() is None and not os.path.exists("server-ended")
    print("saving", flush=True)
    print("signals", len(told), file=open("saved", "w"), flush=True)
helper.kill()
helper.wait()
`;
const SERVER = `python3 -c 'import signal, time; signal.signal(15, lambda *_: exit(open("server-ended", "w").close())); time.sleep(600)'`;
const launcher = (body: string) => `python3 -c 'import signal, subprocess, sys, time\n${body}' python3 train.py`;
const MAINTENANCE = ["maintenance-event", "TERMINATE_ON_HOST_MAINTENANCE"] as const;

async function training(command: string) {
  const host = await localHost();
  host.editRunner("saving_ms=$((2 * 60 * 1000))", "saving_ms=1");
  writeFileSync(join(host.home, "train.py"), TRAINER);
  const job = await host.launch({ command, stopGraceMs: command.includes("steady") ? 500 : 60_000 });
  await host.read("up");
  await eventually(() => expect(host.google.longPolls()).toBe(2));
  return { host, job };
}

test.each([
  "exec python3 train.py",
  "python3 train.py 2>&1 | tee log | cat\ntouch went-on",
  "bash -c 'trap \"echo leaving\" TERM; python3 train.py'",
  "bash -c 'trap \"echo leaving\" EXIT; python3 train.py; :'",
  "timeout 1h python3 train.py",
  `${SERVER} &\npython3 train.py`,
  "python3 train.py &\nwait",
  launcher("subprocess.run(sys.argv[1:])"),
  launcher("signal.signal(15, print)\nsubprocess.run(sys.argv[1:])"),
  launcher("signal.signal(15, lambda *_: exit())\nsubprocess.Popen(sys.argv[1:])\ntime.sleep(600)"),
  `${launcher("signal.signal(15, print)\np = subprocess.Popen(sys.argv[1:])\nwhile p.poll() is None: time.sleep(0.1)")} chips`,
])("%j saves on a notice", async (command) => {
  const { host } = await training(command);
  host.google.set("preempted", "TRUE");
  expect(await host.ended()).toMatchObject({ noticeAt: expect.any(Number) });
  expect(host.has("saved"), await host.log()).toBe(true);
  expect([await host.read("saved"), host.has("went-on")]).toEqual(["signals 1\n", false]);
});

test("it saves on a stop too", async () => {
  const { host, job } = await training("python3 train.py; touch went-on");
  await host.ok(stop(job, 1));
  expect([host.has("saved"), host.has("went-on")]).toEqual([true, false]);
});

test("a shell's trap is not kept waiting by the program that the shell is running", async () => {
  const { host, job } = await training("trap 'echo saved >saved; exit' TERM; echo up >up; sleep 600");
  await host.ok(stop(job, 1));
  expect(host.has("saved")).toBe(true);
});

test("a host says that it is being taken back for as long as that is so", async () => {
  const { host } = await training("python3 train.py");
  host.google.set("preempted", "TRUE");
  await host.ended();
  expect((await host.report()).preempted).toBe(true);
  host.google.set("preempted", "FALSE");
  expect((await host.report()).preempted).toBe(false);
});

test("a job that works on through a notice that is withdrawn goes on to its next line, and finishes", async () => {
  const { host } = await training("python3 train.py steady | tee log\ntouch went-on");
  host.google.set(...MAINTENANCE);
  await eventually(async () => expect((await host.record()).noticeAt).not.toBeNull());
  host.google.set("maintenance-event", "NONE");
  await eventually(async () => expect((await host.record()).noticeAt).toBeNull());
  writeFileSync(join(host.home, "finish"), "");
  expect(await host.ended()).toMatchObject({ exitCode: 0, noticeAt: null });
  expect([await host.read("saved"), host.has("went-on")]).toEqual(["signals 1\n", true]);
});

test("a job that is still saving when the notice is withdrawn has not finished", async () => {
  const { host } = await training("exec python3 train.py");
  host.google.set(...MAINTENANCE);
  await eventually(async () => expect((await host.record()).noticeAt).not.toBeNull());
  host.google.set("maintenance-event", "NONE");
  expect(await host.ended()).toMatchObject({ noticeAt: expect.any(Number) });
  expect(host.has("saved")).toBe(true);
});
