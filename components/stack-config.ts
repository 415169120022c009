import { existsSync, readFileSync } from "node:fs";
import * as pulumi from "@pulumi/pulumi";
import { isCollection, isMap, isScalar, parseDocument } from "yaml";
import { isRecord } from "../fleet/collections.ts";
import type { FleetArgs } from "./fleet.ts";

const namespace = "tpu-fleet:";
const keysWithEnv = ["quota", "deployments"].map((name) => namespace + name);
const textKeys = ["bucket", "namePrefix"];

/** Every key under `tpu-fleet:` in the stack's config, misspelt ones too. `Fleet` checks them. */
export function fleetConfig(): FleetArgs {
  const file = `Pulumi.${pulumi.getStack()}.yaml`;
  const source = existsSync(file) ? parseDocument(readFileSync(file, "utf8")).get("config") : undefined;
  const entries = Object.entries(pulumi.runtime.allConfig())
    .filter(([key]) => key.startsWith(namespace))
    .map(([key, text]) => {
      const name = key.slice(namespace.length);
      const written = isMap(source) ? (source.get(key, true) ?? source.get(name, true)) : undefined;
      if (hidesSecret(key, written))
        void pulumi.log.warn(
          `${key} holds a secret, and ${file} in this folder does not show which value it is. So it is not masked in logs and run: move it to tpu-fleet:secrets.`,
        );
      return [name, asWritten(textKeys.includes(name) ? text : parseJson(text), written)];
    });
  return Object.fromEntries(entries) as FleetArgs;
}

/** Pulumi names only the top key of a secret, as when the config comes from --config-file or an environment. */
function hidesSecret(key: string, written: unknown): boolean {
  const isMarked = process.env.PULUMI_CONFIG_SECRET_KEYS?.includes(`"${key}"`) ?? false;
  return isMarked && keysWithEnv.includes(key) && !JSON.stringify(written ?? "").includes('"secure":');
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/**
 * Pulumi loses two things on the way from the file: which values were secret, and how a number or date was
 * typed (`1.10` arrives as 1.1, `010` as 8). The file's syntax tree still has both.
 */
function asWritten(value: unknown, node: unknown): unknown {
  if (isMap(node) && node.has("secure")) return pulumi.secret(value);
  const child = (key: string | number): unknown => (isCollection(node) ? node.get(key, true) : undefined);
  if (Array.isArray(value)) return value.map((item, i) => asWritten(item, child(i)));
  if (isRecord(value))
    return Object.fromEntries(Object.entries(value).map(([k, inner]) => [k, asWritten(inner, child(k))]));
  const typed = isScalar(node) && node.type === "PLAIN" ? node.source : undefined;
  if (!typed || typed === String(value)) return value;
  // Only where it is the same value, since the config may have come from another file.
  const digits = typed.replaceAll("_", "");
  const sameNumber = typeof value === "number" && [Number(digits), Number.parseInt(digits, 8)].includes(value);
  const sameDate = /^\d{4}-\d\d-\d\d/.test(typed) && String(value).startsWith(typed.slice(0, 10));
  return sameNumber || sameDate || (typeof value === "boolean" && typed.toLowerCase() === String(value))
    ? typed
    : value;
}
