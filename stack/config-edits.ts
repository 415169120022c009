// Adds keys to a stack's file by inserting text, so that every comment and spelling stays as it was typed.
import { isMap, isNode, isScalar, type Pair, parseDocument, type YAMLMap } from "yaml";
import type { Setting } from "../fleet/setup/bootstrap.ts";

/** Undefined if the key is there already, or if its place is not a map that is written out there. */
export function withSetting(text: string, { path: [top, ...rest], value }: Setting): string | undefined {
  const path = ["config", `tpu-fleet:${top}`, ...rest];
  const key = path.pop() ?? "";
  const map = parseDocument(text, { schema: "failsafe" }).getIn(path, true);
  if (!isMap(map) || map.has(key) || map.items.length === 0) return undefined;
  const entry = `${key}: ${typeof value === "string" ? plain(value) : `[${value.map(plain).join(", ")}]`}`;
  const [at, inserted] = map.flow ? inFlow(map, entry) : inBlock(text, map, entry);
  return text.slice(0, at) + inserted + text.slice(at);
}

const plain = (word: string): string => (/^[a-z][\w@./:-]*-[\w@./:-]*\w$/.test(word) ? word : JSON.stringify(word));

const startOf = ({ key }: Pair): number => (isNode(key) && key.range?.[0]) || 0;
const endOf = ({ key, value }: Pair): number => [value, key].find(isNode)?.range?.[1] ?? 0;

function inFlow({ items }: YAMLMap, entry: string): [number, string] {
  return [Math.max(...items.map(endOf)), `, ${entry}`];
}

/** After the last key that takes one line. Failing that, first. */
function inBlock(text: string, { items, range }: YAMLMap, entry: string): [number, string] {
  const first = range?.[0] ?? 0;
  const newLine = `${text.includes("\r\n") ? "\r\n" : "\n"}${" ".repeat(first - text.lastIndexOf("\n", first) - 1)}`;
  const oneLiner = items.findLast(
    (pair) => isScalar(pair.value) && !text.slice(startOf(pair), endOf(pair)).includes("\n"),
  );
  if (!oneLiner) return [first, entry + newLine];
  const end = endOf(oneLiner);
  return [end + text.slice(end).search(/\r?\n|$/), newLine + entry];
}
