import { appendFileSync, mkdirSync, renameSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { readdir, readFile, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { Store } from "../../control/ports.ts";

/** The folder is not made until something is written, so that merely looking leaves nothing behind. */
export class FolderStore implements Store {
  constructor(
    readonly location: string,
    /** A folder that is ours alone is kept from other users, and from Git. */
    private readonly options: { readonly isPrivate?: boolean } = {},
  ) {}

  get(name: string): Promise<string | undefined> {
    return readFile(join(this.location, name), "utf8").catch(() => undefined);
  }

  async put(name: string, text: string): Promise<void> {
    const file = this.prepare(name);
    try {
      writeFileSync(`${file}.${process.pid}`, text);
      renameSync(`${file}.${process.pid}`, file);
    } finally {
      rmSync(`${file}.${process.pid}`, { force: true });
    }
  }

  async append(name: string, text: string): Promise<void> {
    const file = this.prepare(name);
    const sizeNow = (): number => statSync(file, { throwIfNoEntry: false })?.size ?? 0;
    const before = sizeNow();
    try {
      appendFileSync(file, text);
    } catch (error) {
      if (sizeNow() > before) truncateSync(file, before);
      throw error;
    }
  }

  async list(prefix: string): ReturnType<Store["list"]> {
    const folder = dirname(`${prefix}x`);
    const names = (await readdir(join(this.location, folder)).catch(() => [])).map((name) => join(folder, name));
    return names.sort().flatMap((name) => {
      const stats = name.startsWith(prefix) && statSync(join(this.location, name), { throwIfNoEntry: false });
      return stats ? { name, size: stats.size, stamp: String(stats.mtimeMs) } : [];
    });
  }

  remove(name: string): Promise<void> {
    return rm(join(this.location, name), { force: true });
  }

  /** Makes a file's folder, and returns the file's path. */
  prepare(name: string): string {
    const file = join(this.location, name);
    const { isPrivate } = this.options;
    if (mkdirSync(dirname(file), { recursive: true, mode: isPrivate ? 0o700 : 0o777 }) && isPrivate)
      writeFileSync(join(this.location, ".gitignore"), "*\n");
    return file;
  }
}
