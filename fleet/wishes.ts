// What the planner is told of a person's `up`, besides its config.
import { authorsAfter, changedUnseen, type Edit, rollbacks } from "./authors.ts";
import { isRecord } from "./collections.ts";
import { isEmpty } from "./config/fields.ts";
import { parseConfig } from "./config/parse.ts";
import { childOf, nameOf, type Path, valueAt, withValueAt } from "./config/tree.ts";
import { refusal, UserError } from "./errors.ts";
import type { Desired } from "./ledger.ts";
import { isNamed } from "./partial.ts";
import type { Doubt } from "./plan/doubts.ts";
import { rolesOf } from "./roles.ts";
import { deploymentsIn, type Intent, selectedOf } from "./shipping.ts";

export interface Wishes {
  /** Who asks. */
  readonly by: string;
  /** Replicas that are to get a new run. */
  readonly rerun: readonly string[];
  /** Deployments that are to get new runs if they have wholly finished on other files. */
  readonly rerunIfChanged: readonly string[];
  readonly discardsResults: boolean;
  readonly doubts: readonly Doubt[];
}

type DesiredEdit = Edit & { readonly before?: Desired; readonly after: Desired };

/** Signs the edit, and refuses one that would undo a colleague's. */
export function signed(edit: DesiredEdit, intent: Intent): { desired: Desired; wishes: Wishes; warnings: string[] } {
  const { selectors, overwrite } = intent;
  const undone = rollbacks(edit);
  if (undone.length > 0 && !overwrite) {
    const orName = selectors.length > 0 ? "" : ", or apply only what is yours: tpu-fleet up DEPLOYMENT";
    const lines = [
      refusal(undone).message,
      `Bring your copy up to date${orName}.`,
      "If you mean it, add --overwrite. For plain pulumi, set TPU_FLEET_OVERWRITE=1.",
    ];
    throw new UserError(lines.join("\n"));
  }
  const warnings = undone.map((line) => `Overwriting: ${line}.`);
  return { desired: { ...edit.after, authors: authorsAfter(edit) }, wishes: wishesOf(intent, edit), warnings };
}

function wishesOf(intent: Intent, edit: DesiredEdit): Wishes {
  const { config } = edit.after;
  const named = Object.keys(config.deployments).filter((name) => isNamed(name, deploymentsIn(intent)));
  return {
    by: edit.author.name,
    rerun: intent.rerun ? rolesOf(config).flatMap((role) => (role.enabled ? selectedOf(role, intent) : [])) : [],
    rerunIfChanged: intent.follow && !intent.rerun ? named : [],
    discardsResults: Boolean(intent.discardResults),
    doubts: intent.overwrite ? [] : doubtsOf(edit),
  };
}

/** Each costs a plan, though only in an edit that deletes a slice. */
const mostDoubts = 20;

/** The outermost paths at which the two differ. A list is one value. */
function differences(was: unknown, now: unknown, path: Path = []): Path[] {
  if (!isRecord(now) || !(isRecord(was) || was === undefined))
    return JSON.stringify(was ?? null) === JSON.stringify(now ?? null) ? [] : [path];
  const keys = Object.keys({ ...was, ...now });
  return keys.flatMap((key) => differences(childOf(was, key), childOf(now, key), [...path, key]));
}

/** To take one of these away may bring a finished run back, and no value says that more plainly. */
const isWorkSetting = (path: Path): boolean =>
  path[0] === "deployments" && ["env", "setup", "image", "dockerArgs"].includes(path[4] ?? "");

function doubtsOf(edit: DesiredEdit): Doubt[] {
  const { before, after } = edit;
  if (!before) return [];
  const without = (paths: readonly Path[]) => (): Desired | undefined => {
    const written = paths.reduce((tree, path) => withValueAt(tree, path, valueAt(before.written, path)), after.written);
    try {
      return {
        ...after,
        written,
        config: parseConfig(written),
        snapshots: { ...before.snapshots, ...after.snapshots },
      };
    } catch (error) {
      if (error instanceof UserError) return undefined;
      throw error;
    }
  };
  const changed = differences(before.written, after.written);
  const isBlank = (value: unknown): boolean => isEmpty(value) || (Array.isArray(value) && value.length === 0);
  const missing = changed.filter((path) => isBlank(valueAt(after.written, path)) && !isWorkSetting(path));
  const unseen = changedUnseen(edit);
  const stale = changed.filter((path) => unseen.has(path.join(".")));
  const orOverwrite = "If you mean it, add --overwrite. For plain pulumi, set TPU_FLEET_OVERWRITE=1";
  // Two values may each be enough to delete a slice, so that neither alone is seen to.
  const groups = (paths: Path[]): Path[][] => [
    ...paths.slice(0, mostDoubts).map((path) => [path]),
    ...(paths[1] ? [paths] : []),
  ];
  const names = (paths: readonly Path[]): string => paths.slice(0, 4).map(nameOf).join(", ");
  return [
    ...groups(missing).map((paths) => ({
      without: without(paths),
      what: `${names(paths)} is missing or empty`,
      fix: `put it back, or write the value that you mean. ${orOverwrite}`,
    })),
    ...groups(stale).map((paths) => ({
      without: () => without(paths)() ?? before,
      what: `${names(paths)} was changed by ${unseen.get(paths[0]?.join(".") ?? "")}, since your last up, and your copy has another value`,
      fix: `bring your copy up to date and run up, and then change it. ${orOverwrite}`,
    })),
  ];
}
