// The top-level values of the small JSON files among a run's outputs. Its host packs those by themselves.
import { pipeline } from "node:stream/promises";
import { Parser, type ReadEntry } from "tar";
import { z } from "zod";
import type { ResultPart } from "../../cloud/storage/results.ts";
import { isRecord, parseJson } from "../../fleet/collections.ts";
import { mask } from "../../fleet/secrets.ts";
import { harmless } from "../../host/terminal-text.ts";

export const valuesSchema = z.record(z.string(), z.union([z.string(), z.number(), z.boolean(), z.null()]));
export type Values = Readonly<z.infer<typeof valuesSchema>>;

const mostValues = 50;
const mostBytes = 65 * 1024;

export const readValues = async (part: ResultPart): Promise<Values> => valuesIn(await filesIn(part));

export function safeValues(values: Values, secrets: readonly string[]): Values {
  const clean = (text: string): string => mask(harmless(text), secrets);
  // A number is masked only if it is a secret as a whole: a loss may have a PIN's digits in it by chance.
  const cleanValue = (value: Values[string]): Values[string] =>
    typeof value === "string" ? clean(value) : clean(String(value)) === "[secret]" ? "[secret]" : value;
  return Object.fromEntries(Object.entries(values).map(([key, value]) => [clean(key), cleanValue(value)]));
}

async function filesIn(part: ResultPart): Promise<Map<string, string>> {
  const files = new Map<string, Buffer[]>();
  const onReadEntry = (entry: ReadEntry): void => {
    const chunks: Buffer[] = [];
    if (entry.size <= mostBytes) files.set(entry.path, chunks);
    entry.on("data", (chunk) => entry.size <= mostBytes && chunks.push(chunk));
  };
  await pipeline(await part.open(), new Parser({ onReadEntry }));
  return new Map([...files].map(([path, chunks]) => [path, Buffer.concat(chunks).toString()]));
}

const stringOrNumber = /"(?:[^"\\]|\\.)*"|-?Infinity|NaN|-?\d[\d.eE+-]*/g;

/** Python writes a diverged loss as a bare NaN, and a 64-bit seed with more digits than a number here can hold. */
function quotedIfInexact(token: string): string {
  const isExact = /^-?\d+$/.test(token) ? Number.isSafeInteger(Number(token)) : Number.isFinite(Number(token));
  return isExact || token.startsWith('"') ? token : `"${token}"`;
}

/** By path. A name that an earlier file has too gets its own file's in front. */
export function valuesIn(files: ReadonlyMap<string, string>): Values {
  const values = new Map<string, Values[string]>();
  for (const path of [...files.keys()].sort()) {
    const text = files.get(path)?.replace(stringOrNumber, quotedIfInexact);
    const content = parseJson((value) => value, text);
    for (const [key, value] of Object.entries(isRecord(content) ? content : {}))
      if (value === null || typeof value === "string" || typeof value === "number" || typeof value === "boolean")
        values.set(values.has(key) ? `${path.replace("./", "")}:${key}` : key, value);
  }
  return Object.fromEntries([...values].slice(0, mostValues));
}
