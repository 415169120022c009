// Where a selection's logs are, and reading them from there.
import { Reach } from "../../cloud/ssh/reach.ts";
import type { Evidence } from "../../control/journal.ts";
import type { Session } from "../../control/session.ts";
import { surveyOf } from "../../control/survey.ts";
import { groupBy } from "../../fleet/collections.ts";
import { UserError } from "../../fleet/errors.ts";
import type { Target } from "../../fleet/host-status.ts";
import type { Ledger } from "../../fleet/ledger.ts";
import { span } from "../../fleet/text.ts";
import { logs } from "../../host/protocol.ts";
import type { LiveSession } from "../shared/connect.ts";
import { FanOut, locateHosts } from "../shared/fan-out.ts";
import { Lines, safeLines } from "../shared/lines.ts";
import { replicasByHost, type Selection } from "../shared/selection.ts";

/** One replica's logs on a host, or without a replica, all that the host has. */
export interface Source {
  readonly host: string;
  readonly replica?: string;
}

export interface Reader {
  /** A promise holds the host back. */
  readonly onLines: (host: string, lines: string[]) => unknown;
  readonly onNote: (host: string, note: string) => void;
}

const readMs = 10 * 60_000;
const mostHeldLines = 200;

/** A replica that has no hosts any more is looked for where its evidence was last saved. */
export function sourcesOf(ledger: Ledger, selection: Selection, evidence: readonly Evidence[]): Source[] {
  const { hosts, wholeHosts, replicas } = selection;
  const placed = replicasByHost(ledger, replicas);
  const current = hosts.flatMap((host): Source[] =>
    wholeHosts.has(host) ? [{ host }] : (placed.get(host) ?? []).map((replica) => ({ host, replica })),
  );
  const homeless = new Set(replicas.filter((replica) => !(replica in ledger.placements)));
  const former = evidence.filter(({ host, replica }) => homeless.has(replica) && !wholeHosts.has(host));
  return [
    ...current,
    ...new Map(former.map(({ host, replica }) => [`${host} ${replica}`, { host, replica }])).values(),
  ];
}

async function evidenceLines({ ledger, store }: Session, { at, replica, name }: Evidence): Promise<string[]> {
  const heading = `--- saved ${span(Date.now() - at)} ago for ${replica}: `;
  return safeLines(heading + ((await store.get(name))?.text ?? ""), ledger.desired);
}

/** The latest for each replica that has been there. Returns whether there was any. */
export async function showSaved(
  session: Session,
  source: Source,
  evidence: readonly Evidence[],
  reader: Reader,
): Promise<boolean> {
  const saved = evidence.filter(({ host, replica }) => host === source.host && replica === (source.replica ?? replica));
  for (const latest of new Map(saved.map((each) => [each.replica, each])).values())
    await reader.onLines(source.host, await evidenceLines(session, latest));
  return saved.length > 0;
}

/** Also from hosts that a replica has since left. It needs neither the cloud nor any host. */
export async function showEvidence(session: Session, selection: Selection, reader: Reader): Promise<void> {
  const evidence = await session.journal.listEvidence();
  const replicas = new Set(selection.replicas);
  const wanted = evidence.filter(({ host, replica }) => selection.wholeHosts.has(host) || replicas.has(replica));
  for (const [host, saved] of groupBy(wanted, ({ host }) => host)) await showSaved(session, { host }, saved, reader);
}

/** Saved evidence stands in for a host that is gone. One that should answer and does not is a failure even so. */
export async function showLogs(
  session: LiveSession,
  selection: Selection,
  lines: number,
  reader: Reader,
): Promise<void> {
  const evidence = await session.journal.listEvidence();
  const sources = groupBy(sourcesOf(session.ledger, selection, evidence), ({ host }) => host);
  const located = locateHosts(session.ledger, await surveyOf(session), [...sources.keys()]);
  const fanOut = new FanOut(session.ledger, located);
  const reach = new Reach(session.hosts.dialer);
  const read = new Set<Source>();
  // Short endings are held back, to be shown in fleet order.
  const held = new Map(lines <= mostHeldLines ? located.hosts.map((host) => [host, [] as string[]]) : []);
  const failures = await fanOut.each(32, async (target) => {
    for (const source of sources.get(target.host) ?? []) {
      const request = { replica: source.replica, lines, follow: false };
      const pass = (some: string[]): unknown =>
        held.get(source.host)?.push(...some) ?? reader.onLines(source.host, some);
      if (await readLog(session.ledger, reach, target, request, pass)) read.add(source);
    }
  });
  for (const [host, all] of held) if (all.length > 0) await reader.onLines(host, all);
  const excused = new Set<string>();
  for (const source of [...sources.values()].flat().filter((each) => lines > 0 && !read.has(each))) {
    const why = located.down.find(({ host }) => host === source.host)?.why;
    if (!(await showSaved(session, source, evidence, reader)) || !why) continue;
    reader.onNote(source.host, `${why}, so that is what was saved`);
    excused.add(source.host);
  }
  fanOut.conclude(
    "The log could not be read",
    failures.filter(({ host }) => !excused.has(host)),
  );
}

/** Returns whether there was any line. */
export async function readLog(
  ledger: Ledger,
  reach: Reach,
  target: Target,
  request: Parameters<typeof logs>[0],
  onLines: (lines: string[]) => unknown,
): Promise<boolean> {
  let any = false;
  const lines = new Lines(ledger.desired, (some) => {
    any = true;
    return onLines(some);
  });
  const options = { onStdout: lines.push, timeoutMs: request.follow ? undefined : readMs };
  const { code, stderr } = await reach
    .visit(target, (ssh) => ssh.run(logs(request), options))
    .finally(() => lines.end());
  if (code !== 0) throw new UserError(stderr.trim().slice(-500) || `reading the log exited ${code}`);
  return any;
}
