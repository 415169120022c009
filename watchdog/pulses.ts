// Reads the pulses of hosts that are silent over SSH, and of no others: Google allows a VM 10 queries a minute.
import pLimit from "p-limit";
import type { Target } from "../cloud/dialer.ts";
import type { TpuApi } from "../cloud/tpu.ts";
import { groupBy } from "../fleet/collections.ts";
import { messageOf } from "../fleet/errors.ts";
import { locate } from "../fleet/layout.ts";
import type { PulseReading } from "./types.ts";

export const pulseEveryMs = 20_000;

export class PulseReader {
  readonly readings = new Map<string, PulseReading>();
  /** Ids of the nodes that are being read, or have just been. */
  private readonly resting = new Set<string>();
  private readonly limit = pLimit(8);
  private silent: readonly Target[] = [];

  constructor(private readonly api: () => Pick<TpuApi, "pulses">) {}

  /** Waits for nothing, so a zone that is slow to answer holds up no other. */
  follow(silent: readonly Target[]): void {
    this.silent = silent;
    const hosts = new Set(silent.map(({ host }) => host));
    for (const host of this.readings.keys()) if (!hosts.has(host)) this.readings.delete(host);
    for (const [id, targets] of groupBy(silent, ({ node }) => node.id)) {
      if (this.resting.has(id)) continue;
      this.resting.add(id);
      void this.limit(() => this.read(targets)).then(() => setTimeout(() => this.again(id), pulseEveryMs).unref());
    }
  }

  close(): void {
    this.silent = [];
    this.limit.clearQueue();
  }

  private again(id: string): void {
    this.resting.delete(id);
    this.follow(this.silent);
  }

  private async read(targets: readonly Target[]): Promise<void> {
    const node = targets[0]?.node;
    if (!node) return;
    const { values, error } = await this.api()
      .pulses(node)
      .then(
        (values) => ({ values, error: undefined }),
        (error: unknown) => ({ values: [], error: messageOf(error) }),
      );
    for (const { host } of targets)
      this.readings.set(host, { node: node.id, at: Date.now(), value: values[locate(host).worker], error });
  }
}
