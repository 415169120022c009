// A trainer gets to save, whatever is above it, below it and beside it.
import { existsSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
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

async function training(command: string, trainer = TRAINER) {
  const host = await localHost();
  host.editRunner("saving_ms=$((2 * 60 * 1000))", "saving_ms=1");
  writeFileSync(join(host.home, "train.py"), trainer);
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

/** Its workers get the same signals, so it does without them. */
const LONE_TRAINER = `
import signal, time
told = []
signal.signal(signal.SIGTERM, lambda *_: told.append(1))
print("up", file=open("up", "w"), flush=True)
while not told:
    time.sleep(0.02)
time.sleep(1.5)
print("saving", flush=True)
print("signals", len(told), file=open("saved", "w"), flush=True)
`;

test.each([
  ["exec python3 train.py", false],
  ["timeout 1h python3 train.py", false],
  ["python3 train.py 2>&1 | tee log\ntouch went-on", false],
  ["python3 train.py\ntouch went-on", true],
])("%j saves when a shutdown signals every process (after a notice: %s)", async (command, hasNotice) => {
  const { host } = await training(command, LONE_TRAINER);
  if (hasNotice) {
    host.google.set("preempted", "TRUE");
    await eventually(async () => expect((await host.record()).noticeAt).not.toBeNull());
  }
  const login = [(await host.record()).pid, ...host.processes()];
  await host.run({
    command: `for each in TERM CONT HUP; do kill -$each ${[...new Set(login.map(Number))].join(" ")}; done`,
    stdin: "",
  });
  expect(await host.ended()).toMatchObject({ exitCode: 143, stopped: false, noticeAt: expect.any(Number) });
  expect([host.has("saved"), host.has("went-on")], await host.log()).toEqual([true, false]);
  expect(await host.log()).toMatch(/saving\n.*ended with exit code 143\n$/);
});

test.each(["python3 train.py", "python3 train.py &\nwait", "trap : TERM\npython3 train.py | tee log\nexit"])(
  "an EXIT trap runs once %j has saved",
  async (command) => {
    const { host } = await training(`trap 'cp saved uploaded' EXIT\n${command}\ntouch went-on`);
    host.google.set("preempted", "TRUE");
    await host.ended();
    expect([host.has("uploaded"), host.has("went-on")], await host.log()).toEqual([true, false]);
    expect(await host.read("uploaded")).toBe("signals 1\n");
  },
);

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

/** It leaves its segment to Python's resource tracker, and has a worker that looks for its parent now and then. */
const SHARER = `
import multiprocessing, os, time
from multiprocessing import shared_memory
segment = shared_memory.SharedMemory(create=True, size=4096)
multiprocessing.get_context("fork").Process(target=time.sleep, args=[600]).start()
print(os.getpid(), segment.name, file=open("up", "w"), flush=True)
time.sleep(600)
`;

test.each(["killed", "stopped"])("a trainer that is %s leaves nothing in /dev/shm", async (how) => {
  const { host, job } = await training("python3 train.py", SHARER);
  const [pid, segment] = (await host.read("up")).trim().split(" ");
  onTestFinished(() => rmSync(`/dev/shm/${segment}`, { force: true }));
  expect(existsSync(`/dev/shm/${segment}`)).toBe(true);
  if (how === "killed") process.kill(Number(pid), "SIGKILL");
  else await host.ok(stop(job, 1));
  expect((await host.ended()).exitCode).toBe(how === "killed" ? 137 : 143);
  expect(existsSync(`/dev/shm/${segment}`)).toBe(false);
});
