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
import { isNamed } from "../fleet/partial.ts";
import { codeOf, type Role, rolesOf, workOf } from "../fleet/roles.ts";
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
  /** `snapshot` is in the bucket already, and is not of these files. */
  readonly isStored?: boolean;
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
  const pack = once(async (folder: string): Promise<Packed> => {
    const contents = (await listing()).contentsOf(folder, filterOf(secretsOf(bare)));
    const snapshot = await (await packing()).nameSnapshot(folder, contents.files, bare.config.bucket ?? "");
    return { ...contents, folder, snapshot };
  });
  const [snapshots, commits, repacked] = [{ ...bare.snapshots }, { ...bare.commits }, { ...before?.repacked }];
  const setupKeys: Record<string, string> = {};
  const desired = { ...bare, snapshots, commits, repacked: before?.repacked && repacked };
  const shipped = new Map<Role, Packed>();
  const warnings = new Map<string, readonly string[]>();

  /** Today's snapshot of its folder, unless the stored one differs only by tpu-fleet's own choice of files. */
  const choose = async (role: Role, fresh: Packed, stored: Snapshot | undefined): Promise<Packed> => {
    const [code, old] = [codeOf(fresh.snapshot), repacked[role.id]];
    const isSameWork = before && hasSameWork(role, bare, before);
    // Files that come with other work must not pass for the old ones.
    if (old) repacked[role.id] = { ...old, to: old.to ?? (isSameWork ? code : old.from) };
    if (!stored || codeOf(stored) === code || !isSameWork) return fresh;
    if (old && old.from === codeOf(stored) && repacked[role.id]?.to === code)
      return old.stays
        ? { ...fresh, snapshot: stored, isStored: true, warnings: [keptRemark] }
        : { ...fresh, warnings: [...fresh.warnings, repackedRemark] };
    return (fresh.warnings.length > 0 && (await asStored(fresh, stored))) || fresh;
  };

  for (const role of rolesOf(desired.config)) {
    const { id, workdir, setupInputs } = role;
    const isOurs = isNamed(role.deployment, only);
    if (isOurs && setupInputs && !workdir)
      throw new UserError(`${subjectOf(role, "setupInputs")}: it names files in workdir, so set that, or remove it`);
    const stored = workdir ? before?.snapshots[id] : undefined;
    const isElsewhere = stored && !existsSync(folderOf(role)) && Object.keys(bare.config.deployments).length > 1;
    const hint = isElsewhere ? `. To leave ${role.deployment} as it is, name the others: tpu-fleet up DEPLOYMENT` : "";
    const fresh = isOurs && workdir && role.enabled && (await about(subjectOf(role), pack(folderOf(role)), hint));
    const packed = fresh ? await choose(role, fresh, stored) : undefined;
    const snapshot = packed?.snapshot ?? stored;
    if (snapshot) snapshots[id] = snapshot;
    const commit = !isOurs || isUnedited(role, desired, before) ? before?.commits[id] : packed?.commit;
    if (commit) commits[id] = commit;
    if (!isOurs && before?.setupKeys?.[id]) setupKeys[id] = before.setupKeys[id];
    if (!packed) continue;
    if (!packed.isStored) shipped.set(role, packed);
    if (setupInputs) {
      const { setupKeyOf } = await import("../cloud/workdir/setup-key.ts");
      setupKeys[id] = await about(subjectOf(role, "setupInputs"), setupKeyOf(packed.folder, packed.files, setupInputs));
    }
    const remarks = packed.warnings.map((remark) => `${subjectOf(role)}: ${remark}`);
    warnings.set(`${packed.folder} ${packed.warnings}`, remarks);
  }

  const store = async (google: Google): Promise<void> => {
    for (const [role, { folder, files, snapshot }] of shipped)
      await about(subjectOf(role), (await packing()).storeSnapshot(google, folder, files, snapshot));
  };
  const keys = Object.keys(setupKeys).length > 0 ? setupKeys : undefined;
  return { desired: { ...desired, setupKeys: keys }, warnings: [...warnings.values()].flat(), store };
}

const repackedRemark =
  "0.1.0 chose its files by other rules, so a job that is running restarts once, on today's choice. What has finished stays finished, even if you have edited the folder since: change runId to run it again. Any credentials that 0.1.0 shipped are still in the bucket.";
const keptRemark =
  "its jobs keep the files that 0.1.0 shipped, credentials too, until this role's next edit. If you edited the folder while upgrading, that is not applied yet: change any file in it once more.";

/**
 * The folder as an earlier `up` packed it, if all that differs is which of its files the filter knew to leave out.
 * A stricter filter or a new secret alone must not restart a job, or run a finished one again.
 */
async function asStored(filtered: Packed, stored: Snapshot): Promise<Packed | undefined> {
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
    if (digest(snapshot) !== digest(stored)) continue;
    const paths = (await listing()).namePaths(others.flatMap((file) => (leftOut.includes(file) ? [] : file.path)));
    const remark = `${paths}: in the bucket, as an earlier up shipped them, and left out from this role's next edit on. Credentials belong in tpu-fleet:secrets.`;
    return { ...whole, files, folder, snapshot, warnings: [remark] };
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
  return Boolean(was && workOf(role, { ...before, config }) === workOf(was, before));
}

function isUnedited(role: Role, desired: Desired, before: Desired | undefined): boolean {
  const was = before && rolesOf(before.config).find(({ id }) => id === role.id);
  return Boolean(was && digest(restartingSettings(role, desired)) === digest(restartingSettings(was, before)));
}

function about<T>(subject: string, work: Promise<T>, hint = ""): Promise<T> {
  return work.catch((error: unknown) => {
    if (!(error instanceof UserError || (error instanceof Error && "syscall" in error))) throw error;
    throw new UserError(`${subject}: ${error.message}${hint}`);
  });
}
