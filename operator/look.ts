// The fleet as the watchdog would judge it now. Nothing that it decides is done, and nothing is saved.
import { recentRefusals, survey } from "../cloud/survey.ts";
import type { Cloud } from "../fleet/cloud.ts";
import { UserError } from "../fleet/errors.ts";
import { locate } from "../fleet/layout.ts";
import type { Refusal } from "../fleet/shortage.ts";
import { Backend } from "../stack/backend.ts";
import { selectedStack } from "../stack/pulumi.ts";
import { watcherOf } from "../watchdog/claim.ts";
import { decide } from "../watchdog/decide.ts";
import type { History } from "../watchdog/history.ts";
import { glance } from "../watchdog/monitor.ts";
import { Observer } from "../watchdog/observer.ts";
import { Session } from "../watchdog/session.ts";
import type { Decision, Observation, Outcome, Sight } from "../watchdog/types.ts";
import { Reach } from "./reach.ts";

type Seen = Omit<Observation, "awakeSince" | "running" | "outcomes">;

export interface Look {
  readonly at: number;
  readonly seen: Seen;
  readonly decision: Decision;
  /** The process id of a watchdog on this machine. */
  readonly watcher?: number;
}

const reportMs = 10_000;

export function judge(seen: Seen, history: History, at: number, outcomes: readonly Outcome[] = []): Look {
  // We have only just met a failure that the watchdog may have known of for long.
  const backdated = (host: string, sight: Sight): Sight => {
    if (!("since" in sight)) return sight;
    const incident = history.incidents[`${sight.kind === "silent" ? "slice" : "access"}/${locate(host).slice}`];
    return incident?.kind === sight.kind ? { ...sight, since: Math.min(sight.since, incident.since) } : sight;
  };
  const sights = new Map([...seen.sights].map(([host, sight]) => [host, backdated(host, sight)]));
  const decision = decide({ ...seen, sights, awakeSince: at, running: [], outcomes }, history, at);
  return { at, seen: { ...seen, sights }, decision };
}

export function surveyOf({ api, ledger }: Session): Promise<Cloud> {
  return survey(api, ledger.order.config, ledger);
}

function backendOf({ state, ledger, api }: Session): Promise<Backend> {
  return Backend.open(state.pulumiProject ?? "", ledger.stack, api.google);
}

/** One look at these hosts. Any other counts as not yet dialled. */
export async function lookOnce(
  session: Session,
  hosts: readonly string[],
  reach = new Reach(session.dialer),
): Promise<Look> {
  const { api, ledger, state, journal } = session;
  const wanted = new Set(hosts);
  const lookAtHosts = async (): Promise<Pick<Seen, "cloud" | "sights" | "refusals">> => {
    const cloud = await surveyOf(session);
    const targets = session.targets(cloud).filter(({ host }) => wanted.has(host));
    const [refusals, sights] = await Promise.all([
      recentRefusals(api, ledger.order.config, ledger, cloud),
      Promise.all(targets.map(async (target) => [target.host, await glance(reach, target, reportMs)] as const)),
    ]);
    return { cloud, refusals, sights: new Map(sights) };
  };
  const [found, lockHolder] = await Promise.all([lookAtHosts(), backendOf(session).then((b) => b.lockHolder())]);
  const look = judge({ ...found, ledger, applied: state, lockHolder }, journal.loadHistory(), Date.now());
  return { ...look, watcher: watcherOf(journal) };
}

interface LookOptions {
  readonly fresh?: boolean;
  /** In place of the saved one. */
  readonly history?: History;
  /** Of what was done about the last look. */
  readonly outcomes?: readonly Outcome[];
  /** Stands in for hosts that are still being dialled. */
  readonly known?: ReadonlyMap<string, Sight>;
}

/** For a command that stays: it follows the state, the cloud and the hosts as cheaply as the watchdog does. */
export class Lookout {
  private readonly observer: Observer;
  private refusals: readonly Refusal[] = [];

  private polledAt = 0;

  private constructor(
    readonly stack: string,
    readonly backend: Backend,
    session: Session,
    hosts: boolean,
  ) {
    this.observer = new Observer(session, stack, backend, () => {}, hosts);
  }

  /** Without `hosts`, it dials none. */
  static async open(given: string | undefined, { hosts = true } = {}): Promise<Lookout> {
    const stack = given ?? (await selectedStack());
    const session = await Session.open(stack);
    return new Lookout(stack, await backendOf(session), session, hosts);
  }

  get session(): Session {
    return this.observer.session;
  }

  /** Hosts report by themselves. The cloud is asked at the watchdog's pace, unless `fresh`. */
  async look({ fresh, history, outcomes = [], known = new Map() }: LookOptions = {}): Promise<Look> {
    if (fresh || Date.now() - this.polledAt >= this.session.ledger.order.config.watchdog.poll) {
      await this.observer.poll({ ownRun: false, stale: outcomes.length > 0 });
      this.polledAt = Date.now();
    }
    if (this.observer.destroyed) throw new UserError("The fleet has been destroyed.");
    const seen = this.observer.take();
    if (!seen.cloud) throw new UserError(seen.blind?.message);
    // The observer hands them over once, and a history that is loaded afresh may not have them.
    this.refusals = [...this.refusals, ...seen.refusals].slice(-100);
    const { journal } = this.session;
    const all = { ...seen, sights: new Map([...known, ...seen.sights]), refusals: this.refusals };
    const look = judge(all, history ?? journal.loadHistory(), Date.now(), outcomes);
    return { ...look, watcher: watcherOf(journal) };
  }
}
