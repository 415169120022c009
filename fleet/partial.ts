// `up DEPLOYMENT…`: those deployments from the file, and the rest of the fleet as the ledger has it.

import { isRecord } from "./collections.ts";
import { partsOf, withParts } from "./config/parts.ts";
import { meaningOf } from "./config/spelling.ts";
import { childOf, valueAt } from "./config/tree.ts";
import { refusal } from "./errors.ts";
import type { Desired } from "./ledger.ts";
import { registryOf } from "./specs.ts";
import { suggest } from "./text.ts";

export type Written = Pick<Desired, "written" | "lostSpellings" | "secrets">;

export interface Merged extends Written {
  /** The parts that are the file's. Absent if all are. */
  readonly taken?: ReadonlySet<string>;
  /** Parts other than deployments in which the file differs, and which stay as they were. */
  readonly passedOver: readonly string[];
}

const keysOf = (value: unknown): string[] => Object.keys(isRecord(value) ? value : {});
const deploymentsOf = (written: unknown): string[] => keysOf(childOf(written, "deployments"));

/** With no names, it is the whole file. */
export function onlyDeployments(names: readonly string[], file: Written, before: Written | undefined): Merged {
  if (names.length === 0) return { ...file, passedOver: [] };
  const known = [...new Set([file, before].flatMap((each) => deploymentsOf(each?.written)))];
  const unknown = names.filter((name) => !known.includes(name));
  if (unknown.length > 0)
    throw refusal(
      unknown.map((name) => `there is no deployment "${name}": ${suggest(name.split("/")[0] ?? "", known)}`),
    );
  const partOf = (name: string): string => `deployments.${name}`;
  const others = known.filter((name) => !names.includes(name));
  if (!before) return { ...file, written: withParts(file.written, {}, new Set(others.map(partOf))), passedOver: [] };

  const [ours, theirs] = [partsOf(file.written), partsOf(before.written)];
  const shared = usedBy(others, before.written);
  const own = usedBy(names, file.written).filter((part) => ours.has(part) && !shared.includes(part));
  const taken = new Set([...names.map(partOf), ...own]);
  const written = withParts(before.written, file.written, taken);
  const passedOver = [...ours].flatMap(([part, value]) =>
    part.startsWith("deployments.") || taken.has(part) || meaningOf(value) === meaningOf(theirs.get(part)) ? [] : part,
  );
  const secrets = secretsIn(written, before.secrets, file.secrets);
  return { written, lostSpellings: before.lostSpellings, secrets, taken, passedOver };
}

/** The pools, secrets and logins of those deployments' roles. It reads config that has yet to be checked. */
function usedBy(deployments: readonly string[], written: unknown): string[] {
  const listOf = (value: unknown): string[] => [value ?? []].flat().map(String);
  return deployments.flatMap((deployment) => {
    const roles = valueAt(written, ["deployments", deployment, "roles"]);
    return keysOf(roles).flatMap((name) => {
      const setting = (key: string): string[] => listOf(valueAt(roles, [name, key]));
      const isPlaced = setting("pool").length + setting("alongside").length > 0;
      return [
        ...(isPlaced ? setting("pool") : keysOf(childOf(written, "quota"))).map((pool) => `quota.${pool}`),
        ...setting("secrets").map((secret) => `secrets.${secret}`),
        ...setting("image").map((image) => `registries.${registryOf(image)}`),
      ];
    });
  });
}

/** Whatever either side marked, and is still there. */
function secretsIn(written: unknown, stored: readonly string[], fromFile: readonly string[]): string[] {
  const valuesOf = (value: unknown): string[] =>
    typeof value === "object" && value ? Object.values(value).flatMap(valuesOf) : [String(value)];
  const values = new Set(valuesOf(written));
  return [...stored, ...fromFile.filter((each) => !stored.includes(each))].filter((each) => values.has(each)).sort();
}

export const isNamed = (deployment: string, names: readonly string[]): boolean =>
  names.length === 0 || names.includes(deployment);
