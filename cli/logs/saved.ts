// What is kept of logs whose hosts may be gone: the logs that were sent home, and the evidence of failures.

import { text } from "node:stream/consumers";
import type { ResultPart } from "../../cloud/storage/results.ts";
import type { Evidence } from "../../control/journal.ts";
import { groupBy } from "../../fleet/collections.ts";
import { namePoints, type Points, pointsIn, showText } from "../../fleet/points.ts";
import type { SavedLog } from "../../fleet/results.ts";
import { savedLogs } from "../../fleet/results.ts";
import { roleIdOf } from "../../fleet/roles.ts";
import { secretsOf } from "../../fleet/secrets.ts";
import { span } from "../../fleet/text.ts";
import type { LiveSession } from "../shared/connect.ts";
import { safeLines } from "../shared/lines.ts";
import type { Selection } from "../shared/selection.ts";
import type { Reader } from "./read.ts";

/** A long run on spot TPUs has been on hundreds of machines. More than the default tail shows them all. */
const usualLines = 20;
const recentMachines = 3;
const mostBytes = 64 * 2 ** 20;

export type Log = SavedLog<ResultPart>;

export class Saved {
  private constructor(
    private readonly session: LiveSession,
    readonly logs: readonly Log[],
    readonly evidence: readonly Evidence[],
  ) {}

  /** Those of the selected replicas, and all that were on a host which was named for itself. */
  static async of(
    session: LiveSession,
    { replicas, wholeHosts }: Pick<Selection, "replicas" | "wholeHosts">,
  ): Promise<Saved> {
    const { store, slices, journal } = session;
    const roles = new Set(replicas.map(roleIdOf));
    const prefix = wholeHosts.size > 0 || roles.size !== 1 ? "" : `${[...roles][0]}/`;
    const { listResults } = await import("../../cloud/storage/results.ts");
    const [parts, evidence] = await Promise.all([
      listResults({ store, google: slices.google }, "logs", prefix),
      journal.listEvidence(),
    ]);
    const named = new Set(replicas);
    const isWanted = ({ host, replica }: Pick<Log, "host" | "replica">): boolean =>
      wholeHosts.has(host) || named.has(replica);
    const isLatest = ({ host, replica, run }: Log): boolean => {
      const latest = session.ledger.runs[replica]?.at(-1);
      return wholeHosts.has(host) || !latest || (run ? run === latest.id : latest.serial === 0);
    };
    return new Saved(session, savedLogs(parts).filter(isWanted).filter(isLatest), evidence.filter(isWanted));
  }

  /** Oldest first, but for those that `isLive` says are read from their host. Returns the hosts that had any. */
  showLogs(lines: number, isLive: (log: Log) => boolean, reader: Reader): Promise<Set<string>> {
    const others = this.logs.filter((log) => !isLive(log));
    const { desired } = this.session.ledger;
    return showSavedLogs(others, lines, { secrets: secretsOf(desired), points: pointsIn(desired) }, reader);
  }

  /** The latest for each host and replica that `isWanted`. Returns the hosts that had any. */
  async showEvidence(isWanted: (evidence: Evidence) => boolean, reader: Reader): Promise<Set<string>> {
    const { store, ledger } = this.session;
    const latest = new Map(this.evidence.filter(isWanted).map((each) => [`${each.host} ${each.replica}`, each]));
    for (const { at, host, replica, name } of latest.values()) {
      const heading = `--- saved ${span(Date.now() - at)} ago for ${showText(replica, ledger.desired)}: `;
      await reader.onLines(host, safeLines(heading + ((await store.get(name))?.text ?? ""), secretsOf(ledger.desired)));
    }
    return new Set([...latest.values()].map(({ host }) => host));
  }
}

/** Oldest first. Returns the hosts that had any. */
export async function showSavedLogs(
  logs: readonly Log[],
  lines: number,
  { secrets, points }: { readonly secrets: readonly string[]; readonly points: Points },
  reader: Reader,
): Promise<Set<string>> {
  const shown = new Set<string>();
  for (const [replica, all] of groupBy(lines > 0 ? logs : [], (log) => log.replica)) {
    const nodes = [...new Set(all.map(({ node }) => node))].slice(lines > usualLines ? 0 : -recentMachines);
    for (const log of all.filter(({ node }) => nodes.includes(node))) {
      const heading = `--- saved for ${namePoints(replica, points)}${log.process > 0 ? ` #${log.process}` : ""}`;
      await reader.onLines(log.host, [heading, ...safeLines(await endOf(log, lines), secrets).slice(-lines)]);
      shown.add(log.host);
    }
  }
  return shown;
}

async function endOf({ pieces }: Log, lines: number): Promise<string> {
  let end = "";
  for (const piece of pieces.toReversed()) {
    end = (await text(await piece.open())) + end;
    if (end.length > mostBytes || end.split("\n", lines + 2).length > lines + 1) break;
  }
  return end;
}
