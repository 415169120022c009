// Pulumi reads an unquoted value as a number, date, boolean or null, and forgets how it was typed. A job wants the text.

import { digest, groupBy } from "../collections.ts";
import type { Desired } from "../ledger.ts";
import { once } from "../memo.ts";
import { childOf, isInMatrix, mapChildren, nameOf, type Path, valueAt } from "./tree.ts";

type Reading = string | number | bigint | boolean | null;

const timestamp =
  /^(\d{4})-(\d\d?)-(\d\d?)(?:[Tt ]+(\d\d?):(\d\d?):(\d\d?(?:\.\d+)?) ?(?:Z|([+-]\d\d):?(\d\d))?(?: \S+)?)?$/;
const pulumiTimestamp = /^\d{4}-\d\d-\d\d [\d:.]+ [+-]\d{4} \S+$/;

/** What Pulumi's YAML parser makes of this text when it is not quoted. */
function readingOf(text: string): Reading {
  if (/^(|~|null|Null|NULL)$/.test(text)) return null;
  if (/^(true|True|TRUE|false|False|FALSE)$/.test(text)) return /^t/i.test(text);
  const moment = timestamp.exec(text);
  if (moment) return `moment ${moment.slice(1).map((part) => Number(part ?? 0))}`;

  const [, sign, digits = ""] = /^([+-]?)([\d.].*)$/.exec(text.replace(/(?<=.)_/g, "")) ?? [];
  if (/^(0x[\da-f]+|0o?[0-7]+|0b[01]+|\d+)$/i.test(digits)) {
    const whole = BigInt(digits.replace(/^0(?=[0-7]+$)/, "0o")) * (sign === "-" ? -1n : 1n);
    if (-(2n ** 63n) <= whole && whole < 2n ** 64n) return whole;
  }
  if (!/^(\.\d+|\d+\.?\d*)(e[+-]?\d+)?$/i.test(digits)) return text;
  const number = Number(sign + digits);
  return Number.isSafeInteger(number) ? BigInt(number) : number;
}

const textOf = (value: unknown): string => String(value ?? "");
const isScalar = (value: unknown): boolean => value === null || (typeof value !== "object" && value !== undefined);

/** Whether Pulumi could have made `value` of this text. */
export function readsAs(text: string, value: unknown): boolean {
  const reading = readingOf(text);
  // JSON has rounded a large integer by the time that it gets here.
  if (typeof value === "number" && typeof reading === "bigint") return Number(reading) === value;
  return isScalar(value) && reading === readingOf(textOf(value));
}

/** Whether Pulumi has passed on its reading of a value, rather than its text. */
export function isReading(value: unknown): boolean {
  return typeof value === "string" ? pulumiTimestamp.test(value) : isScalar(value);
}

/** Whether `pulumi config set`, which writes the whole file anew, spells a value like this. */
function isPulumiSpelling(text: string): boolean {
  const reading = readingOf(text);
  if (typeof reading === "string") return pulumiTimestamp.test(text);
  const size = Math.abs(Number(reading));
  const exponential = Number(reading)
    .toExponential()
    .replace(/(?<=e[+-])\d$/, "0$&");
  return text === String(reading) || (text === exponential && (size < 1e-4 || size >= 1e6));
}

/** The same for two values that differ only in spelling. */
export function meaningOf(value: unknown): string {
  const read = (inner: unknown): unknown => {
    if (!isScalar(inner)) return mapChildren(inner, read);
    const reading = readingOf(textOf(inner));
    return typeof reading === "bigint" ? Number(reading) : reading;
  };
  return digest([read(value)]);
}

/** The config with nothing left in it but the values that Pulumi could respell, and that are no secret. */
export function spellingsIn({ written, secrets }: Pick<Desired, "written" | "secrets">): unknown {
  const keep = (value: unknown): unknown => {
    if (!isScalar(value)) return mapChildren(value, keep);
    return typeof value === "string" && readingOf(value) !== value && !secrets.includes(value) ? value : undefined;
  };
  return { deployments: keep(childOf(written, "deployments")) };
}

type Spelt = Pick<Desired, "written" | "lostSpellings">;

/**
 * Keeps each stored value that nobody has edited, so that no job restarts for a spelling: one that Pulumi has since
 * respelt in the file, and one that was stored as Pulumi read it. Only `unquoted` values can be either.
 */
export function keepSpellings(
  given: unknown,
  stored: Spelt | undefined,
  unquoted: ReadonlySet<string>,
): Spelt & { readonly notes: string[] } {
  const notes: string[] = [];
  let lostSpellings: true | undefined;
  const grouped = once((items: unknown[]) => groupBy(items, meaningOf));
  const matrixValues = once((role: string) =>
    once((name: string | undefined) => {
      const grids = [valueAt(stored?.written, role.split("\n"))].flat();
      return grids.flatMap((grid) => childOf(grid, name ?? "") ?? []);
    }),
  );
  /** A list's items may have been moved, and a matrix's values may have been moved to another of its maps. */
  const byMeaning = (path: Path, parent: unknown): ReadonlyMap<string, unknown[]> => {
    const variable = path.slice(5).find((key) => !/^\d+$/.test(key));
    const items = isInMatrix(path) ? matrixValues(path.slice(0, 5).join("\n"))(variable) : parent;
    return Array.isArray(items) ? grouped(items) : new Map();
  };
  const visit = (now: unknown, was: unknown, path: Path): unknown => {
    if (!isScalar(now)) {
      const earlier = (child: unknown, key: string): unknown => {
        const alike = (isScalar(child) && byMeaning([...path, key], was).get(meaningOf(child))) || [];
        return alike.find((each) => textOf(each) === textOf(child)) ?? alike[0] ?? childOf(was, key);
      };
      return mapChildren(now, (child, key) => visit(child, earlier(child, key), [...path, key]));
    }
    const name = nameOf(path);
    const [typed, kept] = [textOf(now), textOf(was)];
    if (unquoted.has(name) && typed === "null" && was === undefined)
      notes.push(`${name} is null, and the job gets that word. Write "" for an empty value.`);
    if (!unquoted.has(name) || typed === kept || !readsAs(typed, was)) return now;
    const isLost = stored?.lostSpellings && isReading(was);
    if (!isLost && !isPulumiSpelling(typed)) return now;
    if (isLost) lostSpellings = true;
    const why = isLost ? "an earlier tpu-fleet read it so" : "Pulumi respells values when it saves the file";
    // A secret may also be written in plain text.
    const [shown, shownKept] = path[0] === "secrets" ? ["respelt", "as it was"] : [typed, JSON.stringify(kept)];
    notes.push(`${name} is ${shown}, and stays ${shownKept}, because ${why}. Write the one that you mean in quotes.`);
    return was;
  };
  return { written: visit(given, stored?.written, []), lostSpellings, notes };
}
