// Real gcsfuse on the sandbox's Cloud Storage, and loop devices for data disks.
import { execFileSync } from "node:child_process";
import { copyFileSync, existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { installRunner } from "../../host/protocol.ts";
import { runOn, tpuApi } from "../sandbox/support.ts";
import { needs, unavailable, which } from "../support/programs.ts";
import { canRunRealHost, IMAGE, REGISTRY, REGISTRY_LOGIN, type RealHost, startRealHost } from "../support/real-host.ts";
import { useSandbox } from "../support/sandbox.ts";
import { type drive, spec, start } from "./local-host.ts";
import { logIn } from "./ssh-host.ts";

const canMount = () =>
  needs("gcsfuse", "losetup", "mkfs.ext4") &&
  ((existsSync("/dev/fuse") && existsSync("/dev/loop-control")) || unavailable("FUSE and loop devices"));

describe.runIf(canRunRealHost() && canMount())("mounts on a real host", () => {
  const world = useSandbox();
  const logins = [{ registry: REGISTRY, by: "password", ...REGISTRY_LOGIN }];
  const data = { path: "/opt/data", bucket: "lab", folder: "sets/it's one" };
  const disk = { path: "/opt/disk", disk: "disks/d", device: "/dev/disk/by-id/google-persistent-disk-1" };
  let machine: RealHost;
  let host: ReturnType<typeof drive>;

  const storage = (path: string, init = {}) =>
    fetch(world.env.STORAGE_EMULATOR_HOST + path, {
      headers: { Authorization: `Bearer ${world.env.GOOGLE_OAUTH_ACCESS_TOKEN}` },
      ...init,
    }).then((answer) => answer.text());
  const put = (name: string, body: Buffer | string) =>
    storage(`/upload/storage/v1/b/lab/o?uploadType=media&name=${encodeURIComponent(name)}`, { method: "POST", body });
  const get = (name: string) => storage(`/storage/v1/b/lab/o/${encodeURIComponent(name)}?alt=media`);
  const mounted = () => machine.asRoot("findmnt -rn -o TARGET,FSTYPE | grep ^/opt/ || true");
  const refusal = async (fields: object) => (await host.run(host.initCall([spec({ hash: "bad", ...fields })]))).stderr;
  async function outputOf(fields: object) {
    await host.launch(fields, { logins });
    expect((await host.ended()).exitCode, await host.log()).toBe(0);
    return host.log();
  }

  /** `prepare` is a script that gets the disk's image as $1. Returns that file. */
  async function attachDisk(prepare = "", ...flags: string[]) {
    const image = join(machine.scratch, `disk-${Date.now()}`);
    execFileSync("bash", ["-ec", `truncate -s 200M "$1"; ${prepare}`, "bash", image]);
    const loop = execFileSync("losetup", ["--find", "--show", ...flags, image], { encoding: "utf8" }).trim();
    onTestFinished(() => void execFileSync("losetup", ["--detach", loop]));
    const { rdev } = statSync(loop);
    await machine.asRoot(`mkdir -p /dev/disk/by-id; rm -f ${disk.device}; mknod ${disk.device} b 7 ${rdev & 0xff}`);
    return image;
  }

  beforeAll(async () => {
    machine = await startRealHost();
    // A sandbox host lends its metadata server, which gives out the token that the storage wants.
    const { host: lender } = await tpuApi(world.sandbox, "p").boot("lender-1");
    const metadata = await runOn(world.sandbox, lender, "echo $GCE_METADATA_IP");
    await machine.reach(lender.internalIp, Number(metadata.split(":")[1]));
    await machine.reach("127.0.0.1", world.sandbox.daemon.apiPort);
    machine.setEnvironment({ GCE_METADATA_IP: metadata, STORAGE_EMULATOR_HOST: world.env.STORAGE_EMULATOR_HOST });
    copyFileSync(which("gcsfuse"), join(machine.scratch, "gcsfuse"));
    await machine.asRoot(`mknod -m 666 /dev/fuse c 10 229; mount -t tmpfs tmpfs /usr/local/bin
      ln -s /run/rig/disk/gcsfuse /usr/local/bin`);

    host = await logIn(machine);
    await host.ok(installRunner());
    await put(`${data.folder}/a.txt`, "from the bucket\n");
  });
  afterAll(() => machine?.stop());
  beforeEach(async () => {
    await host.ok(host.initCall([]));
    expect(await mounted()).toBe("");
    await machine.asRoot("rm -rf /home/*/.tpu-fleet/{logs,jobs}");
  });

  test("a bucket's folder is there for setup and in the container, and again once gcsfuse has died", async () => {
    const job = { mounts: [data], image: IMAGE, dockerArgs: ["--user=1234"], setup: "cp /opt/data/a.txt ~/seen" };
    const command = "cat /opt/data/a.txt; echo $FLEET_ATTEMPT >/opt/data/out-$FLEET_ATTEMPT";
    expect(await outputOf({ ...job, command })).toContain("from the bucket");
    expect([await host.read("seen"), await get(`${data.folder}/out-1`)]).toEqual(["from the bucket\n", "1\n"]);

    // The rig has its own processes and mounts. The second is all that a reboot does to one.
    for (const [attempt, mishap] of [
      [2, "kill -KILL $(pgrep -x gcsfuse)"],
      [3, "umount /opt/data"],
    ]) {
      await machine.asRoot(mishap);
      await host.ok(start(spec(), attempt));
      expect([(await host.ended()).exitCode, await get(`${data.folder}/out-${attempt}`)]).toEqual([0, `${attempt}\n`]);
    }
  });

  test("a job does not start without its mount, and an edit whose mount fails stops nothing", async () => {
    await host.launch({ mounts: [data], command: "echo $FLEET_ATTEMPT >>~/starts; sleep 600" });
    await host.read("starts");
    await machine.asRoot("mkdir /opt/full; touch /opt/full/mine");
    expect(await refusal({ mounts: [{ ...data, path: "/opt/full" }] })).toContain("has files in it");
    expect((await host.record()).state).toBe("running");

    await machine.asRoot("umount /opt/data; mount -t tmpfs tmpfs /opt/data");
    await host.ok(start(spec(), 2));
    expect((await host.ended()).cause).toContain("at /opt/data: something else is mounted there");
    expect(await host.read("starts")).toBe("1\n");
    await machine.asRoot("umount /opt/data");
  });

  test("a new snapshot deletes nothing through a link to a mount", async () => {
    const ship = async (object: string, script: string) => {
      const packing = `cd "$(mktemp -d -p "$1")"; ${script}; tar -cz $(find . -type f)`;
      await put(object, execFileSync("bash", ["-ec", packing, "bash", world.scratch]));
      return { hash: object, mounts: [data], workdir: { bucket: "lab", object } };
    };
    await outputOf({
      ...(await ship("v1", "mkdir data; touch data/a.txt old")),
      command: "rm -r data; ln -s /opt/data data",
    });
    expect(await outputOf({ ...(await ship("v2", "touch new")), command: "echo has: *" })).toContain("has: data new\n");
    expect(await get(`${data.folder}/a.txt`)).toBe("from the bucket\n");
  });

  test("a blank disk is formatted once, and keeps its files", async () => {
    await attachDisk();
    await outputOf({ mounts: [disk], command: "echo kept on the disk >/opt/disk/file" });
    await host.ok(host.initCall([]));
    expect(await outputOf({ hash: "h2", mounts: [disk], image: IMAGE, command: "cat /opt/disk/file" })).toContain(
      "kept on the disk",
    );
  });

  test.each([0, 199])("a disk with unknown data %i MB in is left as it is", async (at) => {
    const image = await attachDisk(`echo precious | dd of="$1" bs=1M seek=${at} conv=notrunc status=none`);
    const sum = () => execFileSync("cksum", [image], { encoding: "utf8" });
    const before = sum();
    expect(await refusal({ mounts: [disk] })).toContain("only a blank disk that is READ_WRITE is formatted");
    expect(sum()).toBe(before);
  });

  test("a shared disk is mounted read-only", async () => {
    await attachDisk('mkdir "$1.d"; echo shared weights >"$1.d/w"; chmod 666 "$1.d/w"; mkfs.ext4 -q -d "$1.d" "$1"');
    const log = await outputOf({
      mounts: [{ ...disk, readOnly: true }],
      command: "cat /opt/disk/w; touch /opt/disk/w || true",
    });
    expect(log).toMatch(/shared weights\n.*Read-only file system/);
  });

  test("gcsfuse is installed if it is missing, by stand-ins for apt and Google's site", async () => {
    const script = (name: string, body: string) => `printf '#!/bin/sh\\n%s\\n' '${body}' >/usr/local/bin/${name}`;
    await machine.asRoot(`rm /usr/local/bin/gcsfuse; mount -t tmpfs tmpfs /usr/share/keyrings`);
    expect(await refusal({ mounts: [data] })).toMatch(
      /gcsfuse is missing, and installing it failed \(curl: .*Cloud NAT/,
    );
    await machine.asRoot(`${script("curl", 'case "$*" in *apt-key*) echo key >"$5" ;; *) exec /usr/bin/curl "$@" ;; esac')}
      ${script("apt-get", 'case "$*" in *install*gcsfuse) ln -s /run/rig/disk/gcsfuse /usr/local/bin ;; esac')}
      chmod +x /usr/local/bin/*`);
    expect(await outputOf({ mounts: [data], command: "cat /opt/data/a.txt" })).toContain("from the bucket");
    expect(await machine.asRoot("cat /etc/apt/sources.list.d/gcsfuse.list")).toMatch(
      /^deb \[signed-by=\S+\] \S+ gcsfuse-\w+ main/,
    );
  });
});
