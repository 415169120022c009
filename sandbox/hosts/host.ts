import { mkdirSync } from "node:fs";
import { createServer, type Server, type Socket } from "node:net";
import { delimiter, join } from "node:path";
import pLimit from "p-limit";
import type { TpuNode } from "../cloud/nodes.ts";
import type { Conditions } from "../conditions.ts";
import { type Environment, endpoints } from "../environment.ts";
import { type Manifest, pathIn, removeTree } from "../folder.ts";
import { listen } from "../http.ts";
import type { Iam } from "../project/iam.ts";
import type { AddressPool } from "./addresses.ts";
import { renewBootId } from "./boot-id.ts";
import { frameworkEnvironment, furnishHome } from "./frameworks.ts";
import { generateKeyPair, type KeyPair } from "./keys.ts";
import { MetadataServer } from "./metadata.ts";
import { MARKER, type Reaper } from "./processes.ts";
import { SshServer } from "./ssh-server.ts";
import { startUserServices } from "./user-services.ts";

/** What all hosts share. */
export interface Site {
  dir: string;
  manifest: Manifest;
  ports: { api: number; ssh: number; metadata: number };
  conditions: Conditions;
  internal: AddressPool;
  external: AddressPool;
  reaper: Reaper;
  iam: Iam;
}

let hostsMade = 0;

/** One VM of a node: two addresses, a folder for a disk, and the processes that carry its marker. */
export class Host {
  readonly name: string;
  readonly home: string;
  readonly marker: string;
  readonly metadata = new MetadataServer(this);
  readonly ssh = new SshServer(this);
  key: KeyPair = generateKeyPair();
  internalIp?: string;
  externalIp?: string;

  private readonly disk: string;
  private readonly inTurn = pLimit(1);
  private readonly sockets = new Set<Socket>();
  private listeners: Server[] = [];
  private bootedAt?: number;
  private hasBooted = false;
  /** Whether anyone has logged in, and so whether there can be anything to kill. */
  private used = false;
  private lastUser = "";
  private destroyed = false;
  /** It does not boot again on this machine. */
  private dead = false;
  private silenced = false;
  private frozen = false;

  constructor(
    readonly site: Site,
    readonly node: TpuNode,
    readonly worker: number,
  ) {
    const { name, shape } = node.spec;
    this.name = shape.workers === 1 ? name : `${name}-w${worker}`;
    this.marker = `${site.manifest.id}/${++hostsMade}`;
    this.disk = join(pathIn(site.dir, "hosts"), `${this.name}.${hostsMade}`);
    this.home = join(this.disk, "home");
  }

  /** Compute Engine's name for the VM. */
  get instanceName(): string {
    const { id, spec } = this.node;
    return spec.vmNames?.[this.worker] ?? `t1v-n-${BigInt(id).toString(16).slice(-8)}-w-${this.worker}`;
  }

  /** The keys in force: lines of `user:key`. */
  get sshKeys(): string {
    const { conditions } = this.site;
    const { name, fields } = this.node.spec;
    const early = Date.now() < (this.bootedAt ?? Number.POSITIVE_INFINITY) + conditions.settings.keyDelayMs;
    const osLogin = fields.metadata?.["enable-oslogin"]?.toUpperCase() === "TRUE";
    return early || osLogin || conditions.has("refuse-keys", this.name, name)
      ? ""
      : (fields.metadata?.["ssh-keys"] ?? "");
  }

  /** The guest agent publishes its own as it boots. What a machine has published outlasts its death. */
  guestAttributes(): { namespace: string; key: string; value: string }[] {
    const written = this.metadata.guestAttributes();
    if (this.bootedAt === undefined && !this.dead) return written;
    const [key = "", value = ""] = this.key.public.split(" ");
    return [
      { namespace: "deviceInfo", key: "hostname", value: this.instanceName },
      { namespace: "hostkeys", key, value },
      ...written,
    ];
  }

  /** The whole environment of a new login, which makes it one of this host's processes. */
  login(user: string): Environment {
    const { dir, manifest, ports } = this.site;
    this.used = true;
    this.lastUser = user;
    return {
      [MARKER]: this.marker,
      HOME: this.home,
      TMPDIR: join(this.disk, "tmp"),
      USER: user,
      LOGNAME: user,
      SHELL: "/bin/bash",
      // With this set, Debian's and Ubuntu's bash reads ~/.bashrc before a command.
      SSH_CLIENT: `127.0.0.1 0 ${ports.ssh}`,
      LANG: "C.UTF-8",
      PATH: [join(this.disk, "bin"), pathIn(dir, "host-bin"), process.env.PATH].join(delimiter),
      ...endpoints(ports, `${this.internalIp}:${ports.metadata}`, this.node.spec.project),
      ...frameworkEnvironment(this.disk),
      CLOUDSDK_AUTH_ACCESS_TOKEN: this.site.iam.tokenOf(this.node.spec.fields.serviceAccount.email),
      ...(manifest.dockerHost ? { DOCKER_HOST: manifest.dockerHost } : {}),
    };
  }

  start(): Promise<void> {
    return this.inTurn(async () => {
      if (this.destroyed || this.dead || this.bootedAt !== undefined) return;
      if (!this.internalIp) this.takeAddresses();
      const { conditions } = this.site;
      const names = [this.name, this.node.spec.name];
      if (!conditions.has("late-boot", ...names)) return this.boot();
      conditions
        .over("late-boot", ...names)
        .then(() => this.start())
        .catch(console.error);
    });
  }

  /** Cuts the power. A wiped disk takes the host key with it. */
  stop({ wipe }: { wipe: boolean }): Promise<void> {
    return this.inTurn(async () => {
      this.bootedAt = undefined;
      for (const listener of this.listeners.splice(0)) listener.close();
      // The line goes dead before the processes die, but is closed only after: neither end learns of the other's fate.
      this.ssh.hangUp();
      if (this.used) await this.site.reaper.reap({ marker: this.marker, home: this.home, wipe });
      this.frozen = false;
      if (!this.silenced) this.ssh.endSilence();
      // A reboot leaves stopped containers, which only a wipe removes.
      if (wipe) this.used = false;
      for (const socket of this.sockets) socket.destroy();
      await removeTree(wipe ? this.disk : join(this.disk, "tmp")).catch(console.error);
      if (wipe && !this.destroyed) this.key = generateKeyPair();
    });
  }

  /** Starts again on another machine. */
  async move(): Promise<void> {
    await this.stop({ wipe: true });
    if (this.destroyed) return;
    const { internalIp, externalIp } = this;
    this.takeAddresses();
    this.site.internal.release(internalIp);
    this.site.external.release(externalIp);
    this.dead = false;
    await this.clearFaults();
    await this.start();
  }

  async destroy(): Promise<void> {
    this.destroyed = true;
    await this.stop({ wipe: true });
    this.site.internal.release(this.internalIp);
    this.site.external.release(this.externalIp);
    this.internalIp = this.externalIp = undefined;
  }

  die(): Promise<void> {
    this.dead = true;
    return this.stop({ wipe: false });
  }

  silence(): void {
    this.silenced = true;
    this.ssh.silence();
  }

  /** Until it is cleared, or the power is cut. */
  freeze(): Promise<void> {
    return this.inTurn(async () => {
      this.frozen = true;
      this.ssh.silence();
      await this.site.reaper.suspend({ marker: this.marker, home: this.home }, true);
    });
  }

  clearFaults(): Promise<void> {
    this.metadata.clearNotices();
    this.silenced = false;
    return this.inTurn(async () => {
      if (this.frozen) await this.site.reaper.suspend({ marker: this.marker, home: this.home }, false);
      this.frozen = false;
      if (!this.silenced) this.ssh.endSilence();
    });
  }

  private takeAddresses(): void {
    const { internal, external, conditions } = this.site;
    const { reuseAddresses } = conditions.settings;
    this.internalIp = internal.take(reuseAddresses);
    if (this.node.spec.fields.networkConfig.enableExternalIps) this.externalIp = external.take(reuseAddresses);
  }

  private async boot(): Promise<void> {
    const { ports } = this.site;
    for (const folder of [this.home, join(this.disk, "tmp")]) mkdirSync(folder, { recursive: true });
    furnishHome(this.home);
    if (this.hasBooted) renewBootId(join(this.disk, "bin"));
    this.hasBooted = true;
    await this.serve(this.internalIp, ports.metadata, this.metadata);
    await this.serve(this.internalIp, ports.ssh, this.ssh);
    await this.serve(this.externalIp, ports.ssh, this.ssh);
    this.bootedAt = Date.now();
    startUserServices(this.home, () => this.login(this.lastUser));
  }

  private async serve(address: string | undefined, port: number, service: SshServer | MetadataServer): Promise<void> {
    if (!address) return;
    const listener = createServer({ noDelay: true }, (socket) => {
      this.sockets.add(socket);
      socket.on("error", () => socket.destroy()).on("close", () => this.sockets.delete(socket));
      service.accept(socket);
    });
    this.listeners.push(listener);
    await listen(listener, address, port);
  }
}
