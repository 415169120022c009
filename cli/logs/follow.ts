// Follows logs from host to host, as replicas restart and move.
import { Reach } from "../../cloud/ssh/reach.ts";
import { messageOf } from "../../fleet/errors.ts";
import type { Target } from "../../fleet/host-status.ts";
import { showText } from "../../fleet/points.ts";
import type { StartedAttempt } from "../../host/protocol.ts";
import { keepLooking } from "../../watchdog/onlooker.ts";
import type { LiveSession } from "../shared/connect.ts";
import { locateHosts } from "../shared/fan-out.ts";
import { select } from "../shared/selection.ts";
import { type Reader, readLog, type Source, showSaved, sourcesOf, valuesOfSource } from "./read.ts";

const redialMs = 2000;
/** How far back to go in a log that began after we did, which should be all of it. */
const catchUpLines = 10_000;

/** Follows whatever the selectors name at each moment, until `signal`. */
export async function followLogs(
  session: LiveSession,
  selectors: readonly string[],
  lines: number,
  reader: Reader,
  signal: AbortSignal,
): Promise<void> {
  const streams = new Map<string, AbortController>();
  let first = true;
  let gone = new Set<string>();
  try {
    for await (const { seen } of keepLooking(session, { everyMs: 1000, signal, dials: false })) {
      const { ledger, cloud = { nodes: [], requests: [] } } = seen;
      const selection = select(ledger, selectors);
      const { targets, down } = locateHosts(ledger, cloud, selection.hosts);
      const up = new Map(targets.map((target) => [target.host, target]));
      const whyDown = new Map(down.map(({ host, why }) => [host, why]));
      const unwanted = new Set(streams.keys());
      if (first) await showSaved(session, selection, targets, lines, reader);

      for (const source of sourcesOf(ledger, selection)) {
        const target = up.get(source.host);
        const why = whyDown.get(source.host);
        if (why && !gone.has(source.host)) reader.onNote(source.host, why);
        if (!target) continue;
        const key = [source.host, source.replica, target.node.id, session.hosts.dialer.login(target).host].join(" ");
        if (unwanted.delete(key)) continue;
        if (!first)
          reader.onNote(
            source.host,
            showText(`following ${source.replica ?? "its new machine"} from here on`, ledger.desired),
          );
        const stop = new AbortController();
        streams.set(key, stop);
        void follow(
          { ...session, ledger },
          target,
          { ...source, lines: first ? lines : catchUpLines },
          reader,
          stop.signal,
        );
      }
      for (const key of unwanted) {
        streams.get(key)?.abort();
        streams.delete(key);
      }
      gone = new Set(whyDown.keys());
      first = false;
    }
  } finally {
    for (const stop of streams.values()) stop.abort();
  }
}

/** One log on one machine, through dropped connections and a runner that is not there yet. With `only`, until that ends. */
export async function follow(
  { hosts, ledger, clock }: LiveSession,
  target: Target,
  { host, replica, lines, only }: Source & { readonly lines: number; readonly only?: StartedAttempt },
  { onLines, onNote }: Reader,
  signal: AbortSignal,
): Promise<void> {
  let back = lines;
  let broken = false;
  while (!signal.aborted) {
    const reach = new Reach(hosts.dialer);
    const hangUp = (): void => reach.close();
    signal.addEventListener("abort", hangUp);
    const pass = (some: string[]): unknown => {
      if (broken && back === 0) onNote(host, "it answers again; lines from the gap are not shown");
      broken = false;
      // Nothing is ever shown twice.
      back = 0;
      return onLines(host, some, valuesOfSource(ledger, { host, replica }));
    };
    try {
      await readLog(ledger, reach, target, { replica, lines: back, follow: true, only }, pass);
      if (only) return;
    } catch (error) {
      if (!broken && !signal.aborted) onNote(host, `${messageOf(error)}; dialling it again`);
      broken = true;
    } finally {
      signal.removeEventListener("abort", hangUp);
    }
    await clock.sleep(redialMs, signal);
  }
}
