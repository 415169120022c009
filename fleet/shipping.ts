// Which roles and points an `up` gives today's files to. The others keep the files that they have.
import { digest } from "./collections.ts";
import { refusal, UserError } from "./errors.ts";
import type { Snapshot } from "./job.ts";
import type { Code, Desired, SweepCode } from "./ledger.ts";
import { narrowTo, pointsIn, splitSelectors } from "./points.ts";
import { codeOf, indexOf, type Role, roleIdOf, rolesOf } from "./roles.ts";
import { settingsOf } from "./runs.ts";
import type { HasSecrets } from "./secrets.ts";
import { restartingSettings } from "./specs.ts";
import { suggest } from "./text.ts";

/** What a person asks of an `up` besides the config. */
export interface Intent {
  /** The deployments to apply alone, or with `rerun` or `newCode` also roles and replicas. With none, it is the whole config. */
  readonly selectors: readonly string[];
  /** Even if that undoes what someone else has applied. */
  readonly overwrite?: boolean;
  readonly rerun?: boolean;
  readonly newCode?: boolean;
  readonly keepCode?: boolean;
  readonly discardResults?: boolean;
  readonly follow?: boolean;
}

export const deploymentsIn = ({ selectors }: Intent): string[] => [
  ...new Set(splitSelectors(selectors).names.map((selector) => selector.split("/")[0] ?? "")),
];

export function checkIntent({ selectors, rerun, newCode, keepCode }: Intent): void {
  if (newCode && keepCode) throw new UserError("Give --new-code or --keep-code, and not both.");
  const { names, conditions } = splitSelectors(selectors);
  if ((rerun || newCode) && names.length === 0)
    throw new UserError(
      `Name a deployment, a role or points, as in: tpu-fleet up lab/sweep --${rerun ? "rerun" : "new-code"}`,
    );
  if (conditions.length > 0 && !rerun && !newCode)
    throw new UserError(`up applies whole deployments: leave out ${conditions[0]}, or add --rerun or --new-code`);
  const narrow = names.find((selector) => selector.includes("/"));
  if (narrow && !rerun && !newCode)
    throw new UserError(`up applies whole deployments: write ${narrow.split("/")[0]}, or add --rerun or --new-code`);
}

/** With the points that they come to in place of selectors such as `lab/sweep LR=0.1`. */
export function withPointsNamed(intent: Intent, known: () => HasSecrets): Intent {
  const { names, conditions } = splitSelectors(intent.selectors);
  if (conditions.length === 0) return intent;
  const desired = known();
  const [roles, named] = [rolesOf(desired.config), { selectors: names }];
  refuseUnknown(roles, named);
  const replicas = roles.flatMap((role) => selectedOf(role, named));
  return { ...intent, selectors: narrowTo(replicas, conditions, pointsIn(desired)) };
}

const isWholly = ({ id, deployment }: Role, { selectors }: Intent): boolean =>
  selectors.length === 0 || selectors.includes(deployment) || selectors.includes(id);

export function selectedOf(role: Role, intent: Intent): readonly string[] {
  const named = new Set(intent.selectors);
  return isWholly(role, intent) ? role.replicas : role.replicas.filter((replica) => named.has(replica));
}

export function refuseUnknown(roles: readonly Role[], intent: Intent): void {
  const known = new Set(roles.flatMap(({ id, replicas }) => [id, ...replicas]));
  const unknown = intent.selectors.filter((selector) => selector.includes("/") && !known.has(selector));
  const ids = roles.map(({ id }) => id);
  if (unknown.length > 0)
    throw refusal(
      unknown.map((name) => `there is no role or replica "${name}": ${suggest(name, ids)}, or see tpu-fleet jobs`),
    );
}

function codeIn({ snapshots, commits, setupKeys }: Desired, role: string): Code | undefined {
  const snapshot = snapshots[role];
  return snapshot && { snapshot, commit: commits[role], setupKey: setupKeys?.[role] };
}

type Launch = NonNullable<SweepCode["sweeps"]>[string];

const launchOf = (role: Role, code: Code, { secrets }: Pick<Desired, "secrets">): Launch => ({
  ...code,
  runId: role.runId,
  settings: digest(settingsOf(role, secrets)),
  points: role.replicas.map(indexOf),
});

/** The next `sweeps`. */
export function sweepsOf(desired: Desired): SweepCode["sweeps"] {
  const sweeps = rolesOf(desired.config).flatMap((role) => {
    const code = role.points && codeIn(desired, role.id);
    return code ? [[role.id, launchOf(role, code, desired)]] : [];
  });
  return sweeps.length > 0 ? Object.fromEntries(sweeps) : undefined;
}

export interface Shipping {
  readonly intent: Intent;
  readonly author: string;
  readonly desired: Desired;
  readonly before?: Desired;
  /** From `before`, or from the stack's last fleet. */
  readonly launched: SweepCode;
  /** The ids of the roles that have had a run. */
  readonly begun: ReadonlySet<string>;
}

/** The code that the role has now. A new fleet has only that of its sweeps. */
export function storedCodeOf({ id, points, runId, workdir }: Role, { before, launched }: Shipping): Code | undefined {
  if (!workdir) return undefined;
  if (before) return codeIn(before, id);
  const launch = points && launched.sweeps?.[id];
  return launch?.runId === runId
    ? { snapshot: launch.snapshot, commit: launch.commit, setupKey: launch.setupKey }
    : undefined;
}

/** False if the role keeps its files whatever its folder holds. */
export function needsFolder(role: Role, shipping: Shipping): boolean {
  const { intent, begun } = shipping;
  if (!role.workdir || !role.enabled) return false;
  const isNamed = isWholly(role, intent) || selectedOf(role, intent).length > 0;
  return !storedCodeOf(role, shipping) || (isNamed && !(intent.keepCode && begun.has(role.id)));
}

type Choice =
  | { readonly ships: "role" }
  | { readonly ships: "points"; readonly points: readonly string[] }
  | { readonly ships: "nothing"; readonly why: string }
  | { readonly ships: "refused"; readonly why: string };

/** For a role whose folder differs from the files that it has. */
function chooseCode(role: Role, stored: Code, shipping: Shipping): Choice {
  const { intent, author, desired, before, launched, begun } = shipping;
  const { id, deployment } = role;
  if (!isWholly(role, intent))
    return role.points
      ? { ships: "points", points: selectedOf(role, intent) }
      : { ships: "nothing", why: `its replicas share their files: name ${id} to ship today's` };
  const owner = before?.authors?.[`deployments.${deployment}`]?.name ?? author;
  if (intent.selectors.length === 0 && owner !== author)
    return {
      ships: "nothing",
      why: `${owner} applied ${deployment} last. To ship yours, run: tpu-fleet up ${deployment}`,
    };
  const was = launched.sweeps?.[id];
  if (!role.points || !was || !begun.has(id) || was.runId !== role.runId || intent.rerun || intent.newCode)
    return { ships: "role" };
  const [now, had] = [launchOf(role, stored, desired), new Set(was.points)];
  const ways = `tpu-fleet up ${id} --new-code`;
  if (now.settings === was.settings && now.points.every((point) => had.has(point)))
    return {
      ships: "nothing",
      why: `a sweep keeps the code of its launch. To give today's to its unfinished points, run: ${ways}`,
    };
  const what = now.settings === was.settings ? "it has new points" : "its settings have changed";
  const why = `the files of ${id} differ from those of its launch, and ${what}, which the old code may not know of. Give its unfinished points today's files with ${ways}, or the old ones with tpu-fleet up --keep-code. For plain pulumi, set TPU_FLEET_NEW_CODE=${id} or TPU_FLEET_KEEP_CODE=1`;
  return { ships: "refused", why };
}

/** What becomes of one role's code. */
export interface Outcome {
  readonly role: Role;
  readonly code?: Code;
  /** Points that get `code` of their own, or with none, go back to the role's. */
  readonly own?: { readonly points: readonly string[]; readonly code?: Code };
  /** The snapshot that the folder differs from, and why the role keeps that, if it does. */
  readonly differs?: { readonly from: Snapshot; readonly why?: string };
  readonly refused?: string;
}

/** `today` has the folder of each role that `needsFolder`. */
export function withCode(
  shipping: Shipping,
  today: ReadonlyMap<Role, Code>,
): { desired: Desired; outcomes: Outcome[] } {
  const { desired: bare, launched } = shipping;
  const outcomes = rolesOf(bare.config).map((role) => outcomeOf(role, today.get(role), shipping));
  const refusals = outcomes.flatMap(({ refused }) => refused ?? []);
  if (refusals.length > 0) throw refusal(refusals);
  const byRole = <Key extends keyof Code>(key: Key): Record<string, NonNullable<Code[Key]>> =>
    Object.fromEntries(outcomes.flatMap(({ role, code }) => (code?.[key] ? [[role.id, code[key]]] : [])));
  const unlessEmpty = <T extends object>(some: T): T | undefined => (Object.keys(some).length > 0 ? some : undefined);
  const desired = {
    ...bare,
    snapshots: byRole("snapshot"),
    commits: byRole("commit"),
    setupKeys: unlessEmpty(byRole("setupKey")),
    pointCode: unlessEmpty(Object.fromEntries(outcomes.flatMap((each) => pointCodeOf(each, launched.pointCode)))),
  };
  return { desired: { ...desired, sweeps: sweepsOf(desired) }, outcomes };
}

function outcomeOf(role: Role, code: Code | undefined, shipping: Shipping): Outcome {
  const { desired, before, intent } = shipping;
  const [stored, everyPoint] = [storedCodeOf(role, shipping), { points: role.replicas }];
  if (!code || !stored) return code ? { role, code, own: everyPoint } : { role, code: stored };
  if (codeOf(stored.snapshot) === codeOf(code.snapshot)) {
    const was = before && rolesOf(before.config).find(({ id }) => id === role.id);
    const settings = restartingSettings(role, { ...desired, snapshots: { [role.id]: code.snapshot } });
    // A job that is not restarted keeps its FLEET_COMMIT.
    const isEdited = was && digest(settings) !== digest(restartingSettings(was, before));
    const isRenewed = intent.newCode || intent.rerun || (was && was.runId !== role.runId);
    const own = isRenewed ? { points: selectedOf(role, intent) } : undefined;
    return { role, code: isEdited ? code : { ...code, commit: stored.commit }, own };
  }
  const [choice, differs] = [chooseCode(role, stored, shipping), { from: stored.snapshot }];
  if (choice.ships === "role") return { role, code, differs, own: everyPoint };
  if (choice.ships === "points") return { role, code: stored, differs, own: { points: choice.points, code } };
  if (choice.ships === "refused") return { role, refused: choice.why };
  return { role, code: stored, differs: { ...differs, why: choice.why } };
}

function pointCodeOf({ role, code, own }: Outcome, before: Desired["pointCode"] = {}): [string, Code][] {
  if (!role.points || !code) return [];
  const renewed = new Set(own?.points);
  const kept = Object.entries(before).filter(([point]) => roleIdOf(point) === role.id && !renewed.has(point));
  return [...kept, ...[...renewed].flatMap((point): [string, Code][] => (own?.code ? [[point, own.code]] : []))];
}
