// Keeps a fetched folder like a run's `sync` folders. A file that has grown is added to where it is, and is never made
// anew: TensorBoard reads on from where it has got in a file that it holds open.
import { createReadStream, createWriteStream } from "node:fs";
import { lstat, mkdir, open, rm, rmdir, utimes } from "node:fs/promises";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import type { ResultPart } from "../../cloud/storage/results.ts";
import { messageOf } from "../../fleet/errors.ts";
import type { Chain } from "../../fleet/sync.ts";
import { harmless } from "../../host/terminal-text.ts";
import { Mirror, type MirroredFile } from "./mirror.ts";

const mostNamed = 10;

export class SyncedFiles {
  /** By path in the folder. */
  placed = new Map<string, MirroredFile>();
  private readonly mirrors = new Map<number, Mirror>();

  constructor(
    private readonly folder: string,
    private readonly scratch: string,
  ) {}

  /** Whether it has a file there that is no older. */
  has(path: string, mtimeMs: number): boolean {
    return (this.placed.get(path)?.mtimeMs ?? -1) >= mtimeMs;
  }

  /** The hosts' files are put together. One whose path is `ours`, or a lower host's too, goes in a folder of its host's. */
  async update(chains: readonly Chain<ResultPart>[], ours: readonly string[]): Promise<void> {
    const wanted = new Map<string, MirroredFile>();
    for (const { host, parts } of chains) {
      const mirror = this.mirrors.get(host) ?? new Mirror(join(this.scratch, `host-${host}`));
      this.mirrors.set(host, mirror);
      await mirror.follow(parts);
      const lower = new Set([...ours, ...wanted.keys()]);
      for (const [bytes, file] of mirror.files) {
        const name = Buffer.from(bytes, "latin1").toString();
        let path = lower.has(name) ? join(`host-${host}`, name) : name;
        // Two names that are not UTF-8 may read alike.
        while (wanted.has(path)) path += "~";
        wanted.set(path, file);
      }
    }
    for (const path of this.placed.keys()) if (!wanted.has(path)) await this.remove(path).catch(() => {});
    const failures: string[] = [];
    // In order, since TensorBoard never goes back to a file once it has seen a later one.
    for (const [path, file] of [...wanted].sort(([a], [b]) => (a < b ? -1 : 1)))
      if (this.placed.get(path) !== file)
        await place(file, join(this.folder, path)).catch((error) => failures.push(harmless(messageOf(error))));
    this.placed = wanted;
    // A name that this disk cannot hold costs that file, and no other.
    for (const failure of failures.slice(0, mostNamed)) console.error(`error: not fetched: ${failure}`);
    if (failures.length > 0) process.exitCode = 1;
  }

  /** With the folders that it leaves empty, since a file may be about to take such a name. */
  private async remove(path: string): Promise<void> {
    await rm(join(this.folder, path));
    for (let parent = dirname(path); parent !== "."; parent = dirname(parent)) await rmdir(join(this.folder, parent));
  }
}

async function place({ copy, mode, mtimeMs }: MirroredFile, path: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  const found = await lstat(path).catch(() => undefined);
  const start = found?.isFile() && (await beginsWith(copy, path)) ? found.size : 0;
  if (found && (!found.isFile() || start !== found.size)) await (found.isDirectory() ? rmdir(path) : rm(path));
  await pipeline(createReadStream(copy, { start }), createWriteStream(path, { flags: "a", mode: mode | 0o600 }));
  await utimes(path, new Date(), new Date(mtimeMs));
}

async function beginsWith(whole: string, start: string): Promise<boolean> {
  const file = await open(whole);
  try {
    for await (const bytes of createReadStream(start, { highWaterMark: 2 ** 20 })) {
      const { buffer, bytesRead } = await file.read(Buffer.alloc(bytes.length));
      if (!buffer.subarray(0, bytesRead).equals(bytes)) return false;
    }
    return true;
  } finally {
    await file.close();
  }
}
