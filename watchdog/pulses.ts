// Reads the pulses of hosts that are silent over SSH, and of no others: Google allows a VM 10 queries a minute.

import pLimit from "p-limit";
import type { Ports } from "../control/ports.ts";
import { targetsOf } from "../control/session.ts";
import { groupBy } from "../fleet/collections.ts";
import { messageOf } from "../fleet/errors.ts";
import { hostStatus, type Target } from "../fleet/host-status.ts";
import { locate } from "../fleet/layout.ts";
import type { Observed } from "./observer.ts";
import type { PulseReading } from "./types.ts";

const everyMs = 20_000;

export class PulseReader {
  readonly readings = new Map<string, PulseReading>();
  /** By node id. */
  private silent = new Map<string, Target[]>();
  private readonly reading = new Set<string>();
  private readonly limit = pLimit(8);

  constructor(
    private readonly ports: Pick<Ports, "clock" | "slices">,
    private readonly signal: AbortSignal,
  ) {}

  /** Waits for nothing, so a zone that is slow to answer holds up no other. What it finds is for a later round. */
  follow({ ledger, cloud, statuses }: Observed): void {
    const isSilent = (target: Target): boolean => hostStatus(target, statuses)?.kind === "silent";
    const hasSilent = cloud && [...statuses.values()].some(({ kind }) => kind === "silent");
    const silent = hasSilent ? targetsOf(ledger, { ...cloud, unread: [] }).filter(isSilent) : [];
    const hosts = new Set(silent.map(({ host }) => host));
    for (const host of this.readings.keys()) if (!hosts.has(host)) this.readings.delete(host);
    this.silent = groupBy(silent, ({ node }) => node.id);
    for (const id of this.silent.keys()) if (!this.reading.has(id)) void this.keepReading(id);
  }

  private async keepReading(id: string): Promise<void> {
    this.reading.add(id);
    while (this.silent.has(id) && !this.signal.aborted) {
      await this.limit(() => this.read(this.silent.get(id) ?? []));
      await this.ports.clock.sleep(everyMs, this.signal);
    }
    this.reading.delete(id);
  }

  private async read(targets: readonly Target[]): Promise<void> {
    const node = targets[0]?.node;
    if (!node || this.signal.aborted) return;
    const answer = await this.ports.slices.pulses(node).catch(messageOf);
    for (const { host } of targets) {
      const found = typeof answer === "string" ? { error: answer } : { value: answer[locate(host).worker] };
      this.readings.set(host, { node: node.id, at: this.ports.clock.now(), ...found });
    }
  }
}
