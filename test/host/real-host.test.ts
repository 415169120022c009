import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import type { JobSpec, RegistryLogin } from "../../fleet/job.ts";
import {
  builds,
  installRunner,
  logs,
  parseBuilds,
  parseReport,
  report,
  save,
  stop,
  watch,
} from "../../host/protocol.ts";
import { canRunRealHost, IMAGE, REGISTRY, REGISTRY_LOGIN, type RealHost, startRealHost } from "../support/real-host.ts";
import { startGoogle, TOKEN } from "./google.ts";
import {
  AWKWARD,
  commandLines,
  type drive,
  eventually,
  patiently,
  retire,
  snapshot,
  spec,
  start,
} from "./local-host.ts";
import { logIn } from "./ssh-host.ts";

const KEY = '{"type": "service_account", "private_key": "k3y"}';
const logins: RegistryLogin[] = [{ registry: REGISTRY, by: "password", ...REGISTRY_LOGIN }];

describe.runIf(canRunRealHost())("on real OpenSSH, sudo and Docker", () => {
  let machine: RealHost;
  let google: Awaited<ReturnType<typeof startGoogle>>;
  let host: ReturnType<typeof drive>;
  const launch = (fields: Partial<JobSpec>) => host.launch({ image: IMAGE, ...fields }, { logins });
  const logShows = (text: string) => eventually(async () => expect(await host.log()).toContain(text));
  const containers = () => machine.asRoot("docker ps -a --format '{{.Names}}'");
  const userProcesses = () =>
    machine.asRoot(`ps -u ${machine.user} -o args= | grep -v -e ^sshd -e 'runner pulse$' || true`);

  // One connection, older than the user's place in the docker group, as the watchdog's may be.
  const connect = async () => {
    host = await logIn(machine, { isKept: true });
  };

  beforeAll(async () => {
    google = await startGoogle();
    machine = await startRealHost({ accounts: { oauth2accesstoken: TOKEN, _json_key: KEY } });
    await machine.reach("127.0.0.1", google.port);
    machine.setEnvironment(google.env);
    await connect();
    await host.ok(installRunner());
  });
  afterAll(async () => {
    await machine?.stop();
    google?.close();
  });
  beforeEach(async () => {
    await host.ok(retire("lab/train/0"));
    await machine.asRoot("rm -rf /home/*/.tpu-fleet/logs /home/*/.tpu-fleet/jobs /tmp/* /dev/vfio");
    google.set("preempted", "FALSE");
  });

  test("an image runs with the defaults that a TPU needs, and dockerArgs override them", async () => {
    await launch({});
    expect((await host.ended()).exitCode).toBe(0);
    expect(await host.log()).toContain("the image ran");
    expect(await host.ok({ command: "id -nG", stdin: "" })).not.toContain("docker");

    const settings = async () => JSON.parse(await machine.asRoot("docker inspect $(docker ps -q)"))[0].HostConfig;
    await launch({ hash: "defaults", command: "echo defaults; sleep 600" });
    await logShows("defaults");
    expect(await settings()).toMatchObject({
      NetworkMode: "host",
      Init: true,
      ShmSize: 32 * 2 ** 30,
      LogConfig: { Config: { "max-size": "10m" } },
      Ulimits: expect.arrayContaining([{ Name: "core", Soft: 0, Hard: 0 }]),
    });
    const dockerArgs = ["--network=none", "--shm-size", "1g", "--log-driver", "none", "--ulimit", "memlock=65536"];
    await launch({ hash: "overrides", command: "echo overrides; sleep 600", dockerArgs });
    await logShows("overrides");
    expect(await settings()).toMatchObject({
      NetworkMode: "none",
      ShmSize: 2 ** 30,
      Ulimits: expect.arrayContaining([{ Name: "memlock", Soft: 65536, Hard: 65536 }]),
    });
  });

  test.each<RegistryLogin>([
    { registry: REGISTRY, by: "service-account" },
    { registry: REGISTRY, by: "key", key: KEY },
    { registry: REGISTRY, by: "stored-key", bucket: "code", object: "keys/pull.json" },
  ])("pulls with a login by $by, though the metadata server is not ready", async (login) => {
    await machine.asRoot(`docker rmi -f ${IMAGE}; rm -rf /home/*/.tpu-fleet/docker`);
    google.objects.set("keys/pull.json", KEY);
    google.faults.tokenFailures = login.by === "service-account" ? 2 : 0;
    await host.launch({ image: IMAGE }, { logins: [login] });
    expect((await host.ended()).exitCode).toBe(0);
  });

  test("a wrong tag or password leaves the old job running, and others' containers are never removed", async () => {
    const job = await launch({ command: "echo running; sleep 600" });
    await logShows("running");
    await machine.asRoot(`docker create --name healthagent ${IMAGE}; docker create --name neighbour \
      --label tpu-fleet.home=/home/other --label tpu-fleet.replica=lab/train/0 ${IMAGE}`);
    const wrong = spec({ hash: "h2", image: `${REGISTRY}/lab/box:typo` });
    const tag = await host.run(host.initCall([wrong], { logins }));
    expect(tag).toMatchObject({ code: 1, stderr: expect.stringMatching(/cannot pull .*typo.*not found/) });
    const badLogin: RegistryLogin = { registry: REGISTRY, by: "password", user: "lab", password: "mistaken" };
    const refused = await host.run(host.initCall([wrong], { logins: [badLogin] }));
    expect(refused).toMatchObject({ code: 1, stderr: expect.stringMatching(/logging in .* 401/) });
    expect(refused.stderr).not.toContain("mistaken");
    expect(await host.record()).toMatchObject({ hash: "h1", state: "running" });
    await host.ok(stop(job, 1));
    expect(await host.record()).toMatchObject({ exitCode: 143, stopped: true });
    expect(await containers()).toBe("neighbour\nhealthagent\n");
    await machine.asRoot("docker rm neighbour healthagent");
  });

  test("a container gets its values, folder and heartbeat, and the values leak nowhere", async () => {
    const env = { SECRET: `s3cr3t-${AWKWARD}`, LINE: ` s3cr3t "é" $(id) # `, DOCKER_HOST: "unix:///none", HOME: "/x" };
    const workdir = snapshot(google, {
      "run.sh": "cat /proc/$$/environ >e; touch $FLEET_HEARTBEAT; mv e env; sleep 600",
    });
    const job = spec({
      image: IMAGE,
      env,
      secrets: [env.SECRET],
      workdir,
      command: "sh run.sh",
      ready: "test -e /workdir/env",
    });
    await host.ok(host.initCall([job], { logins }));
    await host.ok(start(job, 1, patiently));
    const seen = (await host.read(".tpu-fleet/work/lab.train.0/env")).split("\0");
    const expected = { ...env, GCE_METADATA_IP: google.env.GCE_METADATA_IP, FLEET_ATTEMPT: "1" };
    expect(seen).toEqual(expect.arrayContaining(Object.entries(expected).map((pair) => pair.join("="))));
    expect((await host.record()).heartbeatAt).toBeGreaterThan(0);
    expect(commandLines().join()).not.toContain("s3cr3t");
    const exposed = "grep -rlE 's3cr3t|\"auth\"' /home /tmp --exclude-dir work -D skip | xargs stat -c %a | sort -u";
    expect(await machine.asRoot(exposed)).toBe("600\n");

    const inside = await host.exec({ command: 'echo "$PWD $A"; exit 6', env: { A: AWKWARD }, inJob: true }).done;
    expect(inside).toMatchObject({ code: 6, stdout: `/workdir ${AWKWARD}\n` });
    expect((await host.exec({ command: "sleep 777; :", env: {}, inJob: true, timeoutMs: 1000 }).done).code).toBe(124);
    expect(await machine.asRoot("ps -e -o args=")).not.toContain("sleep 777");
  });

  test("a container's sync folder is saved and put back, though only root can read it", async () => {
    const job = {
      workdir: snapshot(google, { README: "" }),
      command: "umask 077; mkdir -p tb; echo step >>tb/curve; echo seen $(cat tb/curve) $(stat -c %u:%a tb/curve)",
      results: "code/results",
      sync: ["tb"],
      env: { FLEET_RUN_ID: "one" },
    };
    await host.ended(await launch(job));
    await host.ok(retire("lab/train/0"));
    await machine.asRoot("rm -rf /home/*/.tpu-fleet/work");
    await host.ended(await launch({ ...job, hash: "moved" }));
    expect([await host.log(), (await host.report()).unsynced]).toEqual([
      expect.stringContaining("seen step step 0:600"),
      [],
    ]);
    await host.ok(retire("lab/train/0"));
    await host.ok(save("lab/train/0", true));
    await eventually(async () => expect(await userProcesses()).toBe(""));
    await machine.asRoot("rm -rf /home/*/.tpu-fleet/work");
  });

  test("a notice reaches a program under a shell in a container, which has time to save", async () => {
    const inner = `trap "sleep 0.5; echo saved; exit" TERM; echo training; sleep 600 & wait`;
    await launch({ command: `sh -c '${inner}'; echo went on`, stopGraceMs: 1 });
    await logShows("training");
    google.set("preempted", "TRUE");
    expect(await host.ended()).toMatchObject({ exitCode: 143, noticeAt: expect.any(Number) });
    expect((await host.log()).match(/saved|went on/g)).toEqual(["saved"]);
    expect(await containers()).toBe("");
  });

  test("a container saves and is heard, though a shutdown signals every process of the login", async () => {
    const inner = `trap "sleep 2; echo saved; exit" TERM; echo training; sleep 600 & wait`;
    await launch({ command: `sh -c '${inner}'; echo went on` });
    await logShows("training");
    await machine.asRoot(`login=$(pgrep -u ${machine.user} | grep -vxF "$(pgrep sshd)")
      kill -TERM $login || true; kill -HUP $login || true`);
    expect(await host.ended()).toMatchObject({ exitCode: 143, noticeAt: expect.any(Number) });
    expect((await host.log()).match(/saved|went on/g)).toEqual(["saved"]);
  });

  test("no container outlives a failed sibling, an early stop or a dead supervisor", async () => {
    await launch({ command: "sleep $N; exit 8", processes: [{ N: "600" }, { N: "0" }] });
    expect((await host.ended()).exitCode).toBe(8);
    expect(await containers()).toBe("");
    const job = await launch({
      hash: "h2",
      command: "echo attempt-$FLEET_ATTEMPT; sleep 600",
      env: { FLEET_RUN_ID: "2" },
    });
    await host.ok(stop(job, 1));
    expect(await containers()).toBe("");
    await machine.asRoot(`docker rmi ${IMAGE}`);
    await host.ok(start(job, 2));
    await logShows("attempt-2");
    await machine.asRoot(`kill -KILL ${(await host.record()).pid}`);
    await host.ok(stop(job, 2));
    expect(await containers()).toBe("");
  });

  test("a container's shell is strict, its variables are the image's, and it may not detach its work", async () => {
    const env = { PATH: "~/bin:$PATH", WHO: "$USER" };
    await launch({ env, command: 'echo "$PATH $WHO $(ulimit -Sn)" >$TPU_LOG_DIR/seen\nfalse | cat\necho went on' });
    expect((await host.ended()).exitCode).toBe(1);
    expect(await host.read(".tpu-fleet/tpu-logs/lab.train.0/seen")).toMatch(/^\S*\/bin:\S+:\/bin 0 \d{5,}\n$/);
    await launch({ hash: "h2", command: "sleep 600 >/dev/null 2>&1 &" });
    expect(await host.ended()).toMatchObject({ exitCode: 78, detached: true });
    await launch({ hash: "h3", command: "no-such-trainer >/dev/null 2>&1 &" });
    expect((await host.ended()).exitCode).toBe(127);
  });

  test("a container that runs out of memory is said to have", async () => {
    await launch({
      command: "head -c 100m /dev/zero | tail >/dev/null",
      dockerArgs: ["--memory=16m", "--memory-swap=16m"],
    });
    expect(await host.ended()).toMatchObject({ exitCode: 137, cause: expect.stringContaining("ran out of memory") });
  });

  describe("a container that the command starts", () => {
    const saver = `sh -c 'sh -c "trap \\"echo saved; exit\\" TERM; echo training; sleep 779 & wait"; sleep 779'`;
    const running = () => machine.asRoot("docker ps --format '{{.Names}}'");
    beforeEach(async () => {
      await machine.asRoot(`docker pull ${IMAGE}; docker run -d --network none --name bystander ${IMAGE} sleep 600`);
      return () => machine.asRoot("docker ps -aq | xargs docker rm -f");
    });

    test.each([
      `sg docker -c "docker run --name mine --net=host ${IMAGE} $(printf '%q ' ${saver})"`,
      `sudo -E docker run --rm --net=host ${IMAGE} ${saver}`,
      `sudo sh -c 'docker run --rm --net=host "$@"' sh ${IMAGE} ${saver}`,
      `sudo docker exec bystander ${saver}`,
    ])("saves, and ends with its job: %s", async (command) => {
      await launch({ hash: "group", env: { FLEET_RUN_ID: "another" } });
      const job = await host.launch({ command, stopGraceMs: 3000 });
      for (const attempt of [1, 2]) {
        await host.ok(start(job, attempt));
        await eventually(async () => expect((await host.log()).match(/^training/gm)).toHaveLength(attempt));
        await host.ok(stop(job, attempt));
        expect((await host.log()).match(/^saved/gm)).toHaveLength(attempt);
        expect(await running()).toBe("bystander\n");
        expect(await machine.asRoot("ps -e -o args=")).not.toContain("sleep 779");
      }
    });

    test("is not taken for finished when it is detached", async () => {
      await host.launch({ command: `sudo docker run -d --net=host ${IMAGE} sleep 600` });
      expect(await host.ended()).toMatchObject({ exitCode: 78, detached: true });
      expect(await running()).toBe("bystander\n");
    });
  });

  test("a build is run by its digest though its tag has moved, and is removed once it is unused", async () => {
    const image = `${REGISTRY}/lab/moving:latest`;
    const push = (name: string) =>
      machine.asRoot(`tar -cC /run/image . | docker import --change 'CMD ["/bin/echo", "${name}"]' - ${image}
        docker push ${image}; docker rmi ${image}`);
    const ask = async () => parseBuilds(await host.ok(builds(spec({ image }), logins, 1000)));
    const images = () => machine.asRoot(`docker images --digests --format '{{.Digest}}' ${REGISTRY}/lab/moving`);
    await push("first build");
    const { latest: first } = await ask();
    await push("second build");
    await launch({ image, build: first });
    await logShows("first build");
    const { staged, latest } = await ask();
    expect([staged, latest === first]).toEqual([first, false]);
    await launch({ hash: "h2", image, build: latest });
    await logShows("second build");
    expect(await images()).toBe(`${latest}\n`);
  });

  test("a start clears another user's stale lock, and waits for the devices to be released", async () => {
    await machine.asRoot(`touch /tmp/libtpu_lockfile; mkdir /dev/vfio; touch /dev/vfio/0
      { sleep 2; touch /tmp/released; } </dev/vfio/0 &>/dev/null &`);
    await host.launch({ command: "test -e /tmp/released -a ! -e /tmp/libtpu_lockfile" });
    expect((await host.ended()).exitCode).toBe(0);
    expect(await machine.asRoot("cat /sys/kernel/mm/transparent_hugepage/enabled")).toBe("always\n");
  });

  test("a job that became root is stopped all the same", async () => {
    const job = await host.launch({ command: "sudo sh -c 'trap \"\" TERM; echo root; sleep 778'", stopGraceMs: 100 });
    await logShows("root\n");
    await host.ok(stop(job, 1));
    expect(await machine.asRoot("ps -e -o args=")).not.toContain("sleep 778");
  });

  test("setup waits for apt's lock, and says so", async () => {
    const lock = "/var/lib/apt/lists/lock";
    await machine.asRoot(`mkdir -p /var/lib/apt/lists; cd /tmp
      flock ${lock} sh -c 'touch held; until [ -e go ]; do sleep 0.1; done' &>/dev/null &
      until [ -e held ]; do sleep 0.05; done`);
    const init = host.open(
      host.initCall([spec({ setup: `apt-get --version; flock -n ${lock} true`, command: "true" })]),
    );
    await eventually(() => expect(init.output.stderr).toContain("release apt's lock"));
    await machine.asRoot("touch /tmp/go");
    expect((await init.done).code).toBe(0);
  });

  test("a dropped connection ends its watch, logs and command, but not the job", async () => {
    const alone = await logIn(machine);
    const job = await alone.launch({ command: "echo hello; sleep 600" });
    const sessions = [
      alone.open(watch(0.2)),
      alone.open(logs({ lines: 5, follow: true })),
      alone.exec({ command: "(setsid sleep 600 &); echo going; sleep 600", env: {} }),
    ];
    await eventually(() => expect(sessions.map(({ output }) => output.stdout)).not.toContain(""));
    for (const { child } of sessions) child.kill("SIGKILL");
    expect((await host.record()).state).toBe("running");
    await host.ok(stop(job, 1));
    await eventually(async () => expect(await userProcesses()).toBe(""));
  });

  test("a full disk is reported, loses no exit code, and is cleared of our old logs alone", async () => {
    const home = `/home/${machine.user}`;
    await machine.asRoot(`mount -t tmpfs -o size=1m,mode=755,uid=$(id -u ${machine.user}) tmpfs ${home}`);
    onTestFinished(async () => void (await machine.asRoot(`umount -l ${home}`)));
    await host.ok(installRunner());
    const fill =
      "head -c 20k /dev/zero >.tpu-fleet/logs/lab.train.0/0.log.1; cat /dev/zero >data || true; seq 99999 && exit 7";
    const job = await host.launch({ command: `[ $FLEET_ATTEMPT = 2 ] || { ${fill}; }` });
    expect((await host.ended()).exitCode).toBe(7);
    expect((await host.report()).diskPercent).toBe(100);
    await host.ok(start(job, 2));
    expect(await host.ended()).toMatchObject({ attempt: 2, exitCode: 0 });
    expect(await machine.asRoot(`cd ${home}; ls data .tpu-fleet/logs/*/*`)).not.toContain("log.1");
  });

  test("a replacement at the same address is bare, and is set up afresh", async () => {
    await machine.replace();
    await machine.reach("127.0.0.1", google.port);
    await connect();
    expect(parseReport(await host.ok(report()))).toBe("bare");
    await host.ok(installRunner());
    await launch({});
    expect((await host.ended()).exitCode).toBe(0);
  });
});
