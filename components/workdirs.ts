// Names each role's snapshot, and stores it once the plan has passed its checks.
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { resolve } from "node:path";
import type { Google } from "../cloud/google.ts";
import type { Files } from "../cloud/storage/files.ts";
import type { Contents } from "../cloud/workdir/contents.ts";
import { digest, range } from "../fleet/collections.ts";
import { UserError } from "../fleet/errors.ts";
import type { Snapshot } from "../fleet/job.ts";
import type { Desired } from "../fleet/ledger.ts";
import { once } from "../fleet/memo.ts";
import { oldRulesOf } from "../fleet/old-rules.ts";
import { isNamed, withKeptCode } from "../fleet/partial.ts";
import { type Role, rolesOf, workOf } from "../fleet/roles.ts";
import { secretsOf } from "../fleet/secrets.ts";
import { restartingSettings } from "../fleet/specs.ts";
import { filterOf } from "../stack/project-filter.ts";

export interface Shipment {
  readonly desired: Desired;
  /** What will not arrive as its author would expect. */
  readonly warnings?: readonly string[];
  readonly store?: (google: Google, store: Files) => Promise<void>;
}

interface Packed extends Contents {
  readonly folder: string;
  readonly snapshot: Snapshot;
}

// The packing code is loaded only by the runs that have a folder to ship.
const listing = (): Promise<typeof import("../cloud/workdir/contents.ts")> => import("../cloud/workdir/contents.ts");
const packing = (): Promise<typeof import("../cloud/workdir/snapshot.ts")> => import("../cloud/workdir/snapshot.ts");

const folderOf = (role: Role): string => resolve((role.workdir ?? "").replace(/^~(?=\/|$)/, homedir()));
const subjectOf = (role: Role, key: "workdir" | "setupInputs" = "workdir"): string =>
  `tpu-fleet:deployments.${role.deployment}.roles.${role.name}.${key} is ${JSON.stringify(role[key])}`;

/** Fills in the roles' code. If `only` names deployments, the others keep theirs, and their folders are not read. */
export async function withWorkdirs(
  bare: Desired,
  before: Desired | undefined,
  only: readonly string[] = [],
): Promise<Shipment> {
  const packWith = (list: (folder: string) => Promise<Contents>): ((folder: string) => Promise<Packed>) =>
    once(async (folder: string) => {
      const contents = await list(folder);
      const snapshot = await (await packing()).nameSnapshot(folder, contents.files, bare.config.bucket ?? "");
      return { ...contents, folder, snapshot };
    });
  const pack = packWith(async (folder) => (await listing()).contentsOf(folder, filterOf(secretsOf(bare))));
  const packAsBefore = packWith(async (folder) => (await listing()).oldContentsOf(folder));
  const desired = {
    ...bare,
    snapshots: { ...bare.snapshots },
    commits: { ...bare.commits },
    oldRules: { ...bare.oldRules },
  };
  const setupKeys: Record<string, string> = {};
  const shipped = new Map<Role, Packed>();
  const warnings = new Map<string, readonly string[]>();

  for (const role of rolesOf(desired.config)) {
    if (!isNamed(role.deployment, only)) continue;
    if (role.setupInputs && !role.workdir)
      throw new UserError(`${subjectOf(role, "setupInputs")}: it names files in workdir, so set that, or remove it`);
    const ships = Boolean(role.workdir) && role.enabled;
    const use = (packed: Packed): void => {
      shipped.set(role, packed);
      desired.snapshots[role.id] = packed.snapshot;
    };
    const stored = role.workdir && before?.snapshots[role.id];
    if (stored) desired.snapshots[role.id] = stored;
    // A folder that the old rules refuse has changed, and the new ones may take it.
    if (ships && before?.oldRules[role.id])
      await packAsBefore(folderOf(role)).then(use, () => delete desired.snapshots[role.id]);
    const oldRules = before && oldRulesOf(role, desired, before);
    if (oldRules) desired.oldRules[role.id] = oldRules;

    const isElsewhere = stored && !existsSync(folderOf(role)) && Object.keys(bare.config.deployments).length > 1;
    const hint = isElsewhere ? `. To leave ${role.deployment} as it is, name the others: tpu-fleet up DEPLOYMENT` : "";
    if (ships && !oldRules) use(await about(subjectOf(role), pack(folderOf(role)), hint));
    // A stricter filter or a new secret alone must not restart a job, or run a finished one again.
    const filtered = shipped.get(role);
    const hasChanged = stored && filtered?.warnings.length && stored.object !== filtered.snapshot.object;
    if (hasChanged && hasSameWork(role, bare, before)) use((await asStored(filtered, stored)) ?? filtered);
    const packed = shipped.get(role);
    const commit = isUnedited(role, desired, before) ? before?.commits[role.id] : packed?.commit;
    if (commit) desired.commits[role.id] = commit;
    if (!packed) continue;
    if (role.setupInputs) {
      const { setupKeyOf } = await import("../cloud/workdir/setup-key.ts");
      const key = setupKeyOf(packed.folder, packed.files, role.setupInputs);
      setupKeys[role.id] = await about(subjectOf(role, "setupInputs"), key);
    }
    const remarks = oldRules || packed !== filtered ? await differences(packed, pack(packed.folder)) : packed.warnings;
    warnings.set(
      `${packed.folder} ${remarks}`,
      remarks.map((remark) => `${subjectOf(role)}: ${remark}`),
    );
  }

  const store = async (google: Google): Promise<void> => {
    for (const [role, { folder, files, snapshot }] of shipped)
      await about(subjectOf(role), (await packing()).storeSnapshot(google, folder, files, snapshot));
  };
  const code = withKeptCode({ ...desired, setupKeys }, before, only);
  return { desired: { ...desired, ...code }, warnings: [...warnings.values()].flat(), store };
}

/** The folder as an earlier `up` packed it, if all that differs is which of its files the filter knew to leave out. */
async function asStored(filtered: Packed, stored: Packed["snapshot"]): Promise<Packed | undefined> {
  const { folder } = filtered;
  const whole = await listing()
    .then(({ contentsOf }) => contentsOf(folder))
    .catch(() => filtered);
  const kept = new Set(filtered.files.map(({ path }) => path));
  const others = whole.files.filter(({ path }) => !kept.has(path));
  // Each choice costs a reading of the folder, so of many files only "all were shipped" is tried.
  const choices = others.length > mostWeighed ? [[]] : subsetsOf(others).slice(0, -1);
  for (const leftOut of choices) {
    const files = whole.files.filter((file) => !leftOut.includes(file));
    const snapshot = await (await packing()).nameSnapshot(folder, files, stored.bucket);
    if (digest(snapshot) === digest(stored)) return { ...whole, files, folder, snapshot };
  }
  return undefined;
}

const mostWeighed = 4;

/** From none to all. */
const subsetsOf = <T>(all: readonly T[]): T[][] =>
  range(2 ** all.length).map((bits) => all.filter((_, i) => (bits >> i) & 1));

/** Whether it has the same work as before, given the same code. */
function hasSameWork(role: Role, { config }: Desired, before: Desired): boolean {
  const was = rolesOf(before.config).find(({ id }) => id === role.id);
  return Boolean(was && workOf(role, { config, snapshots: before.snapshots }) === workOf(was, before));
}

function isUnedited(role: Role, desired: Desired, before: Desired | undefined): boolean {
  const was = before && rolesOf(before.config).find(({ id }) => id === role.id);
  return Boolean(was && digest(restartingSettings(role, desired)) === digest(restartingSettings(was, before)));
}

/** Between what a role still ships by the old rules, and what it will at its next edit. */
async function differences(old: Contents, next: Promise<Contents>): Promise<string[]> {
  const { namePaths } = await listing();
  const only = (one: Contents, other: Contents, remark: string): string[] => {
    const others = new Set(other.files.map(({ path }) => path));
    const paths = one.files.flatMap(({ path }) => (others.has(path) ? [] : path));
    return paths.length > 0 ? [`${namePaths(paths)}: ${remark}`] : [];
  };
  const fresh = await next.catch(() => old);
  return [
    ...only(
      old,
      fresh,
      "in the bucket, as an earlier up shipped them, and left out from this role's next edit on. Credentials belong in tpu-fleet:secrets.",
    ),
    ...only(fresh, old, "left out, as 0.1.0 did, until this role's next edit."),
  ];
}

function about<T>(subject: string, work: Promise<T>, hint = ""): Promise<T> {
  return work.catch((error: unknown) => {
    if (!(error instanceof UserError || (error instanceof Error && "syscall" in error))) throw error;
    throw new UserError(`${subject}: ${error.message}${hint}`);
  });
}
