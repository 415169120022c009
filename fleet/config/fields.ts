// The kinds of value that config is made of. Each accepts what people really type, and its error is the fix.
import parseDuration from "parse-duration";
import { z } from "zod";
import { accelerators, apiSpelling, findAccelerator } from "../accelerators.ts";
import { suggest } from "../text.ts";

class Fix {
  constructor(readonly text: string) {}
}

type Scalar = string | number | boolean;

/** What editors are told of a value, in JSON Schema's words. `choices` may be typed in any case. */
type Hint = z.core.JSONSchema.BaseSchema & { readonly choices?: readonly string[] };

/** A single value, read from its text. */
function scalar<Out, In extends Scalar = string>(
  expected: string,
  read: (typed: string) => Out | Fix | undefined,
  hint: Hint = {},
): z.ZodType<Out, In> {
  const isScalar = (value: unknown): boolean => ["string", "number", "boolean"].includes(typeof value);
  const given = z.custom<In>(isScalar, `use ${expected}`).meta({ ...hint, expected });
  return given.transform((value, context) => {
    const result = read(String(value));
    if (result !== undefined && !(result instanceof Fix)) return result;
    context.addIssue({ code: "custom", message: result instanceof Fix ? result.text : `use ${expected}` });
    return z.NEVER;
  });
}

export function matching(pattern: RegExp, expected: string): z.ZodType<string, string | number> {
  return scalar(expected, (typed) => (pattern.test(typed.trim()) ? typed.trim() : undefined));
}

export const anyText = scalar<string, Scalar>("text, a number or a boolean", (typed) =>
  typed.includes("\0") ? new Fix("remove the NUL character") : typed,
);
export const word = matching(/^\S+$/, "one word, without spaces");
// A carriage return from a Windows editor would become part of each line's last word.
export const script = anyText.transform((typed) => typed.replaceAll("\r\n", "\n"));

export const innerPath = scalar<string>("a path or glob in the job's folder, such as out/*.json", (typed) =>
  /^[/~$]|(^|\/)\.\.(\/|$)|^gs:|^$|\p{Cc}/u.test(typed.trim()) ? undefined : typed.trim().replace(/^(\.\/)+(?=.)/, ""),
);

/** The fix never shows it, since it is a secret. */
export const url = matching(/^https?:\/\/[^\s/]\S*$/, "a URL that begins with https://").refine(
  (typed) => URL.canParse(typed),
  "use a whole URL",
);

export function whole(least: number, most: number): z.ZodType<number, number | string> {
  return scalar(
    `a whole number from ${least} to ${most}`,
    (typed) => {
      const number = /^\s*\d/.test(typed) ? Number(typed.replace(/[_,](?=\d{3})/g, "")) : Number.NaN;
      return Number.isInteger(number) && number >= least && number <= most ? number : undefined;
    },
    { type: ["integer", "string"], minimum: least, maximum: most, pattern: "^\\s*\\d" },
  );
}

export const flag = scalar<boolean, boolean | string>(
  "true or false",
  (typed) => {
    if (/^(true|yes|on)$/i.test(typed.trim())) return true;
    return /^(false|no|off)$/i.test(typed.trim()) ? false : undefined;
  },
  { type: ["boolean", "string"], choices: ["true", "yes", "on", "false", "no", "off"] },
);

export function oneOf<const T extends string>(choices: readonly T[]): z.ZodType<T, string> {
  const plain = (text: string): string => text.toLowerCase().replace(/[-_ ]/g, "");
  return scalar(
    `one of ${choices.join(", ")}`,
    (typed) => choices.find((choice) => plain(choice) === plain(typed)) ?? new Fix(suggest(typed, choices)),
    { type: ["string"], choices },
  );
}

/** Milliseconds in `90s`, `1.5h` or `1h30m`. A bare number is seconds. */
export function readDuration(typed: string): number | undefined {
  const text = typed.trim().replace(/^[\d.]+$/, "$&s");
  const wellFormed = /^(\d*\.?\d+ ?(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?) ?)+$/i.test(text);
  return wellFormed ? Math.round(parseDuration(text) ?? 0) : undefined;
}

export function duration(leastMs: number): z.ZodType<number, string | number> {
  return scalar(
    "a duration such as 90s, 5m or 1.5h",
    (typed) => {
      const ms = readDuration(typed);
      if (ms === undefined || (ms >= leastMs && ms <= 7 * 86_400_000)) return ms;
      return new Fix(`use a duration from ${leastMs}ms to 7d`);
    },
    { type: ["number", "string"], pattern: "^\\s*[\\d.]" },
  );
}

export const share = scalar<number, string | number>("a percentage from 0% to 100%", (typed) => {
  const [, digits, percent] = /^(\d*\.?\d+) ?(%?)$/.exec(typed.trim()) ?? [];
  if (digits === "1" && !percent) return new Fix("write 1% or 100%");
  const fraction = percent || Number(digits) > 1 ? Number(digits) / 100 : Number(digits);
  return fraction <= 1 ? fraction : undefined;
});

/** 0.1.0 dropped whatever followed the day, and its ledgers must open, so a time that is unclear is refused later. */
export const dayOrMoment = scalar<string>(
  "a date such as 2027-02-15, or a moment such as 2027-02-15T18:00:00Z",
  (typed) => {
    const day = /^\d{4}-\d\d-\d\d(?=$|[ T])/i.exec(typed.trim())?.[0] ?? "";
    return z.iso.date().safeParse(day).success ? (readDayOrMoment(typed) ?? day) : undefined;
  },
);

/** A day as it is, and a moment in UTC. A time must say what zone it is in. */
export function readDayOrMoment(typed: string): string | undefined {
  // The second form is what Pulumi makes of an unquoted date.
  const day = /^(\d{4}-\d\d-\d\d)( 00:00:00 \+0000 UTC)?$/.exec(typed.trim())?.[1];
  const moment = /^(\S{10})[ T](\d\d:\d\d(?::\d\d)?)(?:\.\d+)? ?(?:Z|UTC|([+-]\d\d):?(\d\d)?(?: \S+)?)$/i.exec(
    typed.trim(),
  );
  if (day || !moment) return day;
  const [, date, time, hours = "+00", minutes = "00"] = moment;
  const at = Date.parse(`${date}T${time}${hours}:${minutes}`);
  return Number.isNaN(at) ? undefined : new Date(at).toISOString().replace(".000", "");
}

export const zone = scalar<string>(
  "a zone such as us-central2-b",
  (typed) => {
    const name = typed.trim().toLowerCase();
    if (/^[a-z]+-[a-z]+\d+$/.test(name)) return new Fix(`that is a region: name one of its zones, such as ${name}-a`);
    return /^[a-z]+-[a-z]+\d+-[a-z][a-z0-9]*$/.test(name) ? name : undefined;
  },
  { type: ["string"] },
);

export const accelerator = scalar(
  "an accelerator type such as v4-8",
  (typed) => {
    const found = findAccelerator(typed);
    if (found) return found;
    const name = apiSpelling(typed);
    const kin = accelerators.filter(({ family }) => name.split("-")[0] === family);
    const types = (kin.length > 0 ? kin : accelerators).map(({ type }) => type);
    return new Fix(suggest(name, types));
  },
  { type: ["string"], examples: accelerators.map(({ type }) => type) },
);

/** `5` or `5-10`, as its two ends. */
export const numberRun = scalar<[number, number], string | number>("a slice number, or a run such as 5-10", (typed) => {
  const [, first, last = first] = /^(\d+)(?: ?(?:-|\.\.) ?(\d+))?$/.exec(typed.trim()) ?? [];
  return Number(first) >= 1 && Number(last) >= Number(first) ? [Number(first), Number(last)] : undefined;
});

/** A list, or its one item alone. */
export function list<T extends z.ZodType>(item: T): z.ZodType<z.output<T>[], z.input<T> | readonly z.input<T>[]> {
  return z.preprocess(
    (value: z.input<T> | readonly z.input<T>[]) => (Array.isArray(value) ? value : [value]),
    z.array(item),
  ) as z.ZodType<z.output<T>[], z.input<T> | readonly z.input<T>[]>;
}

/** It has no prototype, so that looking up a name such as `constructor` finds only what the user wrote. */
export function map<T extends z.ZodType>(keys: RegExp, keyFix: string, value: T): z.ZodRecord<z.ZodString, T> {
  return z
    .record(z.string().regex(keys, keyFix), value, "use a map of names to values")
    .overwrite((entries) => Object.assign(Object.create(null), entries));
}

/** An empty YAML value arrives as null. */
export const textOrEmpty = anyText.nullish().transform((value) => value ?? "");

export const variables = map(
  /^(?!FLEET_)[A-Za-z_]\w*$/,
  "name a variable with letters, digits and _; FLEET_ names are set by the fleet",
  textOrEmpty,
);

/**
 * A map with fixed keys. An unknown key is a mistake, and an empty value means the default.
 * `refusals` explains keys that people expect and that cannot be honoured.
 */
export function section<Shape extends z.ZodRawShape>(
  shape: Shape,
  refusals: Readonly<Record<string, string>> = {},
): z.ZodPreprocess<z.ZodObject<Shape, z.core.$strict>, z.input<z.ZodObject<Shape, z.core.$strict>>> {
  const fixFor = (key: string): string =>
    Object.hasOwn(refusals, key) ? `${refusals[key]}` : `unknown key: ${suggest(key, Object.keys(shape))}`;
  const object = z.strictObject(shape, {
    // One line for each key, which `parseConfig` pairs up again.
    error: (issue) => (issue.code === "unrecognized_keys" ? issue.keys.map(fixFor).join("\n") : "use a map of keys"),
  });
  return z.preprocess((value: z.input<typeof object>): unknown => {
    if (typeof value !== "object" || Array.isArray(value)) return value;
    const entries = Object.entries(value ?? {});
    return Object.fromEntries(entries.filter(([key, inner]) => !(Object.hasOwn(shape, key) && isEmpty(inner))));
  }, object);
}

export const isEmpty = (value: unknown): boolean => value === undefined || value === null || value === "";
