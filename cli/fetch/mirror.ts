// One host's `sync` folders, made again from the parts that host/sync.pl has written.
import { createReadStream, createWriteStream } from "node:fs";
import { open, rm } from "node:fs/promises";
import { pipeline } from "node:stream/promises";
import { createGunzip } from "node:zlib";
import type { ResultPart } from "../../cloud/storage/results.ts";

export interface MirroredFile {
  /** Where its bytes are. */
  readonly copy: string;
  readonly mode: number;
  readonly mtimeMs: number;
}

/** A path, and the most that one record carries. */
const longestRecord = 2 ** 20 + 8192;

export class Mirror {
  /** By path, with each byte as one character, since a name need not be UTF-8. A file that changes gets a new entry. */
  readonly files = new Map<string, MirroredFile>();
  private applied: string[] = [];
  private copies = 0;

  /** The names of its own files begin with `stem`. */
  constructor(private readonly stem: string) {}

  async follow(chain: readonly ResultPart[]): Promise<void> {
    if (this.applied.some((name, i) => name !== chain[i]?.name)) await this.clear();
    for (const part of chain.slice(this.applied.length)) {
      // A download that fails must leave the files as the last whole part has them.
      await pipeline(await part.open(), createWriteStream(this.stem));
      await pipeline(createReadStream(this.stem), createGunzip({ chunkSize: 2 ** 20 }), (bytes) =>
        this.apply(bytes),
      ).catch(async (error) => {
        await this.clear();
        throw new Error(`${part.name} cannot be unpacked: ${error.message}`);
      });
      this.applied.push(part.name);
    }
  }

  private async clear(): Promise<void> {
    for (const { copy } of this.files.values()) await rm(copy, { force: true });
    this.files.clear();
    this.applied = [];
  }

  private async apply(chunks: AsyncIterable<Buffer>): Promise<void> {
    let rest = Buffer.alloc(0);
    for await (const chunk of chunks) {
      rest = Buffer.concat([rest, chunk]);
      for (let end = rest.indexOf(0); end >= 0; end = rest.indexOf(0)) {
        const [, offset, length, mode, mtime, path = ""] =
          /^(-1|\d+) (\d+) (\d+) \d+ (\d+) (.+)$/s.exec(rest.toString("latin1", 0, end)) ?? [];
        if (/\/\.{0,2}\//.test(`/${path}/`)) throw new Error("it names a file outside its folder");
        const next = end + 1 + Number(length);
        if (rest.length < next) break;
        const copy = this.files.get(path)?.copy ?? `${this.stem}.${this.copies++}`;
        this.files.set(path, { copy, mode: Number(mode) & 0o777, mtimeMs: Number(mtime) * 1000 });
        if (Number(offset) >= 0) await endWith(copy, Number(offset), rest.subarray(end + 1, next));
        else await rm(copy, { force: true }).then(() => this.files.delete(path));
        rest = rest.subarray(next);
      }
      if (rest.length > longestRecord) break;
    }
    if (rest.length > 0) throw new Error("it is damaged");
  }
}

async function endWith(path: string, offset: number, bytes: Buffer): Promise<void> {
  const file = await open(path, "a");
  try {
    await file.truncate(offset);
    await file.appendFile(bytes);
  } finally {
    await file.close();
  }
}
