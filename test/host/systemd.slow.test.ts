// The runner on a host with real systemd, logind, PAM, Docker and gcsfuse, which is shut down as Google does it.
import { copyFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { installRunner, stop } from "../../host/protocol.ts";
import { runOn, tpuApi } from "../sandbox/support.ts";
import { needs, which } from "../support/programs.ts";
import { canRunSystemd, IMAGE, REGISTRY, REGISTRY_LOGIN, type RealHost, startRealHost } from "../support/real-host.ts";
import { useSandbox } from "../support/sandbox.ts";
import { eventually, retire, spec, start } from "./local-host.ts";
import { logIn } from "./ssh-host.ts";

const TRAINER = `
import multiprocessing, signal, sys, time
from concurrent.futures import ProcessPoolExecutor
told = []
with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as loaders:
    loaders.submit(int).result()
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda number, _: told.append(number))
    print("training")
    while not told:
        time.sleep(0.02)
    time.sleep(20)
    loaders.submit(int).result()
    open("/opt/data/python", "w").write(f"signals {told}")
    print("saved")
sys.exit(1)
`;
const IN_CONTAINER = `sleep 600 & loader=$!
trap 'echo TERM >>/tmp/told' TERM; trap 'echo HUP >>/tmp/told' HUP
echo training; until [ -e /tmp/told ]; do sleep 0.05; done
sleep 20 & wait $!; kill -0 $loader && cp /tmp/told /opt/data/image && echo saved`;

describe.runIf(canRunSystemd() && needs("gcsfuse"))("on a host with systemd", () => {
  const world = useSandbox();
  const logins = [{ registry: REGISTRY, by: "password", ...REGISTRY_LOGIN }];
  let machine: RealHost;
  let host: Awaited<ReturnType<typeof logIn>>;
  let joinSandbox: () => Promise<void>;

  const storage = (path: string) =>
    fetch(`${world.env.STORAGE_EMULATOR_HOST}/storage/v1/b/lab/o${path}`, {
      headers: { Authorization: `Bearer ${world.env.GOOGLE_OAUTH_ACCESS_TOKEN}` },
    }).then((answer) => answer.text());
  const stored = (name: string) => storage(`/${encodeURIComponent(name)}?alt=media`);
  const inHome = (file: string) => readFileSync(join(machine.home, file), "utf8");

  beforeAll(async () => {
    machine = await startRealHost({ systemd: true });
    // A sandbox host lends its metadata server.
    const { host: lender } = await tpuApi(world.sandbox, "p").boot("lender-1");
    const metadata = await runOn(world.sandbox, lender, "echo $GCE_METADATA_IP");
    machine.setEnvironment({ GCE_METADATA_IP: metadata, STORAGE_EMULATOR_HOST: world.env.STORAGE_EMULATOR_HOST });
    joinSandbox = async () => {
      await machine.reach(lender.internalIp, Number(metadata.split(":")[1]));
      await machine.reach("127.0.0.1", world.sandbox.daemon.apiPort);
      copyFileSync(which("gcsfuse"), join(machine.scratch, "gcsfuse"));
      await machine.asRoot("cp /run/rig/disk/gcsfuse /usr/local/bin");
      host = await logIn(machine, { isKept: true });
      await host.ok(installRunner());
    };
    await joinSandbox();
  });
  afterAll(() => machine?.stop());

  test("an attempt has the limits, groups and variables of a new login, though an old one starts it", async () => {
    await machine.asRoot(`groupadd lab; usermod -aG lab ${machine.user}; echo FROM_SETUP=1 >>/etc/environment
      printf '${machine.user} %s\\n' 'soft memlock 64' 'hard memlock 4096' '- nofile 16000' >/etc/security/limits.d/lab.conf`);
    const command = "echo $(ulimit -Sl) $(ulimit -Sn) $FROM_SETUP $(id -nG; umask; trap -p INT PIPE TERM) >seen";
    await host.launch({ command });
    expect((await host.ended()).exitCode).toBe(0);
    expect(inHome("seen")).toBe(`4096 16000 1 fleet lab ${await host.ok({ command: "umask", stdin: "" })}`);
  });

  test("a job that uses up its processes leaves the host to answer, and an upgrade does not restart it", async () => {
    await machine.asRoot(`systemctl set-property --runtime user-$(id -u ${machine.user}).slice TasksMax=100`);
    const many = "for _ in $(seq 120); do sleep 600 & done; echo up >up; wait";
    const job = await host.launch({ hash: "many", command: many, stopGraceMs: 1000 });
    await host.read("up");
    const before = await host.record();
    // As needrestart does, for each service that has loaded a library which apt has replaced.
    await machine.asRoot(`systemctl restart $(ps -o unit= ${before.pid}) || true`);
    expect(await (await logIn(machine)).record()).toEqual({ ...before, state: "running" });
    await host.ok(stop(job, before.attempt));
    expect(await machine.asRoot("pgrep -cx sleep || true")).toBe("0\n");
    await machine.asRoot(`systemctl set-property --runtime user-$(id -u ${machine.user}).slice TasksMax=33%`);
  });

  test("a job that the machine gives no service still runs, and its log says what that costs", async () => {
    await machine.asRoot("mv /usr/bin/systemd-run /usr/bin/away");
    await host.launch({ hash: "plain", command: "echo ran" });
    expect((await host.ended()).exitCode).toBe(0);
    expect(await host.log()).toMatch(/a shutdown will signal all of its processes at once.*systemd-run.*\nran\n/s);
    await machine.asRoot("mv /usr/bin/away /usr/bin/systemd-run");
    await host.ok(retire("lab/train/0"));
  });

  test.each(["a notice", "no notice"])(
    "a shutdown with %s lets trainers save, on the host and in an image",
    async (warning) => {
      const folder = warning.replace(" ", "-");
      const common = {
        mounts: [{ path: "/opt/data", bucket: "lab", folder }],
        results: `lab/${folder}`,
        stopGraceMs: 1,
      };
      const jobs = [
        spec({
          ...common,
          replica: "lab/python/0",
          command: 'python3 -c "$TRAINER" | tee log; echo went on',
          env: { TRAINER },
        }),
        spec({
          ...common,
          replica: "lab/image/0",
          command: 'sh -c "$TRAINER"',
          env: { TRAINER: IN_CONTAINER },
          image: IMAGE,
        }),
      ];
      await host.ok(host.initCall(jobs, { logins }));
      for (const job of jobs) await host.ok(start(job, 1));
      await eventually(async () => expect((await host.log()).match(/training/g)).toHaveLength(2));
      if (warning === "a notice") await world.sandbox.fault("notice", "lender-1");
      await machine.shutDown();

      expect([await stored(`${folder}/python`), await stored(`${folder}/image`)]).toEqual(["signals [15]", "TERM\n"]);
      for (const name of ["lab.python.0", "lab.image.0"]) {
        const record = JSON.parse(inHome(`.tpu-fleet/jobs/${name}/record`));
        expect(record).toMatchObject({ state: "ended", stopped: false, noticeAt: expect.any(Number) });
        const { items } = JSON.parse(await storage(`?prefix=${folder}/logs/${name}`));
        const sent = (await Promise.all(items.map((item) => stored(item.name)))).join("");
        expect(sent).toMatch(/^saved\n(.*\n)*.*ended with exit code \d+\n$/m);
        expect(sent).not.toContain("went on");
      }
      await world.sandbox.fault("clear");
      await machine.replace();
      await joinSandbox();
    },
  );
});
