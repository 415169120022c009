// Dials many hosts for a person who is waiting, and does not keep them waiting for a dead one.
import pLimit from "p-limit";
import { SshError } from "../../fleet/errors.ts";
import type { Target } from "../../fleet/host-status.ts";
import { span } from "../../fleet/text.ts";
import type { Connection } from "./connection.ts";
import type { Dialer } from "./dialer.ts";

const dialMs = 10_000;
const checkEveryMs = 100;

/**
 * No fixed time-out suits both a fleet next door and one across the world, so hosts are timed against each other:
 * one is given up on when it has taken `marginMs` longer than the slowest in its zone that did answer.
 */
export class Reach {
  /** Below the dialer's own bound, so that waiting for a turn is not mistaken for silence. */
  private readonly dials = pLimit(100);
  private readonly slowestMs = new Map<string, number>();
  private readonly open = new Set<Connection>();
  private closed = false;

  constructor(
    private readonly dialer: Pick<Dialer, "connect">,
    private readonly marginMs = 3000,
  ) {}

  /** Connects, does one thing and hangs up. */
  async visit<T>(target: Target, use: (connection: Connection) => Promise<T>): Promise<T> {
    const connection = await this.connect(target);
    this.open.add(connection);
    try {
      return await use(connection);
    } finally {
      this.open.delete(connection);
      connection.close();
    }
  }

  /** Hangs up on every host, which ends what was begun there, and dials no more. */
  close(): void {
    this.closed = true;
    for (const connection of this.open) connection.close();
  }

  private connect(target: Target): Promise<Connection> {
    const { zone } = target.node;
    return new Promise((resolve, reject) => {
      void this.dials(async () => {
        // Counted in checks, since time in which this process was starved says nothing about the host.
        let waitedMs = 0;
        let abandoned = false;
        const began = Date.now();
        const timer = setInterval(() => {
          waitedMs += checkEveryMs;
          abandoned ||= this.closed || waitedMs > (this.slowestMs.get(zone) ?? dialMs) + this.marginMs;
          if (abandoned) reject(new SshError("silent", `no answer within ${span(Date.now() - began)}`));
        }, checkEveryMs);
        try {
          const connection = await this.dialer.connect(target, dialMs);
          this.slowestMs.set(zone, Math.max(waitedMs, this.slowestMs.get(zone) ?? 0));
          if (!abandoned && !this.closed) return resolve(connection);
          connection.close();
          reject(new SshError("blocked", "the dial was called off"));
        } catch (error) {
          reject(error);
        } finally {
          clearInterval(timer);
        }
      });
    });
  }
}
