// `up --follow`: shows the attempts that this `up` starts, and ends as they do.
import { targetsOf } from "../../control/session.ts";
import { surveyOf } from "../../control/survey.ts";
import { UserError } from "../../fleet/errors.ts";
import { reportOf } from "../../fleet/host-status.ts";
import { isNamed } from "../../fleet/partial.ts";
import { startedBy } from "../../fleet/started.ts";
import { foldNames } from "../../fleet/text.ts";
import type { StackState } from "../../stack/state.ts";
import { keepLooking } from "../../watchdog/onlooker.ts";
import type { Round } from "../../watchdog/types.ts";
import { connectTo, type LiveSession } from "../shared/connect.ts";
import { exitCodes, readerGone } from "../shared/options.ts";
import { trackWatcher } from "../shared/watcher.ts";
import { conclude, keepFinishes, progressLine } from "../wait/ending.ts";
import { type Standing, standingOf } from "../wait/standing.ts";
import { type Attempt, AttemptLogs, attemptsOn } from "./attempts.ts";

const lookEveryMs = 250;
const remindEveryMs = 10_000;
/** A short job may be known to have finished before its host has been dialled. */
const dialMs = 10_000;

export class Follower {
  private readonly began = Date.now();
  private readonly logs = new AttemptLogs();
  private readonly readerGone = readerGone();
  private before?: StackState;
  private early?: Promise<LiveSession | undefined>;

  /** `only` names deployments, or none. */
  constructor(
    private readonly stack: string,
    private readonly only: readonly string[],
    private readonly signal: AbortSignal,
  ) {}

  /** With the state from before the first run. Whatever this cannot show early, `toEnd` shows. */
  begin(state: StackState): void {
    this.before = state;
    this.early = this.listen(state).catch((error: unknown) => {
      if (!(error instanceof UserError)) throw error;
      return undefined;
    });
  }

  /** A job starts some seconds before Pulumi has ended and the new ledger can be read, so its host is heard meanwhile. */
  private async listen(state: StackState): Promise<LiveSession | undefined> {
    const session = await connectTo(this.stack, state);
    if (!session) return undefined;
    const isOurs = (replica: string): boolean => isNamed(replica.split("/")[0] ?? "", this.only);
    const seats = new Set(
      Object.entries(session.ledger.placements).flatMap(([replica, { hosts }]) => (isOurs(replica) ? [] : hosts)),
    );
    const targets = targetsOf(session.ledger, await surveyOf(session)).filter(({ host }) => !seats.has(host));
    // A watchdog may restart the old job meanwhile.
    const oldHashes = new Map<string, string[]>();
    session.hosts.follow(targets, () => {
      const statuses = session.hosts.statuses();
      for (const target of targets) {
        const report = !oldHashes.has(target.host) && reportOf(target, statuses);
        if (report) oldHashes.set(target.host, report === "bare" ? [] : report.jobs.map(({ hash }) => hash));
      }
      const isNew = (attempt: Attempt): boolean => {
        const { replica, hash } = attempt.record;
        return isOurs(replica) && this.isSinceUp(attempt) && !oldHashes.get(attempt.target.host)?.includes(hash);
      };
      this.logs.show(session, attemptsOn(targets, statuses).filter(isNew));
    });
    return session;
  }

  private isSinceUp({ ageMs }: Attempt): boolean {
    return ageMs <= Date.now() - this.began;
  }

  /** Once the edit is in the ledger. `rest` is what `up` has yet to do, and its error is thrown at the end. */
  async toEnd(state: StackState, rest: Promise<void>): Promise<void> {
    let up: { hasFailed: boolean } | undefined;
    const settle = (hasFailed: boolean) => (): void => {
      up = { hasFailed };
    };
    rest.then(settle(false), settle(true));
    const [fresh, early] = await Promise.all([connectTo(this.stack, state), this.early]);
    if (!fresh) return rest;
    const before = this.before?.ledger && { ledger: this.before.ledger, applied: this.before };
    const replicas = startedBy(before, fresh.ledger, this.only);
    if (replicas.length === 0) {
      await rest;
      return console.error("This up started no job, so there is none to follow. See tpu-fleet logs -f, or restart.");
    }
    const isSameFleet = early?.ledger.id === fresh.ledger.id;
    const session = { ...fresh, hosts: isSameFleet ? early.hosts : fresh.hosts };
    const standing = await this.watch(session, replicas, () => up);
    if (standing) {
      await this.logs.drain(session);
      await conclude(session, standing);
    } else {
      process.exitCode = this.signal.aborted ? exitCodes.interrupted : exitCodes.readerGone;
      const roles = [...new Set(replicas.map((replica) => replica.replace(/\/[^/]*$/, "")))].join(" ");
      console.error(`The jobs are left running. To follow them again: tpu-fleet logs -f ${roles}`);
    }
    this.logs.hangUp(() => true);
    await rest;
  }

  /** Undefined if it is cut short. */
  private async watch(
    session: LiveSession,
    replicas: readonly string[],
    upSoFar: () => { hasFailed: boolean } | undefined,
  ): Promise<Standing | undefined> {
    const signal = AbortSignal.any([this.signal, this.readerGone]);
    const watcher = trackWatcher(session.store);
    const [wanted, dialledAt] = [new Set(replicas), Date.now()];
    let standing: Standing | undefined;
    let said = { line: "", at: dialledAt };
    for await (const round of keepLooking(session, { everyMs: lookEveryMs, signal })) {
      this.showNew(session, round, wanted);
      const up = upSoFar();
      if (!up) continue;
      const isWatched = Boolean(await watcher());
      if (!isWatched) await keepFinishes(session, round);
      // After a problem, what has not started may never.
      const awaited = replicas.filter((replica) => !up.hasFailed || this.logs.shown.has(replica));
      standing = standingOf(round, awaited, isWatched, standing);
      const last = isWatched ? standing : withCrashesFinal(standing, round);
      const unshown = last.finished.filter((replica) => !this.logs.shown.has(replica));
      const isDialling = (up.hasFailed || unshown.length > 0) && !hasHeardAll(round) && round.at < dialledAt + dialMs;
      if (last.left.length === 0 && !isDialling) {
        if (unshown.length > 0) console.error(`For the output of ${foldNames(unshown)}, see tpu-fleet logs.`);
        return last;
      }
      const idle = last.left.filter(({ state }) => state !== "running");
      const line = idle.length > 0 ? progressLine({ ...last, left: idle }, isWatched) : "";
      if (line === said.line) said = { line, at: round.at };
      else if (round.at > said.at + remindEveryMs) {
        if (line) console.error(line);
        said = { line, at: round.at };
      }
    }
    return undefined;
  }

  private showNew(session: LiveSession, { seen, decision }: Round, wanted: ReadonlySet<string>): void {
    const targets = seen.cloud ? targetsOf(seen.ledger, seen.cloud) : [];
    const isNew = (attempt: Attempt): boolean => {
      const { replica, hash, attempt: number } = attempt.record;
      const view = decision.gangs.get(replica);
      return (
        wanted.has(replica) && (view ? view.hash === hash && number >= view.gang.attempt : this.isSinceUp(attempt))
      );
    };
    this.logs.show({ ...session, ledger: seen.ledger }, attemptsOn(targets, seen.statuses).filter(isNew));
    const nodes = new Set(targets.map(({ node }) => node.id));
    this.logs.hangUp(({ target, record }) => !wanted.has(record.replica) || !nodes.has(target.node.id));
  }
}

const hasHeardAll = ({ seen: { ledger, cloud, statuses } }: Round): boolean =>
  !cloud || targetsOf(ledger, cloud).every(({ host }) => statuses.has(host));

/** `wait` gives a watchdog time to turn up. Whoever is trying an edit wants its result now. */
function withCrashesFinal(standing: Standing, { decision }: Round): Standing {
  const down = standing.left.filter(({ state }) => state === "crashed" || state === "hung");
  const failed = down.map(({ replica }) => {
    const { why = "it failed", exitCode, state } = decision.gangs.get(replica) ?? {};
    return {
      replica,
      why: `${why}, and no watchdog runs to restart it`,
      exitCode: (state === "crashed" && exitCode) || 1,
    };
  });
  return {
    ...standing,
    failed: [...standing.failed, ...failed],
    left: standing.left.filter((each) => !down.includes(each)),
  };
}
