// Where a selection's logs are, and reading them from there.
import { Reach } from "../../cloud/ssh/reach.ts";
import type { Evidence } from "../../control/journal.ts";
import { surveyOf } from "../../control/survey.ts";
import { groupBy } from "../../fleet/collections.ts";
import { UserError } from "../../fleet/errors.ts";
import type { Target } from "../../fleet/host-status.ts";
import type { Ledger } from "../../fleet/ledger.ts";
import { pointsIn, valuesLabel } from "../../fleet/points.ts";
import { logs } from "../../host/protocol.ts";
import type { LiveSession } from "../shared/connect.ts";
import { FanOut, locateHosts } from "../shared/fan-out.ts";
import { withoutGreeting } from "../shared/greeting.ts";
import { Lines } from "../shared/lines.ts";
import { replicasByHost, type Selection } from "../shared/selection.ts";
import type { Log } from "./saved.ts";
import { Saved } from "./saved.ts";

/** One replica's logs on a host, or without a replica, all that the host has. */
export interface Source {
  readonly host: string;
  readonly replica?: string;
}

export interface Reader {
  /** A promise holds the host back. `values` are those of a sweep's point. */
  readonly onLines: (host: string, lines: string[], values?: string) => unknown;
  readonly onNote: (host: string, note: string) => void;
}

const readMs = 10 * 60_000;
const mostHeldLines = 200;

export const valuesOfSource = ({ desired }: Ledger, source: Source | undefined): string =>
  valuesLabel(source?.replica ?? "", pointsIn(desired));

export function sourcesOf(ledger: Ledger, { hosts, wholeHosts, replicas }: Selection): Source[] {
  const placed = replicasByHost(ledger, replicas);
  return hosts.flatMap((host): Source[] =>
    wholeHosts.has(host) ? [{ host }] : (placed.get(host) ?? []).map((replica) => ({ host, replica })),
  );
}

/** Shows what was saved of all that cannot be read from `targets`. Returns the hosts that had any. */
export async function showSaved(
  session: LiveSession,
  selection: Selection,
  targets: readonly Target[],
  lines: number,
  reader: Reader,
): Promise<Set<string>> {
  const saved = await Saved.of(session, selection);
  const nodes = new Map(targets.map(({ host, node }) => [host, node.id]));
  const isPlacedOn = (host: string, replica: string): boolean =>
    nodes.has(host) && Boolean(session.ledger.placements[replica]?.hosts.includes(host));
  // A host that has no job shows the logs of those that it had.
  const isIdle = (host: string): boolean =>
    selection.wholeHosts.has(host) && !selection.replicas.some((replica) => isPlacedOn(host, replica));
  const isLive = ({ host, node, replica }: Log): boolean =>
    nodes.get(host) === node && (isPlacedOn(host, replica) || isIdle(host));
  const shown = await saved.showLogs(lines, isLive, reader);
  // Release 0.1.0 kept nothing else of a host that is gone.
  const logged = new Set(saved.logs.map(({ host, replica }) => `${host} ${replica}`));
  const standsIn = ({ host, replica }: Evidence): boolean =>
    lines > 0 && !isPlacedOn(host, replica) && !logged.has(`${host} ${replica}`);
  return new Set([...shown, ...(await saved.showEvidence(standsIn, reader))]);
}

/** Of the latest failure, or the end of a finished replica's log. It needs neither the TPU API nor any host. */
export async function showEvidence(session: LiveSession, selection: Selection, reader: Reader): Promise<void> {
  const [saved, { jobs }] = await Promise.all([Saved.of(session, selection), session.journal.loadHistory()]);
  const isFinished = (replica: string): boolean =>
    replica in session.ledger.finished || Boolean(jobs[replica]?.finished);
  const last = new Map(
    saved.logs.filter(({ replica }) => isFinished(replica)).map(({ replica, node }) => [replica, node]),
  );
  await saved.showEvidence(({ replica }) => !last.has(replica), reader);
  await saved.showLogs(mostHeldLines, ({ replica, node }) => last.get(replica) !== node, reader);
}

/** What was saved stands in for a host that is gone. One that should answer and does not is a failure even so. */
export async function showLogs(
  session: LiveSession,
  selection: Selection,
  lines: number,
  reader: Reader,
): Promise<void> {
  const sources = groupBy(sourcesOf(session.ledger, selection), ({ host }) => host);
  const located = locateHosts(session.ledger, await surveyOf(session), [...sources.keys()]);
  const saved = await showSaved(session, selection, located.targets, lines, reader);
  const fanOut = new FanOut(session.ledger, located);
  const reach = new Reach(session.hosts.dialer);
  const valuesOn = (host: string): string => valuesOfSource(session.ledger, sources.get(host)?.[0]);
  // Short endings are held back, to be shown in fleet order.
  const held = new Map(lines <= mostHeldLines ? located.hosts.map((host) => [host, [] as string[]]) : []);
  const failures = await fanOut.each(32, async (target) => {
    for (const source of sources.get(target.host) ?? []) {
      const request = { replica: source.replica, lines, follow: false };
      const pass = (some: string[]): unknown =>
        held.get(source.host)?.push(...some) ?? reader.onLines(source.host, some, valuesOn(source.host));
      await readLog(session.ledger, reach, target, request, pass);
    }
  });
  for (const [host, all] of held) if (all.length > 0) await reader.onLines(host, all, valuesOn(host));
  const excused = located.down.filter(({ host }) => saved.has(host));
  for (const { host, why } of excused) reader.onNote(host, `${why}, so that is what was saved`);
  const silent = located.targets.filter(({ host }) => failures.some((failure) => failure.host === host));
  if (silent.length > 0) {
    const isSilent = ({ host, node }: Log): boolean => silent.some((at) => at.host === host && at.node.id === node);
    await (await Saved.of(session, selection)).showLogs(lines, (log) => !isSilent(log), reader);
  }
  fanOut.conclude(
    "The log could not be read",
    failures.filter(({ host }) => !excused.some((each) => each.host === host)),
  );
}

export async function readLog(
  ledger: Ledger,
  reach: Reach,
  target: Target,
  request: Parameters<typeof logs>[0],
  onLines: (lines: string[]) => unknown,
): Promise<void> {
  const lines = new Lines(ledger.desired, onLines);
  const { call, onStdout } = withoutGreeting(logs(request), lines.push);
  const options = { onStdout, timeoutMs: request.follow ? undefined : readMs };
  const { code, stderr } = await reach.visit(target, (ssh) => ssh.run(call, options)).finally(() => lines.end());
  if (code !== 0) throw new UserError(stderr.trim().slice(-500) || `reading the log exited ${code}`);
}
