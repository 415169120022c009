// Opens tunnels to hosts through Identity-Aware Proxy, as the account that the TPU API is called with.
import { WebSocket } from "ws";
import type { TpuNode } from "../../fleet/cloud.ts";
import { ApiError, messageOf, SshError } from "../../fleet/errors.ts";
import type { Target } from "../../fleet/host-status.ts";
import { locate } from "../../fleet/layout.ts";
import { mostFrameBytes, subprotocol } from "./frames.ts";
import { outage, TunnelError } from "./refusals.ts";
import { type Dial, Tunnel } from "./tunnel.ts";

export interface Instances {
  readonly google: { readonly project: string; token(): Promise<string> };
  /** Compute Engine's name for each worker's VM, in order. An entry is undefined until that is known. */
  vmNames(node: TpuNode): Promise<(string | undefined)[]>;
}

interface Lookup {
  readonly nodeId: string;
  readonly at: number;
  readonly names: Promise<(string | undefined)[]>;
}

/** Google allows a VM 10 queries a minute, and its pulse needs six. */
const namesHoldMs = 60_000;
const gapsHoldMs = 10_000;

export class IapProxy {
  private readonly base = process.env.TPU_FLEET_IAP_URL || "wss://tunnel.cloudproxy.app";
  /** By slice. Only the latest node's. */
  private readonly lookups = new Map<string, Lookup>();

  constructor(private readonly api: Instances) {}

  /** To the host's port 22. */
  async tunnel(target: Target, timeoutMs: number): Promise<Tunnel> {
    const open = (vm: string): Promise<Tunnel> => Tunnel.open(this.dialTo(target.node.zone, vm), timeoutMs);
    const vm = (await this.vmName(target)) ?? (await this.vmName(target, gapsHoldMs));
    if (!vm) throw new SshError("blocked", "it has not published its VM's name; guest attributes must be allowed");
    try {
      return await open(vm);
    } catch (error) {
      if (!(error instanceof SshError && error.fault === "silent")) throw error;
      // Maintenance may have moved the worker to another VM.
      const latest = await this.vmName(target, namesHoldMs).catch(() => vm);
      if (!latest || latest === vm) throw error;
      return open(latest);
    }
  }

  /** Asks Google only if the last answer is older than `holdMs`. */
  private async vmName({ host, node }: Target, holdMs = Number.POSITIVE_INFINITY): Promise<string | undefined> {
    const { slice, worker } = locate(host);
    const known = this.lookups.get(slice);
    const last = known?.nodeId === node.id ? known : undefined;
    const isFresh = last && Date.now() - last.at < holdMs;
    const lookup = isFresh ? last : { nodeId: node.id, at: Date.now(), names: this.api.vmNames(node) };
    this.lookups.set(slice, lookup);
    try {
      return (await lookup.names)[worker];
    } catch (error) {
      if (last && !isFresh) this.lookups.set(slice, { ...last, at: lookup.at });
      else if (!last) this.lookups.delete(slice);
      throw error instanceof ApiError
        ? new SshError("blocked", `its VM's name cannot be read: ${error.message}`)
        : error;
    }
  }

  private dialTo(zone: string, instance: string): Dial {
    const { google } = this.api;
    return async (resumption) => {
      const token = await google.token().catch((error: unknown) => {
        const isRefused = error instanceof ApiError && error.status === 401;
        throw isRefused ? new TunnelError("blocked", error.message) : outage(messageOf(error));
      });
      const [verb, params]: [string, Record<string, string>] = resumption
        ? ["reconnect", { sid: resumption.session, ack: String(resumption.received) }]
        : ["connect", { project: google.project, instance, interface: "nic0", port: "22" }];
      const query = new URLSearchParams({ ...params, zone, newWebsocket: "True" });
      return new WebSocket(`${this.base}/v4/${verb}?${query}`, subprotocol, {
        origin: "bot:iap-tunneler",
        headers: { Authorization: `Bearer ${token}`, "User-Agent": "tpu-fleet" },
        perMessageDeflate: false,
        maxPayload: 64 * mostFrameBytes,
      });
    };
  }
}
