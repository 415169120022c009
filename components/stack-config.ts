// The fleet's arguments from the stack's config: Pulumi's values, with what it lost put back from the files.
import * as pulumi from "@pulumi/pulumi";
import { isRecord } from "../fleet/collections.ts";
import { isReading, keepSpellings, readsAs } from "../fleet/config/spelling.ts";
import { type Entry, strayKeys } from "../fleet/config/strays.ts";
import { childOf, isEnv, isInMatrix, mapChildren, nameOf, type Path } from "../fleet/config/tree.ts";
import { refusal } from "../fleet/errors.ts";
import type { Written } from "../fleet/partial.ts";
import { type ConfigFiles, configFiles } from "../stack/config-files.ts";
import { projectRoot } from "../stack/project.ts";
import type { FleetArgs } from "./fleet.ts";

const namespace = "tpu-fleet:";
const keysWithEnv = ["quota", "deployments"].map((name) => namespace + name);
const textKeys = ["bucket", "namePrefix"];

/** What `fleetConfig` saw besides the values. It refuses nothing itself, because a repair calls it too. */
interface Remarks {
  readonly entries: readonly Entry[];
  readonly unquoted: Set<string>;
}

let remarks: Remarks = { entries: [], unquoted: new Set() };

/** Every key under `tpu-fleet:` in the stack's config, misspelt ones too. `Fleet` checks them. */
export function fleetConfig(): FleetArgs {
  const files = configFiles(pulumi.getRootDirectory() || projectRoot(), pulumi.getStack());
  const config = pulumi.runtime.allConfig();
  const typed = typedValues(files);
  remarks = { entries: entriesOf(files, config), unquoted: new Set() };
  const entries = Object.entries(config)
    .filter(([key]) => key.startsWith(namespace))
    .map(([key, text]) => {
      const name = key.slice(namespace.length);
      if (hidesSecret(key, typed.get(key)))
        void pulumi.log.warn(
          `${key} holds a secret, and ${files.stack.name} does not show which value it is. So it is not masked in logs and run: move it to tpu-fleet:secrets.`,
        );
      return [name, asTyped(textKeys.includes(name) ? text : parseJson(text), typed.get(key), [name])];
    });
  return Object.fromEntries(entries) as FleetArgs;
}

/** The config as its author meant it: with no key gone astray, and with no edit that is only a spelling. */
export async function asMeant(
  given: unknown,
  before: Omit<Written, "secrets"> | undefined,
): Promise<Omit<Written, "secrets">> {
  const strays = strayKeys(remarks.entries, pulumi.getProject(), given);
  if (strays.length > 0) throw refusal(strays);
  const { notes, ...meant } = keepSpellings(given, before, remarks.unquoted);
  for (const note of notes.slice(0, 20)) await pulumi.log.warn(note);
  return meant;
}

const fullKey = (key: string): string => (key.includes(":") ? key : `${pulumi.getProject()}:${key}`);
const isInside = ({ isOutside }: Entry): boolean => !isOutside;

/** By full key. The stack's value takes the place of the project's. */
function typedValues({ project, stack }: ConfigFiles): Map<string, unknown> {
  const defaults = project
    .entries()
    .map((entry) => ({ ...entry, value: childOf(entry.value, "default") ?? childOf(entry.value, "value") }));
  return new Map([...defaults, ...stack.entries()].filter(isInside).map(({ key, value }) => [fullKey(key), value]));
}

/** The stack file's keys in their order, and then those that came from elsewhere. */
function entriesOf({ project, stack }: ConfigFiles, config: Readonly<Record<string, string>>): Entry[] {
  const keysOf = (entries: Entry[]): Set<string> => new Set(entries.filter(isInside).map(({ key }) => fullKey(key)));
  const [declared, inFile] = [keysOf(project.entries()), keysOf(stack.entries())];
  const entries: Entry[] = [
    ...stack.entries(),
    ...project.entries().filter(({ key, isOutside }) => isOutside && key.includes(":")),
    ...Object.entries(config).flatMap(([key, text]) => (inFile.has(key) ? [] : { key, value: parseJson(text) })),
  ];
  return entries.map((entry) => ({ ...entry, hasUse: entry.hasUse || declared.has(fullKey(entry.key)) }));
}

/** Pulumi names only the top key of a secret, as when the config comes from --config-file or an environment. */
function hidesSecret(key: string, typed: unknown): boolean {
  const isMarked = process.env.PULUMI_CONFIG_SECRET_KEYS?.includes(`"${key}"`) ?? false;
  return isMarked && keysWithEnv.includes(key) && !JSON.stringify(typed ?? "").includes('"secure":');
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/**
 * Pulumi loses two things on the way from the file: which values were secret, and how a value without quotes was
 * typed (`1.10` arrives as 1.1, `010` as 8, `~` as null).
 */
function asTyped(value: unknown, typed: unknown, path: Path): unknown {
  if (isRecord(typed) && Object.keys(typed).join() === "secure") return pulumi.secret(value);
  if (typeof value === "object" && value)
    return mapChildren(value, (child, key) => asTyped(child, childOf(typed, key), [...path, key]));

  const name = nameOf(path);
  const isVariable = isEnv(path.slice(0, -1)) || (isInMatrix(path) && path.length > 5);
  // Only where it is the same value, since the config may have come from another file.
  if (typeof typed !== "string" || !readsAs(typed, value)) {
    if (isVariable && isReading(value) && value !== null && typeof value !== "boolean")
      void pulumi.log.warn(
        `${name} is not from the stack's own file, so the job gets it as Pulumi read it, ${value}. Put it in quotes.`,
      );
    return value;
  }
  if (isReading(value) || typed !== value) remarks.unquoted.add(name);
  // Outside `env`, a null means the default.
  if (value === null) return isVariable && typed ? typed : null;
  return typed === String(value) ? value : typed;
}
