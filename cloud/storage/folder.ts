import { randomUUID } from "node:crypto";
import { type BigIntStats, createReadStream, mkdirSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { copyFile, open, readdir, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { Readable } from "node:stream";
import type { StoredFile } from "../../control/ports.ts";
import type { Files } from "./files.ts";

/** A writer that has had its turn for this long has died. */
const turnMs = 10_000;

const stampOf = ({ ino, mtimeNs }: BigIntStats): string => `${ino}-${mtimeNs}`;
const statOf = (file: string): BigIntStats | undefined => statSync(file, { bigint: true, throwIfNoEntry: false });

function ifAbsent(error: NodeJS.ErrnoException): undefined {
  if (error.code !== "ENOENT" && error.code !== "ENOTDIR") throw error;
}

/** The folder is not made until something is written, so that merely looking leaves nothing behind. */
export class FolderStore implements Files {
  readonly writeGapMs = 0;

  constructor(
    readonly location: string,
    /** A folder that is ours alone is kept from other users, and from Git. */
    readonly isShared = true,
  ) {}

  async get(name: string): ReturnType<Files["get"]> {
    const file = await open(join(this.location, name)).catch(ifAbsent);
    if (!file) return undefined;
    const reading = Promise.all([file.readFile("utf8"), file.stat({ bigint: true })]);
    const [text, stats] = await reading.finally(() => file.close());
    return { text, stamp: stampOf(stats), ageMs: Date.now() - Number(stats.mtimeMs) };
  }

  async stampOf(name: string): Promise<string | undefined> {
    const stats = statOf(join(this.location, name));
    return stats && stampOf(stats);
  }

  async open(name: string): Promise<Readable> {
    return createReadStream(join(this.location, name));
  }

  put(name: string, text: string): Promise<void> {
    return this.replace(name, (draft) => writeFileSync(draft, text));
  }

  upload(name: string, file: string): Promise<void> {
    return this.replace(name, (draft) => copyFile(file, draft));
  }

  /** Only one writer can make the draft, so it is also the turn. */
  async putIfUnchanged(name: string, text: string, stamp: string | undefined): Promise<string | undefined> {
    const file = this.prepare(name);
    const draft = `${file}.draft`;
    try {
      writeFileSync(draft, text, { flag: "wx" });
    } catch (error) {
      const isTaken = (error as NodeJS.ErrnoException).code === "EEXIST";
      if (!isTaken || Math.abs(Date.now() - Number(statOf(draft)?.mtimeMs)) > turnMs) rmSync(draft, { force: true });
      if (isTaken) return undefined;
      throw error;
    }
    const [found, written] = [file, draft].map(statOf).map((stats) => stats && stampOf(stats));
    if (found !== stamp) return void rmSync(draft);
    renameSync(draft, file);
    return written;
  }

  async list(prefix: string): Promise<StoredFile[]> {
    const folder = dirname(`${prefix}x`);
    const names = (await readdir(join(this.location, folder), { recursive: true }).catch(ifAbsent)) ?? [];
    return names.sort().flatMap((inner) => {
      const name = join(folder, inner);
      const stats = name.startsWith(prefix) && !name.endsWith(".draft") ? statOf(join(this.location, name)) : undefined;
      if (!stats?.isFile()) return [];
      return { name, size: Number(stats.size), stamp: stampOf(stats), writtenAt: Number(stats.mtimeMs) };
    });
  }

  remove(name: string): Promise<void> {
    return rm(join(this.location, name), { force: true });
  }

  /** Makes a file's folder, and returns the file's path. */
  prepare(name: string): string {
    const file = join(this.location, name);
    if (mkdirSync(dirname(file), { recursive: true, mode: this.isShared ? 0o777 : 0o700 }) && !this.isShared)
      writeFileSync(join(this.location, ".gitignore"), "*\n");
    return file;
  }

  private async replace(name: string, write: (draft: string) => unknown): Promise<void> {
    const file = this.prepare(name);
    const draft = `${file}.${randomUUID()}.draft`;
    try {
      await write(draft);
      renameSync(draft, file);
    } finally {
      rmSync(draft, { force: true });
    }
  }
}
