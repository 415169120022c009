// One SSH connection to each host, on which its runner reports.

import { systemClock } from "../../control/clock.ts";
import { doubledMs } from "../../fleet/backoff.ts";
import { messageOf, SshError } from "../../fleet/errors.ts";
import type { HostStatus, Target } from "../../fleet/host-status.ts";
import { parseReport, report, watch } from "../../host/protocol.ts";
import type { Connection, RunResult } from "./connection.ts";
import type { Dialer } from "./dialer.ts";
import type { Reach } from "./reach.ts";

export interface Pace {
  /** Between a host's reports when nothing changes. */
  readonly reportMs: number;
  readonly dialMs: number;
}

function failedStatus(node: string, error: unknown, since: number): HostStatus {
  return { node, kind: error instanceof SshError ? error.fault : "blocked", since, message: messageOf(error) };
}

function statusIn(node: string, line: string): HostStatus | undefined {
  const said = parseReport(line);
  return said && (said === "bare" ? { node, kind: "bare" } : { node, kind: "report", report: said });
}

/** One report, for those who do not stay. */
export async function askHost(reach: Reach, target: Target, standing?: Connection): Promise<HostStatus> {
  const began = Date.now();
  const ask = (connection: Connection): Promise<string> => connection.check(report(), 10_000);
  try {
    const stdout = await (standing ? ask(standing) : reach.visit(target, ask));
    const status = stdout.split("\n").flatMap((line) => statusIn(target.node.id, line) ?? []);
    return status[0] ?? failedStatus(target.node.id, "its runner gave no report", began);
  } catch (error) {
    return failedStatus(target.node.id, error, began);
  }
}

/** All that `decide` would act on, leaving out the clock and the heartbeat. */
function essenceOf(status: HostStatus | undefined): string {
  return status?.kind === "report"
    ? JSON.stringify([
        [status.report.node, status.report.generation, status.report.prepared, status.report.failure?.count],
        status.report.jobs.map((job) => ({ ...job, heartbeatAt: 0 })),
        status.report.tasks?.map(({ step }) => step),
        status.report.unsaved?.map(({ replica }) => replica),
        status.report.unsynced?.length,
      ])
    : `${status?.kind}`;
}

/** The host has no runner, or one from before generations. */
export const isOutdated = (status: HostStatus | undefined): boolean =>
  status?.kind === "bare" || (status?.kind === "report" && status.report.generation === undefined);

class Link {
  status?: HostStatus;
  connection?: Connection;
  /** Gives up the current watch for a new one on the same connection. */
  watchAfresh = (): void => {};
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
        while (!signal.aborted) await this.listen(this.connection);
      } catch (error) {
        failures = Date.now() - dialledAt > 60_000 ? 1 : failures + 1;
        const failed = failedStatus(this.target.node.id, error, Date.now());
        if (failed.kind !== this.status?.kind) this.see(failed);
      }
      this.connection?.close();
      this.connection = undefined;
      await systemClock.sleep(Math.min(this.monitor.pace.reportMs, doubledMs(500, failures, 4000)), signal);
    }
  }

  /** Returns when the host's runner has been deleted or replaced. Throws when it stops reporting. */
  private async listen(connection: Connection): Promise<void> {
    const { reportMs, dialMs } = this.monitor.pace;
    const overdue = setTimeout(() => connection.close(), reportMs + dialMs);
    const replaced = new AbortController();
    let partial = "";
    const onStdout = (chunk: Buffer): void => {
      if (replaced.signal.aborted) return;
      const lines = (partial + chunk).split("\n");
      partial = lines.pop()?.slice(-(2 ** 20)) ?? "";
      for (const status of lines.flatMap((line) => statusIn(this.target.node.id, line) ?? [])) {
        overdue.refresh();
        this.see(status);
      }
    };
    const result = await new Promise<RunResult | undefined>((resolve, reject) => {
      this.watchAfresh = () => resolve(undefined);
      connection.run(watch(reportMs / 1000), { onStdout, signal: replaced.signal }).then(resolve, reject);
    }).finally(() => clearTimeout(overdue));
    if (!result) replaced.abort();
    else if (result.code !== 0 || this.status?.kind !== "bare")
      throw new Error(`its runner stopped reporting. ${result.stderr.trim().slice(-200)}`);
  }

  private see(status: HostStatus): void {
    if (this.stopped.signal.aborted) return;
    const changed = essenceOf(status) !== essenceOf(this.status);
    this.status = status;
    if (changed) this.monitor.onNews(status);
  }
}

export class Monitor {
  private readonly links = new Map<string, Link>();

  onNews: (status: HostStatus) => void = () => {};

  constructor(
    public dialer: Dialer,
    public pace: Pace,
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

  statuses(): Map<string, HostStatus> {
    return new Map([...this.links].flatMap(([host, { status }]) => (status ? [[host, status]] : [])));
  }

  /** The link to that host, if the host is answering on it. */
  standing({ host, node }: Target): Link | undefined {
    const link = this.links.get(host);
    const isAnswering = link?.status?.kind === "report" || link?.status?.kind === "bare";
    return isAnswering && link.target.node.id === node.id ? link : undefined;
  }

  /** Over the standing connection if there is one, which saves a handshake on every restart. */
  use<T>(target: Target, work: (connection: Connection) => Promise<T>): Promise<T> {
    const connection = this.standing(target)?.connection;
    return connection ? work(connection) : this.dialer.visit(target, work);
  }

  /** A watch goes on with the runner that it began with, even a watch that has not reported yet. */
  noteInstalled({ host }: Target): void {
    const link = this.links.get(host);
    if (link && (link.status?.kind !== "report" || isOutdated(link.status))) link.watchAfresh();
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
