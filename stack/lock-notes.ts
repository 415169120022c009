// A lock names only a pid and a host name, which machines may share. A note says whose run that is, and whether it lives.
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { join } from "node:path";
import { z } from "zod";
import { Google, projectFromEnvironment } from "../cloud/google.ts";
import { Bucket } from "../cloud/storage/bucket.ts";
import type { Files } from "../cloud/storage/files.ts";
import { FolderStore } from "../cloud/storage/folder.ts";
import { systemClock } from "../control/clock.ts";
import { leaseTerms } from "../control/lease.ts";
import { parseJson } from "../fleet/collections.ts";
import { findBackend } from "./location.ts";
import { birthOf, mayBeAlive, thisMachine } from "./processes.ts";

/** Under the backend's `.pulumi`. */
export const notesFolder = "tpu-fleet-locks";
const lockedWithinMs = 2 * 60_000;

export const lockSchema = z.object({
  pid: z.number(),
  username: z.string(),
  hostname: z.string(),
  timestamp: z.string(),
});
export type Lock = z.infer<typeof lockSchema>;

const noteSchema = z.object({
  version: z.literal(1),
  hostname: z.string(),
  pid: z.number(),
  machine: z.string(),
  birth: z.string(),
  /** The span in which the run takes its lock, by its own machine's clock, as the lock's time is. */
  from: z.number(),
  until: z.number(),
  /** The run is killed unless the note is rewritten, so an old note proves its end. */
  isRenewed: z.boolean(),
  /** For people, such as "tpu-fleet up". */
  purpose: z.string().optional(),
});

function noteOf(pid: number, from: number, until: number, isRenewed: boolean, purpose?: string): string {
  const run = { hostname: hostname(), pid, machine: thisMachine(), birth: birthOf(pid) };
  return JSON.stringify({ version: 1, ...run, from, until, isRenewed, purpose } satisfies z.infer<typeof noteSchema>);
}

const runPrefix = (host: string, pid: number): string => `${notesFolder}/run.${encodeURIComponent(host)}.${pid}.`;
const plainName = (stackPath: string): string => `${notesFolder}/plain.${encodeURIComponent(stackPath)}`;

/**
 * Kills a process at the last time that it has read. It is a process apart, so as to outlive a tpu-fleet that is killed
 * or stopped, and it keeps looking at the clock, since timers stand still while a laptop sleeps.
 */
const guardScript = `let [pid, endsAt] = process.argv.slice(1).map(Number);
process.stdin.on("data", (times) => { endsAt = Number(String(times).trim().split("\\n").pop()); });
setInterval(() => { process.kill(pid, Date.now() < endsAt ? 0 : "SIGKILL"); if (Date.now() > endsAt + 1000) process.exit(); }, 50);`;

/** Renews the note of an engine that was started at `from`, until it has `ended`. Returns what removes the note. */
export async function keepNote(
  backendUrl: string | undefined,
  pid: number,
  from: number,
  purpose: string,
  ended: AbortSignal,
): Promise<(() => Promise<void>) | undefined> {
  const { scheme, place } = await findBackend(backendUrl);
  if (scheme !== "file" && scheme !== "gs") return undefined;
  const folder = join(place, ".pulumi");
  const files =
    scheme === "gs" ? new Bucket(new Google(projectFromEnvironment() ?? "PROJECT"), folder) : new FolderStore(folder);
  const [name, text] = [
    runPrefix(hostname(), pid) + randomUUID(),
    noteOf(pid, from, from + lockedWithinMs, true, purpose),
  ];
  const { runEndsAfterMs, renewEveryMs } = leaseTerms;
  const args = ["-e", guardScript, String(pid), String(Date.now() + runEndsAfterMs)];
  const guard = spawn(process.execPath, args, { detached: true, env: {}, stdio: ["pipe", "ignore", "ignore"] });
  guard.on("error", () => {}).stdin.on("error", () => {});
  // With no guard, the note's age would prove nothing.
  while (guard.pid && !ended.aborted) {
    const endsAt = Date.now() + runEndsAfterMs;
    const renewed = files.put(name, text).then(() => guard.stdin.write(`${endsAt}\n`));
    await systemClock.sleep(await renewed.then(() => renewEveryMs).catch(() => renewEveryMs / 5), ended);
  }
  guard.kill();
  return () => files.remove(name);
}

/** Nothing of ours lasts as long as a plain run's engine, so only its own machine can tell that it has ended. */
export function notePlainRun(files: Files, stackPath: string, { pid, timestamp }: Lock): Promise<void> {
  return files.put(plainName(stackPath), noteOf(pid, Date.parse(timestamp), Date.parse(timestamp), false));
}

/** What the notes that fit the lock say of its run. It `hasEnded` only on proof: the run of every such note has. */
export async function readNotes(
  files: Files,
  stackPath: string,
  lock: Lock,
): Promise<{ hasEnded: boolean; run?: string }> {
  const listed = await files.list(runPrefix(lock.hostname, lock.pid));
  const lockedAt = Date.parse(lock.timestamp);
  const runs = new Map<string, boolean>();
  let run: string | undefined;
  for (const name of [plainName(stackPath), ...listed.map((file) => file.name)]) {
    const { text, ageMs = 0 } = (await files.get(name)) ?? {};
    const note = parseJson(noteSchema.parse, text);
    if (note?.pid !== lock.pid || note.hostname !== lock.hostname) continue;
    if (!(note.from <= lockedAt && lockedAt <= note.until)) continue;
    run = note.purpose ?? (note.isRenewed ? "tpu-fleet command" : "plain pulumi command");
    // The last note of a run counts: the hook of a destroy of ours has also noted that run as plain.
    const hasGone = async (): Promise<boolean> => note.isRenewed && hasExpired(files, ageMs);
    runs.set(
      `${note.machine} ${note.birth}`,
      note.machine === thisMachine() ? !mayBeAlive(note.pid, note.birth) : await hasGone(),
    );
  }
  return { hasEnded: runs.size > 0 && [...runs.values()].every(Boolean), run };
}

/** A folder tells ages by this machine's clock, which may be ahead of a shared mount's. A new file shows by how much. */
async function hasExpired(files: Files, ageMs: number): Promise<boolean> {
  const isOld = (aheadMs = Number.NaN): boolean => ageMs - aheadMs > leaseTerms.expiresAfterMs;
  if (!isOld(0) || !(files instanceof FolderStore)) return isOld(0);
  await files.put(`${notesFolder}/clock`, "");
  return isOld((await files.get(`${notesFolder}/clock`))?.ageMs);
}
