// One SSH connection to each host, on which its runner reports.
import { setTimeout as sleep } from "node:timers/promises";
import type { Dialer, Target } from "../cloud/dialer.ts";
import { type Connection, SshError } from "../cloud/ssh.ts";
import { messageOf } from "../fleet/errors.ts";
import { parseReport, report, watch } from "../host/protocol.ts";
import type { Sight } from "./types.ts";

export interface Pace {
  /** Between a host's reports when nothing changes. */
  readonly reportMs: number;
  readonly dialMs: number;
}

function failedSight(node: string, error: unknown, since: number): Sight {
  return { node, kind: error instanceof SshError ? error.fault : "blocked", since, message: messageOf(error) };
}

function sightOf(node: string, line: string): Sight | undefined {
  const said = parseReport(line);
  return said && (said === "bare" ? { node, kind: "bare" } : { node, kind: "report", report: said });
}

/** One look at a host, for commands that do not stay. */
export async function glance(dialer: Pick<Dialer, "visit">, target: Target, timeoutMs: number): Promise<Sight> {
  const began = Date.now();
  try {
    const stdout = await dialer.visit(target, (connection) => connection.check(report(), timeoutMs), timeoutMs);
    const sight = stdout.split("\n").flatMap((line) => sightOf(target.node.id, line) ?? []);
    return sight[0] ?? failedSight(target.node.id, "its runner gave no report", began);
  } catch (error) {
    return failedSight(target.node.id, error, began);
  }
}

/** All that `decide` would act on, leaving out the clock and the heartbeat. */
function gist(sight: Sight | undefined): string {
  return sight?.kind === "report"
    ? JSON.stringify(sight.report.jobs.map((job) => ({ ...job, heartbeatAt: 0 })))
    : `${sight?.kind}`;
}

class Link {
  sight?: Sight;
  connection?: Connection;
  private readonly stopped = new AbortController();

  constructor(
    readonly target: Target,
    private readonly monitor: Monitor,
  ) {
    void this.keepUp();
  }

  close(): void {
    this.stopped.abort();
    this.connection?.close();
  }

  private async keepUp(): Promise<void> {
    const { signal } = this.stopped;
    for (let failures = 0; !signal.aborted; ) {
      const dialledAt = Date.now();
      try {
        this.connection = await this.monitor.dialer.connect(this.target, this.monitor.pace.dialMs);
        if (!signal.aborted) await this.listen(this.connection);
        failures = 0;
      } catch (error) {
        failures = Date.now() - dialledAt > 60_000 ? 1 : failures + 1;
        const failed = failedSight(this.target.node.id, error, Date.now());
        if (failed.kind !== this.sight?.kind) this.see(failed);
      }
      this.connection?.close();
      this.connection = undefined;
      const pauseMs = Math.min(this.monitor.pace.reportMs, failures === 0 ? 5000 : 250 * 2 ** Math.min(failures, 4));
      await sleep(pauseMs, undefined, { signal }).catch(() => {});
    }
  }

  /** Returns if the host has no runner. Throws when it stops reporting. */
  private async listen(connection: Connection): Promise<void> {
    const { reportMs, dialMs } = this.monitor.pace;
    const overdue = setTimeout(() => connection.close(), reportMs + dialMs);
    let partial = "";
    const onStdout = (chunk: Buffer): void => {
      const lines = (partial + chunk).split("\n");
      partial = lines.pop()?.slice(-(2 ** 16)) ?? "";
      for (const sight of lines.flatMap((line) => sightOf(this.target.node.id, line) ?? [])) {
        overdue.refresh();
        this.see(sight);
      }
    };
    const { stderr } = await connection.run(watch(reportMs / 1000), { onStdout }).finally(() => clearTimeout(overdue));
    if (this.sight?.kind !== "bare") throw new Error(`its runner stopped reporting. ${stderr.trim().slice(-200)}`);
  }

  private see(sight: Sight): void {
    if (this.stopped.signal.aborted) return;
    const changed = gist(sight) !== gist(this.sight);
    this.sight = sight;
    if (changed) this.monitor.onChange(sight);
  }
}

export class Monitor {
  private readonly links = new Map<string, Link>();

  constructor(
    public dialer: Dialer,
    public pace: Pace,
    readonly onChange: (sight: Sight) => void,
  ) {}

  /** Keeps a link to exactly these hosts. */
  follow(targets: readonly Target[]): void {
    const wanted = new Map(targets.map((target) => [target.host, target]));
    const addressOf = (target: Target): string => `${target.node.id} ${this.dialer.login(target).host}`;
    this.drop(({ target }) => {
      const now = wanted.get(target.host);
      return !now || addressOf(now) !== addressOf(target);
    });
    for (const target of targets) if (!this.links.has(target.host)) this.links.set(target.host, new Link(target, this));
  }

  /** After a Pulumi run, what a host without a runner last said is no longer news. They are dialled afresh. */
  forgetBare(): void {
    this.drop(({ sight }) => sight?.kind === "bare");
  }

  sights(): Map<string, Sight> {
    return new Map([...this.links].flatMap(([host, { sight }]) => (sight ? [[host, sight]] : [])));
  }

  silent(): Target[] {
    return [...this.links.values()].flatMap(({ target, sight }) => (sight?.kind === "silent" ? target : []));
  }

  /** Over the standing connection if there is one, which saves a handshake on every restart. */
  use<T>(target: Target, work: (connection: Connection) => Promise<T>): Promise<T> {
    const link = this.links.get(target.host);
    const standing = link?.target.node.id === target.node.id && link.sight?.kind === "report" && link.connection;
    return standing ? work(standing) : this.dialer.visit(target, work);
  }

  close(): void {
    this.drop(() => true);
  }

  private drop(test: (link: Link) => boolean): void {
    for (const [host, link] of this.links) {
      if (!test(link)) continue;
      link.close();
      this.links.delete(host);
    }
  }
}
