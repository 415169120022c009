// What is kept beside the stack's state: its locks, and the history that nothing else prunes.
import { hostname } from "node:os";
import { basename } from "node:path";
import { z } from "zod";
import { Google } from "../cloud/google.ts";
import { Bucket } from "../cloud/storage/bucket.ts";
import type { Files } from "../cloud/storage/files.ts";
import type { Store } from "../control/ports.ts";
import { parseJson } from "../fleet/collections.ts";
import { findBackend } from "./location.ts";
import { type Lock, lockSchema, notePlainRun, notesFolder, readNotes } from "./lock-notes.ts";
import { askPulumi, runPulumi } from "./pulumi.ts";
import { backendFolder, storeBesideState } from "./store.ts";

const keptNotesMs = 90 * 86_400_000;
const keptStateCopies = 20;
const keptUpdates = 1000;

const stacksSchema = z.array(z.object({ name: z.string(), updateInProgress: z.boolean().optional() }));

/** Only file:// and gs:// show their files. On s3:// and the like, a run learns of a lock when it is refused. */
export class Backend {
  private constructor(
    /** Pulumi's own. */
    private readonly files: Files | undefined,
    private readonly store: Store | undefined,
    private readonly path: string,
    /** The stack's name, where only the pulumi command can reach its lock. */
    private readonly remote?: { readonly stack: string; readonly isHosted: boolean },
  ) {}

  static async open(project: string, stack: string, google = new Google(project)): Promise<Backend> {
    const [files, store] = [await backendFolder(google), await storeBesideState(google, project, stack)];
    const isHosted = (await findBackend()).scheme.startsWith("http");
    return new Backend(files, store, `${project}/${basename(stack)}`, files ? undefined : { stack, isHosted });
  }

  /** For a stack that keeps nothing beside its state, in a bucket that Pulumi need not be logged in to. */
  static inBucket(google: Google, url: string, project: string, stack: string): Backend {
    return new Backend(new Bucket(google, `${url}/.pulumi`), undefined, `${project}/${stack}`);
  }

  /** Whether the store is beside the state. */
  get showsFiles(): boolean {
    return this.store !== undefined;
  }

  get showsLock(): boolean {
    return this.remote?.isHosted ?? true;
  }

  /** Whether each checkpoint takes a second, however small the state. */
  get isBucket(): boolean {
    return this.store instanceof Bucket;
  }

  /** Changes whenever the state does; failing that, twice a minute. */
  async stamp(): Promise<string> {
    const name = `stacks/${this.path}.json`;
    // A list costs twelve times as much, and is needed only for a compressed state, whose name goes on.
    const stamp = (await this.files?.stampOf(name)) ?? (await this.files?.list(name))?.map((file) => file.stamp).join();
    return stamp || String(Math.floor(Date.now() / 30_000));
  }

  async lockHolder(): Promise<string | undefined> {
    return (await this.heldLock())?.holder;
  }

  /** Who holds the stack's lock, if anyone. A lock whose holder is provably dead is removed on the way. */
  async heldLock(): Promise<{ holder: string; since?: number; run?: string } | undefined> {
    if (this.remote?.isHosted) {
      const stacks = stacksSchema.parse(JSON.parse(await askPulumi(["stack", "ls", "--json"])));
      const busy = stacks.some((each) => each.updateInProgress && basename(each.name) === basename(this.path));
      return busy ? { holder: "another update" } : undefined;
    }
    for (const { name, lock } of await this.locks()) {
      if (!lock || !this.files) return { holder: "a run that is just starting or ending" };
      const { hasEnded, run } = await readNotes(this.files, this.path, lock);
      const holder = `${lock.username}@${lock.hostname} (pid ${lock.pid})`;
      if (!hasEnded) return { holder, since: Date.parse(lock.timestamp), run };
      // Not `pulumi cancel`, which would also remove a lock that someone has taken since.
      await this.files.remove(name);
      await this.files.remove(`${name}.attrs`);
    }
    return undefined;
  }

  /** For our code inside a plain run of Pulumi. Its engine holds the lock, so a lock that stands alone is that one. */
  async notePlainRun(): Promise<void> {
    const [only, another] = await this.locks();
    if (this.files && only?.lock?.hostname === hostname() && !another)
      await notePlainRun(this.files, this.path, only.lock);
  }

  private async locks(): Promise<{ name: string; lock?: Lock }[]> {
    const files = (await this.files?.list(`locks/organization/${this.path}/`)) ?? [];
    const read = async (name: string) => ({
      name,
      lock: parseJson(lockSchema.parse, (await this.files?.get(name))?.text),
    });
    return Promise.all(files.flatMap(({ name }) => (name.endsWith(".json") ? read(name) : [])));
  }

  /** After a run of ours was killed. Others would have to wait for its note to expire, or on other backends for ever. */
  async clearOwnLock({ held }: { held: boolean }): Promise<void> {
    if (!this.remote) await this.lockHolder();
    else if (held) await runPulumi(["cancel", "--yes", "--stack", this.remote.stack]);
  }

  /** Every run leaves a whole copy of the state, and one that fails leaves its note. */
  async pruneHistory(): Promise<void> {
    const files = (await this.files?.list(`history/${this.path}/`)) ?? [];
    const runOf = (name: string): string => /-(\d+)\.(?:checkpoint|history)\.json/.exec(name)?.[1] ?? "";
    const newestFirst = [...new Set(files.map(({ name }) => runOf(name)))].filter(Boolean).sort().reverse();
    for (const { name } of files) {
      const age = newestFirst.indexOf(runOf(name));
      if (age >= (name.includes(".checkpoint.json") ? keptStateCopies : keptUpdates)) await this.files?.remove(name);
    }
    for (const { name, writtenAt } of (await this.files?.list(`${notesFolder}/`)) ?? [])
      if (Date.now() - writtenAt > keptNotesMs) await this.files?.remove(name);
  }
}
