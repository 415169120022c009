// `up DEPLOYMENT…`: those deployments from the file, and the rest of the fleet as the ledger has it.

import { isRecord } from "./collections.ts";
import { partsOf, withParts } from "./config/parts.ts";
import { meaningOf } from "./config/spelling.ts";
import { childOf, valueAt, withValueAt } from "./config/tree.ts";
import { refusal } from "./errors.ts";
import type { Desired } from "./ledger.ts";
import { registryOf } from "./specs.ts";
import { suggest } from "./text.ts";

export type Written = Pick<Desired, "written" | "lostSpellings" | "secrets">;

export interface Merged extends Written {
  /** The parts that are the file's. Absent if all are. */
  readonly taken?: ReadonlySet<string>;
  /** Parts in which the file differs, and which stay as they were. */
  readonly passedOver: readonly string[];
  /** Pools that the file lacks and no role uses, and which stay all the same. */
  readonly abandoned: readonly string[];
}

const keysOf = (value: unknown): string[] => Object.keys(isRecord(value) ? value : {});
const deploymentsOf = (written: unknown): string[] => keysOf(childOf(written, "deployments"));

/** With no selectors, it is the whole file. One for a role takes only that role, and one for a replica takes nothing. */
export function onlySelected(selectors: readonly string[], file: Written, before: Written | undefined): Merged {
  if (selectors.length === 0) return { ...file, passedOver: [], abandoned: [] };
  const names = selectors.map((selector) => selector.split("/")[0] ?? "");
  const known = [...new Set([file, before].flatMap((each) => deploymentsOf(each?.written)))];
  const unknown = names.filter((name) => !known.includes(name));
  if (unknown.length > 0)
    throw refusal(
      unknown.map((name) => `there is no deployment "${name}": ${suggest(name.split("/")[0] ?? "", known)}`),
    );
  const partOf = (name: string): string => `deployments.${name}`;
  const others = known.filter((name) => !names.includes(name));
  if (!before)
    return {
      ...file,
      written: withParts(file.written, {}, new Set(others.map(partOf))),
      passedOver: [],
      abandoned: [],
    };

  const ours = partsOf(file.written);
  const whole = names.filter((name) => selectors.includes(name));
  const shared = usedBy(
    known.filter((name) => !whole.includes(name)),
    before.written,
  );
  const used = [...usedBy(whole, file.written), ...usedBy(whole, before.written)];
  const taken = new Set([...whole.map(partOf), ...used.filter((part) => ours.has(part) && !shared.includes(part))]);
  let written = withParts(before.written, file.written, taken);
  for (const [name = "", role, replica] of selectors.map((selector) => selector.split("/"))) {
    const path = ["deployments", name, "roles", role ?? ""];
    const own = role && !replica ? valueAt(file.written, path) : undefined;
    if (own) written = withValueAt(written, path, own);
    if (role) taken.add(partOf(name));
  }
  const [applied, inUse] = [partsOf(written), usedBy(deploymentsOf(written), written)];
  const isOthers = (part: string): boolean => part.startsWith("deployments.") && !taken.has(part);
  const passedOver = [...ours].flatMap(([part, value]) =>
    isOthers(part) || meaningOf(value) === meaningOf(applied.get(part)) ? [] : part,
  );
  const abandoned = [...applied].flatMap(([part, pool]) => {
    const bills =
      part.startsWith("quota.") && `${childOf(pool, "count")}` !== "0" && childOf(pool, "idle") !== "release";
    return bills && !ours.has(part) && !inUse.includes(part) ? part : [];
  });
  const secrets = secretsIn(written, before.secrets, file.secrets);
  return { written, lostSpellings: before.lostSpellings, secrets, taken, passedOver, abandoned };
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
