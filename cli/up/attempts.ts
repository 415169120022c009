// Shows the output of attempts, each once and from its first line.
import { within } from "../../control/retry.ts";
import { reportOf, type Statuses, type Target } from "../../fleet/host-status.ts";
import type { JobRecord } from "../../fleet/job.ts";
import { follow } from "../logs/follow.ts";
import type { Reader } from "../logs/read.ts";
import type { LiveSession } from "../shared/connect.ts";
import { resultStream } from "../shared/output.ts";
import { labeller, paint } from "../shared/terminal.ts";

export interface Attempt {
  readonly target: Target;
  readonly record: Omit<JobRecord, "heartbeatAt">;
  readonly startedAt: number;
  /** On the host's own clock, which may differ from ours. */
  readonly ageMs: number;
}

interface Stream {
  readonly attempt: Attempt;
  readonly stop: AbortController;
  readonly ended: Promise<void>;
  isOver: boolean;
}

/** For the rest of an ended attempt's log to arrive, and for the latest lines of one that runs on. */
const drainMs = 60_000;
const lastLinesMs = 1000;

/** Those that these hosts have a record of. */
export function attemptsOn(targets: readonly Target[], statuses: Statuses): Attempt[] {
  return targets.flatMap((target) => {
    const report = reportOf(target, statuses);
    if (typeof report !== "object") return [];
    return [...(report.retired ?? []), ...report.jobs].flatMap((record) => {
      const { startedAt } = record;
      return startedAt ? { target, record, startedAt, ageMs: report.now - startedAt } : [];
    });
  });
}

export class AttemptLogs {
  /** The replicas of which any attempt has been shown. */
  readonly shown = new Set<string>();
  private readonly streams = new Map<string, Stream>();
  private readonly hosts = new Set<string>();
  private print = labeller([]);
  private readonly reader: Reader = {
    onLines: (host, lines) => this.print(resultStream(), host, lines),
    onNote: (host, note) => console.error(paint("yellow", `${host}: ${note}`, process.stderr)),
  };

  show(session: LiveSession, attempts: readonly Attempt[]): void {
    for (const { target } of attempts) this.hosts.add(target.host);
    this.print = labeller([...this.hosts]);
    for (const attempt of attempts) {
      const { target, record, startedAt } = attempt;
      const key = [target.host, record.replica, startedAt].join(" ");
      const stream = this.streams.get(key) ?? this.open(session, attempt);
      stream.isOver = record.state !== "running";
      this.streams.set(key, stream);
      this.shown.add(record.replica);
    }
  }

  private open(session: LiveSession, attempt: Attempt): Stream {
    const { target, record, startedAt } = attempt;
    const stop = new AbortController();
    const source = {
      host: target.host,
      replica: record.replica,
      lines: 1,
      only: { attempt: record.attempt, startedAt },
    };
    return { attempt, stop, ended: follow(session, target, source, this.reader, stop.signal), isOver: false };
  }

  hangUp(isUnwanted: (attempt: Attempt) => boolean): void {
    for (const { attempt, stop } of this.streams.values()) if (isUnwanted(attempt)) stop.abort();
  }

  async drain({ clock }: LiveSession): Promise<void> {
    const streams = [...this.streams.values()];
    await Promise.all(streams.map(({ ended, isOver }) => within(clock, isOver ? drainMs : lastLinesMs, ended)));
  }
}
