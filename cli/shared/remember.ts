import { historyOf, newReplicaHistory, type ReplicaHistory } from "../../fleet/history.ts";
import { readWatcher } from "../../stack/watcher.ts";
import type { Round } from "../../watchdog/types.ts";
import type { LiveSession } from "./connect.ts";

/** With no watchdog, what a command has seen or done may be lost with the slice. This keeps it. */
export async function remember(
  { journal, store, ledger }: LiveSession,
  { decision }: Round,
  news: Readonly<Record<string, Partial<ReplicaHistory>>>,
): Promise<void> {
  if (await readWatcher(store)) return;
  const history = historyOf(ledger.id, await journal.loadHistory());
  for (const [replica, change] of Object.entries(news)) {
    const { launch = "", attempt } = decision.history.jobs[replica] ?? {};
    const past = history.jobs[replica];
    history.jobs[replica] = { ...(past?.launch === launch ? past : newReplicaHistory(launch, attempt)), ...change };
  }
  await journal.saveHistory(history);
}
