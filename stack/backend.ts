// What is kept beside the stack's state: its locks, a repair's plan, and the history that nothing else prunes.
import { hostname, userInfo } from "node:os";
import { basename, join } from "node:path";
import { z } from "zod";
import { Google } from "../cloud/google.ts";
import { Bucket } from "../cloud/storage/bucket.ts";
import { FolderStore } from "../cloud/storage/folder.ts";
import type { Store } from "../control/ports.ts";
import { parseJson } from "../fleet/collections.ts";
import { findBackend } from "./location.ts";
import { mayHoldLock } from "./processes.ts";
import { askPulumi, runPulumi } from "./pulumi.ts";

const lockSchema = z.object({ pid: z.number(), username: z.string(), hostname: z.string(), timestamp: z.string() });
const keptStateCopies = 20;
const keptUpdates = 1000;

const stacksSchema = z.array(z.object({ name: z.string(), updateInProgress: z.boolean().optional() }));

/** A container's user may have no name. */
function localUser(): string | undefined {
  try {
    return userInfo().username;
  } catch {
    return process.env.USER;
  }
}

/** Only file:// and gs:// show their files. On s3:// and the like, a run learns of a lock when it is refused. */
export class Backend {
  private constructor(
    private readonly store: Pick<Store, "list" | "get" | "put" | "remove"> | undefined,
    private readonly root: string,
    private readonly path: string,
    /** Its name, if it is in Pulumi Cloud. */
    private readonly hostedStack?: string,
  ) {}

  static async open(project: string, stack: string, google = new Google(project)): Promise<Backend> {
    const { scheme, place } = await findBackend();
    const path = `${project}/${basename(stack)}`;
    if (scheme === "file") return new Backend(new FolderStore(place), ".pulumi", path);
    if (scheme !== "gs") return new Backend(undefined, "", path, scheme.startsWith("http") ? stack : undefined);
    const [bucket = "", ...folders] = place.split("/");
    return new Backend(new Bucket(google, bucket), join(...folders, ".pulumi"), path);
  }

  /** Whether a plan can be kept here, so that a repair needs no checkpoint. */
  get keepsPlans(): boolean {
    return this.store !== undefined;
  }

  /** Whether each checkpoint takes a second, however small the state. */
  get isBucket(): boolean {
    return this.store instanceof Bucket;
  }

  /** A plan is filed under the revision of the state's ledger, so it is void once any run has written another. */
  async readPlan(revision: string): Promise<string | undefined> {
    return this.store?.get(this.planName(revision));
  }

  async savePlan(revision: string, entries: string): Promise<void> {
    await this.store?.put(this.planName(revision), entries);
  }

  async removePlan(revision: string): Promise<void> {
    await this.store?.remove(this.planName(revision));
  }

  private planName(revision: string): string {
    return `${this.root}/tpu-fleet/${this.path}/plan-${revision}.txt`;
  }

  /** Changes whenever the state does; failing that, twice a minute. */
  async stamp(): Promise<string> {
    const files = await this.store?.list(`${this.root}/stacks/${this.path}.json`);
    return files?.map(({ stamp }) => stamp).join() || String(Math.floor(Date.now() / 30_000));
  }

  /** Who holds the stack's lock, if anyone. A lock whose holder is provably dead is removed on the way. */
  async lockHolder(): Promise<string | undefined> {
    if (this.hostedStack) {
      const stacks = stacksSchema.parse(JSON.parse(await askPulumi(["stack", "ls", "--json"])));
      const busy = stacks.some((each) => each.updateInProgress && basename(each.name) === basename(this.path));
      return busy ? "another update" : undefined;
    }
    const files = (await this.store?.list(`${this.root}/locks/organization/${this.path}/`)) ?? [];
    for (const { name } of files.filter(({ name }) => name.endsWith(".json"))) {
      const lock = parseJson(lockSchema.parse, await this.store?.get(name));
      if (!lock) return "a run that is just starting or ending";
      // Laptops often share a name.
      const isLocal = lock.hostname === hostname() && lock.username === localUser();
      if (!isLocal || mayHoldLock(lock.pid, Date.parse(lock.timestamp)))
        return `${lock.username}@${lock.hostname} (pid ${lock.pid})`;
      // Not `pulumi cancel`, which would also remove a lock that someone has taken since.
      await this.store?.remove(name);
      await this.store?.remove(`${name}.attrs`);
    }
    return undefined;
  }

  /** After a run of ours was killed. No other machine could tell that its lock is dead, so it would wait for ever. */
  async clearOwnLock({ held }: { held: boolean }): Promise<void> {
    if (!this.hostedStack) await this.lockHolder();
    else if (held) await runPulumi(["cancel", "--yes", "--stack", this.hostedStack]);
  }

  /** Every run leaves a whole copy of the state. */
  async pruneHistory(): Promise<void> {
    const files = (await this.store?.list(`${this.root}/history/${this.path}/`)) ?? [];
    const runOf = (name: string): string => /-(\d+)\.(?:checkpoint|history)\.json/.exec(name)?.[1] ?? "";
    const newestFirst = [...new Set(files.map(({ name }) => runOf(name)))].filter(Boolean).sort().reverse();
    for (const { name } of files) {
      const age = newestFirst.indexOf(runOf(name));
      if (age >= (name.includes(".checkpoint.json") ? keptStateCopies : keptUpdates)) await this.store?.remove(name);
    }
  }
}
