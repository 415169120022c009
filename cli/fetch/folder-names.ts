// What a replica's folder is called at home. A point's is named by its values, as in `lab.sweep.LR=0.1,SEED=2`.
import { existsSync } from "node:fs";
import { readdir, readFile, rename } from "node:fs/promises";
import { join } from "node:path";
import pLimit from "p-limit";
import { z } from "zod";
import { groupBy, parseJson } from "../../fleet/collections.ts";
import { distinctValues, type Points } from "../../fleet/points.ts";
import { fetchedMark, folderName } from "../../fleet/results.ts";
import { indexOf, roleIdOf } from "../../fleet/roles.ts";

const longestValues = 120;

/** Returns what names a replica's folder. Where its values would not tell a point from another, its number is added. */
export function folderNamer(points: Points): (replica: string) => string {
  const valuesOf = (replica: string): string => {
    const words = distinctValues(replica, points).map(([name, value]) => `${name}=${value.replace(/[^\w.+-]/g, "_")}`);
    return words.join().slice(0, longestValues);
  };
  const plainName = (replica: string): string => `${folderName(roleIdOf(replica))}.${valuesOf(replica)}`;
  // Some disks ignore case.
  const namesakes = groupBy(Object.keys(points), (replica) => plainName(replica).toLowerCase());
  return (replica) => {
    if (!valuesOf(replica)) return folderName(replica);
    const name = plainName(replica);
    return namesakes.get(name.toLowerCase())?.length === 1 ? name : `${name}.${indexOf(replica)}`;
  };
}

/** A point's name changes when its sweep gains a variable that differs. Its folder follows, or it would be there twice. */
export async function renameFolders(dir: string, names: ReadonlyMap<string, string>): Promise<void> {
  const wanted = new Set(names.values());
  const stems = [...new Set([...names.keys()].map((replica) => `${folderName(roleIdOf(replica))}.`))];
  const mayBeOld = (name: string): boolean =>
    !wanted.has(name) && !name.includes("@") && stems.some((stem) => name.startsWith(stem));
  const found = await readdir(dir).catch(() => []);
  if (found.filter((name) => wanted.has(name)).length === wanted.size) return;
  const ownerOf = async (old: string): Promise<[string, string]> => {
    const mark = await readFile(join(dir, old, fetchedMark), "utf8").catch(() => undefined);
    return [old, parseJson(z.object({ replica: z.string() }).parse, mark)?.replica ?? ""];
  };
  for (const [old, replica] of await pLimit(32).map(found.filter(mayBeOld), ownerOf)) {
    const name = names.get(replica);
    if (name && !existsSync(join(dir, name))) await rename(join(dir, old), join(dir, name));
  }
}
