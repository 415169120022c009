import { type ChildProcess, execFile, execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { chmodSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer, type Server, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { needs, unavailable, which } from "./programs.ts";
import { storageFront } from "./storage-front.ts";

export const REGISTRY = "127.0.0.1:5000";
/** Busybox, in the registry and not yet on the host. */
export const IMAGE = `${REGISTRY}/lab/box:v1`;
export const REGISTRY_LOGIN = { user: "lab", password: "pa$$ 'wörd' of the registry" };

const NAMESPACES = ["--net", "--mount", "--pid"];
const PATH = "/usr/sbin:/usr/bin:/sbin:/bin";

/** For `describe.runIf`. */
export function canRunRealHost() {
  if (!needs("sshd", "ssh", "dockerd", "docker-registry", "busybox", "htpasswd", "sudo", "ip", "nsenter", "openssl"))
    return false;
  return spawnSync("unshare", [...NAMESPACES, "--fork", "true"]).status === 0 || unavailable("root, for namespaces");
}

/** For a host that is started with `systemd`. */
export function canRunSystemd() {
  const hasPam = spawnSync("dpkg", ["-s", "libpam-systemd"]).status === 0;
  return canRunRealHost() && needs("systemctl", "dbus-daemon") && (hasPam || unavailable("Debian's libpam-systemd"));
}

/**
 * A machine with real OpenSSH, sudo, Docker and a registry that wants a password. It has no network but its own
 * loopback: `listen` and `reach` connect that to ours, through this process, so do not block on a child meanwhile.
 * Its user is not yet in the docker group. `accounts` are further users and passwords for the registry.
 * With `systemd`, that is its first process, and logins go through PAM and logind.
 */
export async function startRealHost({ user = "fleet", accounts = {} as Record<string, string>, systemd = false } = {}) {
  const dir = mkdtempSync(join(tmpdir(), "fleet-real-"));
  const file = (name: string) => join(dir, name);
  chmodSync(dir, 0o755);
  writeRegistryFiles(dir, { [REGISTRY_LOGIN.user]: REGISTRY_LOGIN.password, ...accounts });
  writeFileSync(file("authorized_keys"), "");
  const listeners: Server[] = [];
  let relays: Server[] = [];
  let machine: ChildProcess | undefined;
  let firstPid = "";
  let environment: Record<string, string> = { GCE_METADATA_IP: "127.0.0.1:9" };
  const storage = storageFront(dir, () => environment.STORAGE_EMULATOR_HOST);
  function setEnvironment(variables: Record<string, string>) {
    environment = { ...environment, ...variables };
    const lines = Object.entries(environment).map(([name, value]) => `${name}="${value}"\n`);
    writeFileSync(file("environment"), lines.join(""));
  }

  const inside = (...command: string[]) => ["--target", firstPid, ...NAMESPACES, ...command];
  const asRoot = async (script: string) => {
    const env = { PATH, DOCKER_CONFIG: "/run/root-docker", PASSWORD: REGISTRY_LOGIN.password };
    return (await promisify(execFile)("nsenter", inside("bash", "-ec", script), { env })).stdout;
  };

  async function boot() {
    for (const name of ["disk", "host_key", "host_key.pub"]) rmSync(file(name), { recursive: true, force: true });
    execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-C", "", "-f", file("host_key")]);
    const script = new URL(`${systemd ? "systemd" : "real"}-host-boot.sh`, import.meta.url).pathname;
    const isolate = systemd ? [] : ["unshare", ...NAMESPACES, "--fork", "--mount-proc", "--kill-child"];
    const [program, ...args] = [...isolate, "bash", script, dir, user];
    const child = spawn(program, args, { env: { PATH } });
    const [said] = await Promise.race([once(child.stdout, "data"), once(child, "exit")]);
    const [word, pid] = String(said).trim().split(" ");
    if (word !== "up") throw new Error(`The host did not boot:\n${readFileSync(file("boot.log"), "utf8")}`);
    machine = child;
    firstPid = pid ?? readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, "utf8").trim();
    relays.push(await listenInside(firstPid, "127.0.0.1", 443, (socket) => storage.emit("connection", socket)));
  }

  /** `cause` is what makes the machine go off. */
  async function powerOff(cause = cutPower) {
    if (!machine) return;
    await Promise.all([once(machine, "exit"), cause()]);
    machine = undefined;
    for (const relay of relays) relay.close();
    relays = [];
  }

  async function cutPower(): Promise<unknown> {
    // Without systemd, containers' control groups are the real machine's, so they are removed in good order.
    if (!systemd) await asRoot("docker ps -aq | xargs -r docker rm -f");
    return machine?.stdin?.end();
  }

  function serveSsh(socket: Socket) {
    if (systemd) return splice(socket, connect(file("ssh.sock")));
    const settings = {
      HostKey: "/run/rig/host_key",
      AuthorizedKeysFile: "/run/rig/authorized_keys",
      StrictModes: "no",
      PasswordAuthentication: "no",
      SetEnv: Object.entries(environment)
        .map(([name, value]) => `"${name}=${value}"`)
        .join(" "),
    };
    const options = Object.entries(settings).flatMap((setting) => ["-o", setting.join(" ")]);
    const sshd = inside(which("sshd") as string, "-i", "-f", "/dev/null", ...options);
    if (machine) spawn("nsenter", sshd, { stdio: [socket, socket, "ignore"], env: { PATH } });
    socket.destroy();
  }

  setEnvironment({});
  await boot();
  await asRoot(`mkdir -p /run/image/{bin,tmp}; cp ${which("busybox")} /run/image/bin/busybox
    chroot /run/image /bin/busybox --install -s /bin
    tar -cC /run/image . | docker import --change 'CMD ["/bin/echo", "the image ran"]' - ${IMAGE}
    printf %s "$PASSWORD" | docker login -u ${REGISTRY_LOGIN.user} --password-stdin ${REGISTRY}
    docker push ${IMAGE}; docker rmi ${IMAGE}`);

  return {
    user,
    /** The user's home, as seen from outside. */
    home: file(`disk/home/${user}`),
    /** A folder for the test's own files, emptied by `replace`. */
    scratch: file("disk"),
    /** Runs a bash script on the host and gives its output. */
    asRoot,
    hostKey: () => readFileSync(file("host_key.pub"), "utf8").trim(),
    useHostKey(privateKey: string, publicKey: string) {
      writeFileSync(file("host_key"), privateKey);
      writeFileSync(file("host_key.pub"), publicKey);
    },
    authorize: (publicKey: string) => writeFileSync(file("authorized_keys"), `${publicKey}\n`),
    /** What later logins see, such as GCE_METADATA_IP. */
    setEnvironment,
    /** Serves SSH at that address of ours, and gives the port. */
    async listen(address = "127.0.0.1", port = 0) {
      const listener = createServer({ pauseOnConnect: true, noDelay: true }, serveSsh);
      listeners.push(listener);
      await once(listener.listen(port, address), "listening");
      return (listener.address() as { port: number }).port;
    },
    /** Lets the host and its containers reach a loopback server of ours at its usual address, until `replace`. */
    async reach(address: string, port: number) {
      relays.push(await listenInside(firstPid, address, port, (socket) => splice(socket, connect(port, address))));
    },
    /** What Google's power button does to a host with `systemd`. Resolves once it is off. */
    shutDown: () => powerOff(() => asRoot("systemctl poweroff --no-block")),
    /** A new machine at the same address, with an empty disk and a new host key. The registry keeps its images. */
    async replace() {
      await powerOff();
      await boot();
    },
    async stop() {
      for (const listener of listeners) listener.close();
      await powerOff();
      rmSync(dir, { recursive: true, force: true });
    },
  };
}

export type RealHost = Awaited<ReturnType<typeof startRealHost>>;

function writeRegistryFiles(dir: string, accounts: Record<string, string>) {
  const entries = Object.entries(accounts).map(([name, input]) => execFileSync("htpasswd", ["-niB", name], { input }));
  writeFileSync(join(dir, "htpasswd"), entries.join(""));
  const config = {
    version: 0.1,
    log: { level: "error", accesslog: { disabled: true } },
    storage: { filesystem: { rootdirectory: "/run/rig/registry" } },
    http: { addr: REGISTRY },
    auth: { htpasswd: { realm: "test", path: "/run/rig/htpasswd" } },
  };
  writeFileSync(join(dir, "registry.yml"), JSON.stringify(config));
}

/** A helper opens a listener in that process's network and hands it over. Its connections are served from here. */
async function listenInside(pid: string, address: string, port: number, serve: (socket: Socket) => void) {
  const script = `const server = net.createServer().listen(${port}, "${address}", () =>
    process.send("listening", server, () => process.exit()))`;
  const helper = spawn("nsenter", ["--target", pid, "--net", process.execPath, "-e", script], {
    stdio: ["ignore", "ignore", "inherit", "ipc"],
  });
  const [, server] = (await once(helper, "message")) as [string, Server];
  return server.on("connection", serve);
}

function splice(one: Socket, other: Socket) {
  one.pipe(other).pipe(one);
  for (const socket of [one, other]) socket.on("error", () => [one, other].map((each) => each.destroy()));
}
