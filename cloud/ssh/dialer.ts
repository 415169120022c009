// Finds a host's address and host key, and connects to it, within the bounds on handshakes.
import type { Duplex } from "node:stream";
import pLimit from "p-limit";
import { systemClock } from "../../control/clock.ts";
import { doubledMs } from "../../fleet/backoff.ts";
import { ApiError, messageOf, SshError } from "../../fleet/errors.ts";
import type { Target } from "../../fleet/host-status.ts";
import { locate, poolNameOf } from "../../fleet/layout.ts";
import type { Desired } from "../../fleet/ledger.ts";
import { once } from "../../fleet/memo.ts";
import { networkId } from "../../fleet/setup/watchdog.ts";
import type { Workers } from "../api.ts";
import { IapProxy, type Instances } from "../iap/proxy.ts";
import { Connection, type Login, TurnedAway } from "./connection.ts";
import { withRelay } from "./relay.ts";

/** By `hostKeyId`. */
export type HostKeys = ReadonlyMap<string, string>;

export const hostKeyId = (nodeId: string, host: string): string => `${nodeId}/${host}`;

/** The part of the desired state that says how to log in. */
export type Access = Pick<Desired, "privateKey"> & {
  readonly config: Pick<Desired["config"], "ssh"> & Partial<Pick<Desired["config"], "quota">>;
};

const mostDials = 6;

/** Large pods drop connections when many arrive at once. */
class Handshakes {
  private readonly fleet = pLimit(128);
  private readonly ofSlice = once((_slice: string) => pLimit(16));

  limit<T>(host: string, handshake: () => Promise<T>): Promise<T> {
    return this.ofSlice(locate(host).slice)(() => this.fleet(handshake));
  }
}

export class Dialer {
  private readonly handshakes = new Handshakes();
  /** By slice, then by worker. Only the latest node's, so that this does not grow with every preemption. */
  private readonly fetched = new Map<string, { nodeId: string; keys: (string | undefined)[] }>();
  private readonly lookups = new Map<string, Promise<(string | undefined)[]>>();
  private readonly iap?: IapProxy;
  private jump?: Promise<Connection>;

  /** `stored` are the keys that Pulumi's Commands were last given, which saves a look-up for each slice. */
  constructor(
    private readonly api: Pick<Workers, "hostKeys"> & Instances,
    private readonly desired: Access,
    private readonly stored: HostKeys,
  ) {
    if (desired.config.ssh.iap) this.iap = new IapProxy(api);
  }

  get bastion(): Login | undefined {
    const { bastion, user } = this.desired.config.ssh;
    return (
      bastion && { ...bastion, user: bastion.user ?? user, privateKey: bastion.privateKey ?? this.desired.privateKey }
    );
  }

  /** A deployed watchdog is let in by its network tag, and a tag counts only on the way to an internal address. */
  login(target: Target): Login {
    const login = this.configuredLogin(target);
    const { slice, worker } = locate(target.host);
    const pool = this.desired.config.quota?.[poolNameOf(slice)];
    const isBeside = pool && networkId(pool, this.api.google.project) === process.env.TPU_FLEET_NETWORK;
    return isBeside && !this.bastion ? { ...login, host: target.node.workers[worker]?.internal ?? "" } : login;
  }

  /** The same on every machine, with the host key that is known so far, or an empty one. It asks nobody. */
  configuredLogin({ host, node }: Target): Login {
    const { user, address, bastion } = this.desired.config.ssh;
    const { worker } = locate(host);
    const { internal = "", external = internal } = node.workers[worker] ?? {};
    return {
      host: (address ?? (bastion || this.iap ? "internal" : "external")) === "internal" ? internal : external,
      port: Number(process.env.TPU_FLEET_SSH_PORT || 22),
      user,
      privateKey: this.desired.privateKey,
      hostKey: this.fetchedKeys({ host, node })[worker] ?? this.stored.get(hostKeyId(node.id, host)) ?? "",
    };
  }

  /** Afterwards, `login` has a host key that was seen to be right. */
  connect(target: Target, timeoutMs = 10_000): Promise<Connection> {
    return this.handshakes.limit(target.host, async () => {
      if (!this.login(target).hostKey) await this.fetchKey(target);
      const login = this.login(target);
      try {
        return await this.open(target, login, timeoutMs);
      } catch (error) {
        if (!(error instanceof SshError && error.fault === "stranger")) throw error;
        // Maintenance can wipe a disk, and the host then publishes a new key.
        await this.fetchKey(target, login.hostKey);
        if (this.login(target).hostKey === login.hostKey) throw error;
        return this.open(target, this.login(target), timeoutMs);
      }
    });
  }

  /** Gives a turn to another program's login. */
  inTurn<T>(host: string, handshake: () => Promise<T>): Promise<T> {
    return this.handshakes.limit(host, handshake);
  }

  /**
   * Gives another program a login that holds until `use` ends. Through IAP or a bastion it is a local port.
   * Pulumi's own way logs in to a bastion for each Command, never logs out, and fails on an RSA host key.
   */
  lend<T>(target: Target, use: (login: Login) => Promise<T>): Promise<T> {
    const login = this.login(target);
    const tunnel = this.tunnelTo(target);
    if (!tunnel) return use(login);
    return withRelay(
      () => tunnel(10_000),
      (port) => use({ ...login, host: "127.0.0.1", port }),
    );
  }

  /** What opens a way to the host's SSH port. Undefined if its address is dialled directly. */
  tunnelTo(target: Target): ((timeoutMs: number) => Promise<Duplex>) | undefined {
    const { iap, bastion } = this;
    if (iap) return (timeoutMs) => iap.tunnel(target, timeoutMs);
    return bastion && ((timeoutMs) => this.throughBastion(bastion, this.login(target), timeoutMs));
  }

  /** Connects, does one thing and hangs up. */
  async visit<T>(target: Target, use: (connection: Connection) => Promise<T>, timeoutMs?: number): Promise<T> {
    const connection = await this.connect(target, timeoutMs);
    try {
      return await use(connection);
    } finally {
      connection.close();
    }
  }

  close(): void {
    this.jump?.then(
      (connection) => connection.close(),
      () => {},
    );
  }

  private async open(target: Target, login: Login, timeoutMs: number): Promise<Connection> {
    if (!login.host) throw new SshError("blocked", "the API lists no address for it");
    for (let dials = 1; ; dials++) {
      try {
        const connection = await Connection.open(login, timeoutMs, await this.tunnelTo(target)?.(timeoutMs));
        connection.another = () => this.connect(target, timeoutMs);
        return connection;
      } catch (error) {
        if (!(error instanceof TurnedAway) || dials === mostDials) throw error;
        // At random, or those that were turned away together would come back together.
        await systemClock.sleep(doubledMs(150, dials, 1000) * (0.5 + Math.random()));
      }
    }
  }

  private async throughBastion(bastion: Login, { host, port }: Login, timeoutMs: number): Promise<Duplex> {
    if (!this.jump) {
      const forget = (): void => {
        this.jump = undefined;
      };
      this.jump = Connection.open(bastion, timeoutMs);
      void this.jump.then((connection) => connection.closed).then(forget, forget);
    }
    const jump = await this.jump.catch((error: unknown) => {
      throw new SshError("blocked", `the bastion cannot be used: ${messageOf(error)}`);
    });
    return jump.tunnel(host, port, timeoutMs);
  }

  private fetchedKeys({ host, node }: Target): (string | undefined)[] {
    const fetched = this.fetched.get(locate(host).slice);
    return fetched?.nodeId === node.id ? fetched.keys : [];
  }

  private async fetchKey({ host, node }: Target, wrong?: string): Promise<void> {
    const { slice, worker } = locate(host);
    const lookup =
      this.lookups.get(node.id) ??
      this.api.hostKeys(node, undefined, wrong).finally(() => this.lookups.delete(node.id));
    this.lookups.set(node.id, lookup);
    try {
      // The entries do not say whose they are, so a short list cannot be trusted to be in step.
      const all = await lookup;
      const inStep = all.length === node.workers.length;
      const key = inStep ? all[worker] : (await this.api.hostKeys(node, worker, wrong))[0];
      if (!key) throw new SshError("blocked", "it has not published its host key; guest attributes must be allowed");
      const known = this.fetchedKeys({ host, node });
      const keys = node.workers.map((_, i) => (i === worker ? key : (inStep && all[i]) || known[i]));
      this.fetched.set(slice, { nodeId: node.id, keys });
    } catch (error) {
      throw error instanceof ApiError
        ? new SshError("blocked", `its host key cannot be read: ${error.message}`)
        : error;
    }
  }
}
