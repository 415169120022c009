// Release 0.1.0 kept the watchdog's records on its own machine. They move to the store when they are first found.
import { join } from "node:path";
import pLimit from "p-limit";
import type { Files } from "../cloud/storage/files.ts";
import type { FolderStore } from "../cloud/storage/folder.ts";
import { systemClock } from "../control/clock.ts";
import { Journal, pageName } from "../control/journal.ts";
import { digest, parseJson } from "../fleet/collections.ts";
import { eventSchema } from "../fleet/events.ts";
import type { History } from "../fleet/history.ts";
import { openHistory } from "../fleet/history.ts";

export async function takeOver(home: FolderStore, store: Files): Promise<void> {
  const history = parseJson(openHistory, (await home.get("history.json"))?.text);
  if (history) {
    const journal = new Journal(store, systemClock);
    await journal.saveHistory(joined(history, await journal.loadHistory()));
    if (journal.trouble) return;
    await home.remove("history.json");
  }
  for (const name of ["events.3.jsonl", "events.2.jsonl", "events.1.jsonl", "events.jsonl"]) {
    const { text } = (await home.get(name)) ?? {};
    if (text === undefined) continue;
    const at = parseJson(eventSchema.parse, text.slice(0, text.indexOf("\n")))?.at ?? 0;
    // Named by its content, so that two commands that do this at once store it once.
    await store.put(pageName(at, digest(text)), text);
    await home.remove(name);
  }
  await pLimit(16).map(await home.list("evidence/"), async ({ name }) => {
    await store.upload(name, join(home.location, name));
    await home.remove(name);
  });
}

/** Several machines may each have one. That of the latest watchdog has the counts, and every finish is kept. */
function joined(local: History, stored: History): History {
  const isNewer = (local.slices.trustedSince ?? 0) >= (stored.slices.trustedSince ?? 0);
  const [newer, older] = isNewer ? [local, stored] : [stored, local];
  if (newer.fleet !== older.fleet) return newer;
  const jobs = Object.entries({ ...older.jobs, ...newer.jobs }).map(([replica, past]) => [
    replica,
    { ...past, finished: past.finished ?? older.jobs[replica]?.finished },
  ]);
  return { ...newer, jobs: Object.fromEntries(jobs) };
}
