// `up --follow`: shows the attempts that this `up` starts, and ends as they do.
import { targetsOf } from "../../control/session.ts";
import { UserError } from "../../fleet/errors.ts";
import { enabledRoles } from "../../fleet/gangs.ts";
import type { Ledger } from "../../fleet/ledger.ts";
import { memo } from "../../fleet/memo.ts";
import { isNamed } from "../../fleet/partial.ts";
import { type Role, roleIdOf } from "../../fleet/roles.ts";
import { startedBy } from "../../fleet/started.ts";
import type { StackState } from "../../stack/state.ts";
import type { Round } from "../../watchdog/types.ts";
import { connectTo, type LiveSession } from "../shared/connect.ts";
import { converge } from "../shared/converge.ts";
import { exitCodes, readerGone } from "../shared/options.ts";
import { showReplicas } from "../shared/selection.ts";
import { conclude, finishKeeper, type Standing, showWaiting, standingOf } from "../wait/ending.ts";
import { type Attempt, AttemptLogs, attemptsOn } from "./attempts.ts";

/** A short job may be known to have finished before its host has been dialled. */
const dialMs = 10_000;

export class Follower {
  private readonly began = Date.now();
  private readonly logs = new AttemptLogs();
  private readonly stop = new AbortController();
  private readonly readerGone = readerGone();
  /** Those that have been seen staged, which an earlier `up` may have left unstarted. */
  private readonly staged = new Set<string>();
  private before?: { readonly ledger?: Ledger };
  private early?: Promise<LiveSession | undefined>;
  private readonly remind = showWaiting();

  /** `only` names deployments, or none. */
  constructor(
    private readonly stack: string,
    private readonly only: readonly string[],
    private readonly signal: AbortSignal,
  ) {}

  /** With the state from before each run. A job starts long before Pulumi ends, so the fleet is looked at meanwhile. */
  begin(state: StackState): void {
    this.before ??= state;
    if (state.ledger) this.early ??= this.lookDuringRun(state);
  }

  /** Whatever this cannot show, `toEnd` shows. */
  private async lookDuringRun(state: StackState): Promise<LiveSession | undefined> {
    try {
      const session = await connectTo(this.stack, state);
      const until = (round: Round): boolean => {
        if (session) this.showNew(session, round, this.startedIn(round));
        return false;
      };
      if (session) await converge(session, { until, signal: this.stop.signal, everyMs: 100 });
      return session;
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      return undefined;
    }
  }

  private isOurs({ deployment, launch }: Role): boolean {
    return !launch && isNamed(deployment, this.only);
  }

  private startedIn({ seen: { ledger }, decision }: Round): string[] {
    for (const [replica, { state, gang }] of decision.gangs)
      if (state === "pending" && this.isOurs(gang.role)) this.staged.add(replica);
    const started = memo(ledger, "started", () => startedBy(this.before?.ledger, ledger, this.only));
    return [...new Set([...started, ...[...this.staged].filter((replica) => decision.replicas.has(replica))])];
  }

  /** An `up` that has started nothing still ends as the work does, or a script would take that work for done. */
  private toFollow(round: Round): string[] {
    const started = this.startedIn(round);
    const isUnfinished = (replica: string): boolean =>
      !["finished", "stopped"].includes(round.decision.replicas.get(replica)?.state ?? "finished");
    const unfinished = enabledRoles(round.seen.ledger).flatMap((role) =>
      this.isOurs(role) ? role.replicas.filter(isUnfinished) : [],
    );
    return started.length > 0 ? started : unfinished;
  }

  /** Once the run has ended. `rest` is what `up` has yet to do, and its error is thrown at the end. */
  async toEnd(state: StackState, rest: Promise<void>): Promise<void> {
    let up: "done" | "failed" | undefined;
    const settle = (outcome: typeof up) => (): void => {
      up = outcome;
    };
    rest.then(settle("done"), settle("failed"));
    this.stop.abort();
    const early = await this.early;
    const session = (early?.ledger.id === state.ledger?.id && early) || (await connectTo(this.stack, state));
    if (!session) return rest;
    const dialledAt = Date.now();
    let replicas: string[] | undefined;
    let awaited: string[] = [];
    let falseStarts: Standing["failed"] = [];
    const keepFinishes = finishKeeper(session);
    const until = async (round: Round): Promise<boolean> => {
      replicas ??= this.toFollow(round);
      this.showNew(session, round, replicas);
      if (!up) return false;
      await keepFinishes(round);
      // After a problem, what has not started may never. What runs after a failed edit is the old job.
      const isAwaited = (replica: string): boolean => this.logs.shown.has(replica) && !round.seen.ledger.dropped;
      awaited = up === "done" ? replicas : replicas.filter(isAwaited);
      falseStarts = up === "done" ? falseStartsAmong(this.startedIn(round), round) : [];
      if (falseStarts.length > 0) return true;
      return this.isOver(round, awaited, up === "failed", round.at < dialledAt + dialMs && !hasHeardAll(round));
    };
    const signal = AbortSignal.any([this.signal, this.readerGone]);
    const last = await converge(session, { until, signal, unwatched: "for good" });
    if (!last) {
      process.exitCode = this.signal.aborted ? exitCodes.interrupted : exitCodes.readerGone;
      const roles = [...new Set(replicas?.map(roleIdOf))].join(" ");
      console.error(`The jobs are left running. To follow them again: tpu-fleet logs -f ${roles}`);
    } else if (replicas?.length) {
      await this.logs.drain(session);
      const standing = standingOf(last, awaited);
      const others = standing.failed.filter(({ replica }) => !falseStarts.some((each) => each.replica === replica));
      await conclude({ ...session, ledger: last.seen.ledger }, last, {
        ...standing,
        failed: [...falseStarts, ...others],
      });
      if (standing.left.length > 0)
        console.error(
          "That looks like a mistake in the job, so this command ends here. The jobs are left to the watchdog.",
        );
    } else if (up === "done")
      console.error("This up started no job, and none is unfinished. To run one again, name it and add --rerun.");
    this.logs.hangUp(() => true);
    await rest;
  }

  private isOver(round: Round, awaited: readonly string[], hasFailed: boolean, isDialling: boolean): boolean {
    const standing = standingOf(round, awaited);
    const unshown = standing.finished.filter((replica) => !this.logs.shown.has(replica));
    if (standing.left.length === 0 && !(isDialling && (hasFailed || unshown.length > 0))) {
      if (unshown.length > 0)
        console.error(`For the output of ${showReplicas(round.seen.ledger, unshown)}, see tpu-fleet logs.`);
      return true;
    }
    this.remind(round, standing);
    return false;
  }

  private showNew(session: LiveSession, { seen, decision }: Round, replicas: readonly string[]): void {
    const wanted = new Set(replicas);
    const targets = seen.cloud ? targetsOf(seen.ledger, seen.cloud) : [];
    const isNew = ({ record: { replica, hash, attempt }, ageMs }: Attempt): boolean => {
      const view = decision.gangs.get(replica);
      // One that is held still runs its old job.
      const isCurrent = view && !view.isKept && view.hash === hash && attempt >= view.gang.attempt;
      return wanted.has(replica) && Boolean(view ? isCurrent : ageMs <= Date.now() - this.began);
    };
    this.logs.show({ ...session, ledger: seen.ledger }, attemptsOn(targets, seen.statuses).filter(isNew));
    const nodes = new Set(targets.map(({ node }) => node.id));
    this.logs.hangUp(({ target, record }) => !wanted.has(record.replica) || !nodes.has(target.node.id));
  }
}

/** A typo is shown at once, and not after all the restarts that a watchdog gives it. */
const falseStartsAmong = (replicas: readonly string[], { decision }: Round): Standing["failed"] =>
  replicas.flatMap((replica) => {
    const { falseStart } = decision.history.jobs[replica] ?? {};
    // A replica that this up has only moved may have had one long ago.
    const isNew = falseStart && falseStart.attempt >= (decision.gangs.get(replica)?.gang.attempt ?? 0);
    return isNew ? { replica, why: falseStart.why, exitCode: falseStart.exitCode } : [];
  });

const hasHeardAll = ({ seen: { ledger, cloud, statuses } }: Round): boolean =>
  !cloud || targetsOf(ledger, cloud).every(({ host }) => statuses.has(host));
