import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { tmpdir, userInfo } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { localCommand } from "../../sandbox/plugins/command/local.ts";
import { remoteCommand } from "../../sandbox/plugins/command/remote.ts";
import { needs, which } from "../support/programs.ts";

const folder = realpathSync(mkdtempSync(join(tmpdir(), "command-")));
let logged: string[];
const step = (timeoutMs?: number) => ({
  name: "c",
  timeoutMs,
  cancelled: new AbortController().signal,
  log: (_: string, line: string) => void logged.push(line),
});
const stateAfterAWhile = (run: Promise<unknown>, ms = 1000) =>
  Promise.race([run.then(() => "done").catch(() => "failed"), sleep(ms, "running")]);

beforeEach(() => {
  logged = [];
  vi.stubEnv("SSH_AUTH_SOCK", "");
});
afterAll(() => rmSync(folder, { recursive: true }));

describe("local.Command", () => {
  const create = async (inputs: Record<string, unknown>, timeoutMs?: number) =>
    (await localCommand.create(inputs, step(timeoutMs))).outputs;
  const revision = (outputs: Record<string, unknown>, news: Record<string, unknown>) => ({
    id: "c",
    outputs,
    news,
    ignoreChanges: [],
  });

  test("takes its interpreter, folder, environment and input, and drops one last newline", async () => {
    const inputs = { interpreter: ["bash", "-c"], dir: folder, environment: { A: "é" }, stdin: "in\n\n" };
    expect((await create({ ...inputs, create: "echo $0 $PWD $A; cat" })).stdout).toBe(`bash ${folder} é\nin\n`);
  });

  test("`logging` chooses what is shown, not what is stored", async () => {
    expect(await create({ create: "echo out; printf err >&2", logging: "stderr" })).toMatchObject({
      stdout: "out",
      stderr: "err",
    });
    expect(logged).toEqual(["err"]);
  });

  test("a failure quotes the script and its output, and not its input", async () => {
    await expect(create({ create: "echo oops; exit 3", stdin: "secret", logging: "none" })).rejects.toThrow(
      new Error('exit status 3: running "echo oops; exit 3":\noops\n'),
    );
  });

  test("a timeout kills it", () => expect(create({ create: "exec sleep 60" }, 50)).rejects.toThrow("signal: SIGKILL"));

  test("an update runs `update`, or else `create` again, with the previous output", async () => {
    const updated = async (news: Record<string, unknown>) =>
      (
        await localCommand.update(
          revision({ stdout: "old" }, { create: "echo again $PULUMI_COMMAND_STDOUT", ...news }),
          step(),
        )
      ).stdout;
    expect(await updated({})).toBe("again old");
    expect(await updated({ addPreviousOutputInEnv: false })).toBe("again");
    expect(await updated({ update: "echo update" })).toBe("update");
  });

  test("a delete runs the stored script", async () => {
    await localCommand.delete({ id: "c", outputs: await create({ delete: "touch deleted", dir: folder }) }, step());
    expect(existsSync(join(folder, "deleted"))).toBe(true);
  });

  test("only triggers as a whole replace it", () => {
    const changes = (news: Record<string, unknown>) =>
      localCommand.diff(revision({ triggers: [1], stdout: "x" }, news)).changes;
    expect(changes({ triggers: [1] })).toEqual([]);
    expect(changes({ triggers: [2] })).toEqual([{ path: ["triggers", 0], kind: "update", replaces: false }]);
    expect(changes({})).toEqual([{ path: ["triggers"], kind: "delete", replaces: true }]);
  });

  test("a logged line over 64 KiB hangs it", async () => {
    const script = "head -c 66000 /dev/zero";
    expect((await create({ create: script, logging: "none" })).stdout).toHaveLength(66000);
    expect(await stateAfterAWhile(create({ create: script }))).toBe("running");
  });
});

describe.runIf(needs("sshd", "ssh-keygen"))("remote.Command, against OpenSSH", () => {
  const key = (name: string) => readFileSync(join(folder, name), "utf8");
  const sockets: Socket[] = [];
  const listen = async (accept: (socket: Socket) => void) => {
    const server = createServer({ pauseOnConnect: true }, (socket) => {
      sockets.push(socket);
      accept(socket);
    }).listen(0, "127.0.0.1");
    await once(server, "listening");
    return { server, port: (server.address() as AddressInfo).port };
  };
  const sshd = (socket: Socket) => {
    const options = [`AuthorizedKeysFile=${folder}/user.pub`, "StrictModes=no", "AcceptEnv=ALLOWED"];
    const args = ["-i", "-f", "/dev/null", "-h", join(folder, "host"), ...options.map((option) => `-o${option}`)];
    const child = spawn(which("sshd") as string, args, { stdio: ["pipe", "pipe", "ignore"] });
    socket.on("error", () => {}).on("close", () => child.stdin.end());
    socket.pipe(child.stdin.on("error", () => {}));
    child.stdout.pipe(socket);
  };
  let login: Record<string, unknown>;
  const run = async (inputs: object, connection: object = {}, timeoutMs?: number) =>
    (
      await remoteCommand.create(
        { create: "echo in", connection: { ...login, ...connection }, ...inputs },
        step(timeoutMs),
      )
    ).outputs;

  beforeAll(async () => {
    for (const name of ["host", "user", "other"]) {
      execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", join(folder, name)]);
    }
    // Started by root, sshd insists on this folder, which only its service makes.
    if (userInfo().uid === 0) mkdirSync("/run/sshd", { recursive: true });
    const { server, port } = await listen(sshd);
    const user = userInfo().username;
    login = { host: "127.0.0.1", port, user, privateKey: key("user"), hostKey: key("host.pub"), dialErrorLimit: 1 };
    return () => {
      for (const socket of sockets) socket.destroy();
      server.close();
    };
  });

  test("sends input and allowed variables, and keeps both streams", async () => {
    const stdin = "x".repeat(3_000_000);
    const outputs = await run({ create: "wc -c; echo $ALLOWED >&2", stdin, environment: { ALLOWED: "yes" } });
    expect(outputs).toMatchObject({ stdout: "3000000", stderr: expect.stringMatching(/yes$/) });
  });

  test("a variable that the server refuses fails it before the script runs", async () => {
    const environment = { ALLOWED: "yes", OTHER: "no" };
    await expect(run({ create: `touch ${folder}/ran`, environment })).rejects.toThrow('"OTHER": ssh: setenv failed');
    expect(existsSync(join(folder, "ran"))).toBe(false);
  });

  test("refused previous output is only a warning", async () => {
    const news = { create: "echo new", connection: login };
    const outputs = await remoteCommand.update(
      { id: "c", outputs: { stdout: "old" }, news, ignoreChanges: [] },
      step(),
    );
    expect(outputs.stdout).toBe("new");
    expect(logged[0]).toContain("Unable to set 'PULUMI_COMMAND_STDOUT'");
  });

  test.each([
    ["echo oops >&2; exit 7", /^Process exited with status 7: running "echo oops >&2; exit 7":\n.*oops\n$/s],
    ["kill -KILL $$", /^Process exited with signal KILL/],
  ])("reports the failure of `%s`", (create, message) => expect(run({ create })).rejects.toThrow(message));

  test("a lost connection fails it", async () => {
    const running = run({ create: "while echo started; do sleep 0.1; done" });
    await expect.poll(() => logged, { timeout: 60_000 }).toContain("started");
    sockets.at(-1)?.destroy();
    await expect(running).rejects.toThrow("without exit status");
  });

  test("retries a wrong key of either side, up to the limit", async () => {
    await expect(run({}, { hostKey: key("other.pub") })).rejects.toThrow(/^after 2 failed .*host key mismatch/);
    await expect(run({}, { privateKey: key("other") })).rejects.toThrow(/^after 2 failed .*unable to authenticate/);
  });

  test("waits for a host that is coming up, unless the timeout ends first", async () => {
    let turnedAway = 0;
    const { server, port } = await listen((socket) => (turnedAway++ < 2 ? socket.destroy() : sshd(socket)));
    onTestFinished(() => void server.close());
    await expect(run({}, { port, dialErrorLimit: -1 }, 1)).rejects.toThrow("context canceled");
    expect((await run({}, { port, dialErrorLimit: -1 })).stdout).toBe("in");
  });

  test("nothing bounds a silent handshake", async () => {
    const { server, port } = await listen(() => {});
    onTestFinished(() => void server.close());
    const running = run({}, { port, perDialTimeout: 5, dialErrorLimit: 0 }, 100);
    expect(await stateAfterAWhile(running, 6000)).toBe("running");
  });

  test("a stale SSH_AUTH_SOCK fails it at once, even with a key", async () => {
    vi.stubEnv("SSH_AUTH_SOCK", join(folder, "no-agent"));
    await expect(run({}, { dialErrorLimit: -1 })).rejects.toThrow(/^dial unix/);
  });

  test("goes through a bastion, whose own key is checked", async () => {
    expect((await run({}, { proxy: login })).stdout).toBe("in");
    await expect(run({}, { proxy: { ...login, hostKey: key("other.pub") } })).rejects.toThrow(/^proxy: .*mismatch/);
    await expect(run({}, { proxy: login, privateKey: key("other") })).rejects.toThrow("handshake failed: EOF");
  });

  test("dials nothing without a script", async () => {
    expect(await run({ create: undefined }, { privateKey: "not a key" })).toMatchObject({ stdout: "" });
  });
});
