// Names each role's snapshot, and stores it once the plan has passed its checks.
import { existsSync, realpathSync } from "node:fs";
import { join } from "node:path";
import type { Google } from "../cloud/google.ts";
import type { Files } from "../cloud/storage/files.ts";
import type { Contents, Filter } from "../cloud/workdir/contents.ts";
import { digest, groupBy, range } from "../fleet/collections.ts";
import { UserError } from "../fleet/errors.ts";
import type { Snapshot } from "../fleet/job.ts";
import type { Code, Desired } from "../fleet/ledger.ts";
import { once } from "../fleet/memo.ts";
import { codeOf, type Role, rolesOf } from "../fleet/roles.ts";
import { settingsOf } from "../fleet/runs.ts";
import { secretsOf } from "../fleet/secrets.ts";
import { needsFolder, type Outcome, type Shipping, storedCodeOf, withCode } from "../fleet/shipping.ts";
import type { Wishes } from "../fleet/wishes.ts";
import { workdirPath } from "../stack/project.ts";
import { filterOf } from "../stack/project-filter.ts";

export interface Shipment {
  readonly desired: Desired;
  readonly wishes?: Wishes;
  /** What will not arrive as its author would expect. */
  readonly warnings?: readonly string[];
  /** A line for each folder that differs from the files that its roles have. */
  readonly describeFiles?: (store: Files) => Promise<string[]>;
  readonly store?: (google: Google, store: Files) => Promise<void>;
}

interface Packed extends Contents {
  readonly folder: string;
  readonly snapshot: Snapshot;
  readonly filter: Filter;
  /** `snapshot` is in the bucket already, and is not of these files. */
  readonly isStored?: boolean;
}

// The packing code is loaded only by the runs that have a folder to ship.
const listing = (): Promise<typeof import("../cloud/workdir/contents.ts")> => import("../cloud/workdir/contents.ts");
const packing = (): Promise<typeof import("../cloud/workdir/snapshot.ts")> => import("../cloud/workdir/snapshot.ts");

const folderOf = (role: Role): string => workdirPath(".", role.workdir ?? "");
const subjectOf = (role: Role, key: "workdir" | "setupInputs" = "workdir"): string =>
  `tpu-fleet:deployments.${role.deployment}.roles.${role.name}.${key} is ${JSON.stringify(role[key])}`;

/** Fills in the roles' code. */
export async function withWorkdirs(shipping: Shipping): Promise<Shipment> {
  const { desired: bare, before } = shipping;
  const pack = once((folder: string) =>
    once(async (patterns: string): Promise<Packed> => {
      const filter = { ...filterOf(secretsOf(bare)), ignored: patterns.split("\n") };
      const contents = (await listing()).contentsOf(folder, filter);
      const snapshot = await (await packing()).nameSnapshot(folder, contents.files, bare.config.bucket ?? "");
      return { ...contents, folder, snapshot, filter };
    }),
  );
  const repacked = { ...before?.repacked };
  const inherited = { ...before?.inherited };
  const [folders, today] = [new Map<Role, Packed>(), new Map<Role, Code>()];
  for (const role of rolesOf(bare.config)) {
    const { workdir, workdirIgnore, setupInputs } = role;
    if (setupInputs && !workdir && role.enabled)
      throw new UserError(`${subjectOf(role, "setupInputs")}: it names files in workdir, so set that, or remove it`);
    if (!needsFolder(role, shipping)) continue;
    const stored = storedCodeOf(role, shipping);
    const isElsewhere = stored && !existsSync(folderOf(role)) && Object.keys(bare.config.deployments).length > 1;
    const hint = isElsewhere ? `. To leave ${role.deployment} as it is, name the others: tpu-fleet up DEPLOYMENT` : "";
    const fresh = await about(subjectOf(role), pack(folderOf(role))(workdirIgnore.join("\n")), hint);
    const isAlike = stored && before && hasSameSettings(role, before);
    const refiltered = isAlike ? await unlessRefiltered(fresh, stored.snapshot, repacked, role.id) : fresh;
    // A sweep keeps its code through a change of settings too.
    const mayKeep = stored && (isAlike || role.points);
    const packed = mayKeep ? await unlessUpgraded(refiltered, stored.snapshot, inherited, bare.project) : refiltered;
    const keyOf = async (inputs: readonly string[]): Promise<string> =>
      (await import("../cloud/workdir/setup-key.ts")).setupKeyOf(packed.folder, packed.files, inputs);
    const setupKey = setupInputs && (await about(subjectOf(role, "setupInputs"), keyOf(setupInputs)));
    folders.set(role, packed);
    today.set(role, { snapshot: packed.snapshot, commit: packed.commit, setupKey });
  }
  const { desired, outcomes } = withCode(shipping, today);
  const read = outcomes.flatMap((outcome) => {
    const packed = folders.get(outcome.role);
    return packed ? { ...outcome, packed } : [];
  });
  const inUse = Object.values(desired.snapshots).map(({ object }) => object);
  const stillInherited = Object.entries(inherited).filter(([object]) => inUse.includes(object));
  return {
    desired: {
      ...desired,
      repacked: Object.keys(repacked).length > 0 ? repacked : undefined,
      inherited: stillInherited.length > 0 ? Object.fromEntries(stillInherited) : undefined,
    },
    ...deliveryOf(read),
  };
}

function deliveryOf(read: readonly (Outcome & { readonly packed: Packed })[]): Omit<Shipment, "desired"> {
  const remarks = read.map(({ role, packed, differs }) => {
    const lines = differs?.why ? [] : packed.warnings.map((remark) => `${subjectOf(role)}: ${remark}`);
    return [`${packed.folder} ${packed.warnings} ${differs?.why}`, lines] as const;
  });
  const kept = read.flatMap(({ role, differs }) => (differs?.why ? `${role.id} keeps its files: ${differs.why}` : []));
  const manifestOf = once(async ({ folder, files }: Packed) => (await packing()).manifestOf(folder, files));
  const describeFiles = async (store: Files): Promise<string[]> => {
    const changed = groupBy(
      read,
      ({ packed, differs }) => differs && `${differs.from.object} ${packed.snapshot.object}`,
    );
    const lines = [...changed.values()].map(async (alike) => {
      const [{ packed, differs } = {}] = alike;
      if (!packed || !differs) return [];
      const paths = await (await packing()).differencesFrom(store, differs.from, await manifestOf(packed));
      const roles = alike.map(({ role }) => role.id).join(", ");
      return `Files that differ from those of ${roles}: ${paths ? (await listing()).namePaths(paths) : "not known"}`;
    });
    return (await Promise.all(lines)).flat();
  };
  const store = async (google: Google, files: Files): Promise<void> => {
    const due = new Map(
      read.flatMap((each) => (each.packed.isStored || each.differs?.why ? [] : [[each.packed.snapshot.object, each]])),
    );
    for (const { role, packed } of due.values()) {
      const { storeSnapshot, storeManifest } = await packing();
      const storing = storeSnapshot(google, packed.folder, packed.files, packed.snapshot);
      await about(
        subjectOf(role),
        Promise.all([storing, storeManifest(files, packed.snapshot, () => manifestOf(packed))]),
      );
    }
  };
  return { warnings: [...kept, ...[...new Map(remarks).values()].flat()], describeFiles, store };
}

/** The stored snapshot in place of today's, if the two differ only by tpu-fleet's own choice of files. */
async function unlessRefiltered(
  fresh: Packed,
  stored: Snapshot,
  repacked: NonNullable<Desired["repacked"]>,
  role: string,
): Promise<Packed> {
  const [code, old] = [codeOf(fresh.snapshot), repacked[role]];
  if (codeOf(stored) === code) return fresh;
  if (old && old.from === codeOf(stored)) repacked[role] = { ...old, to: old.to ?? code };
  if (old?.from === codeOf(stored) && repacked[role]?.to === code)
    return { ...fresh, snapshot: stored, isStored: true, warnings: [keptRemark] };
  return (fresh.warnings.length > 0 && (await asStored(fresh, stored))) || fresh;
}

/** The stored snapshot in place of today's, if an earlier release made it and only the Pulumi project's files differ. */
async function unlessUpgraded(
  fresh: Packed,
  stored: Snapshot,
  inherited: NonNullable<Desired["inherited"]>,
  cloudProject: string,
): Promise<Packed> {
  const { folder, filter, snapshot } = fresh;
  const holdsProject = `${filter.project}/`.startsWith(join(realpathSync(folder), "/"));
  const isComparable = holdsProject && stored.object in inherited && stored.bucket === snapshot.bucket;
  if (!isComparable || codeOf(stored) === codeOf(snapshot)) return fresh;
  const { hashWithoutProject } = await import("../cloud/workdir/inherited.ts");
  inherited[stored.object] ||= (await hashWithoutProject(cloudProject, stored, folder, filter)) ?? "gone";
  const code = { ...snapshot, object: join(snapshot.object, "..", `${inherited[stored.object]}.tar.gz`) };
  const same = code.object === snapshot.object ? fresh : fresh.warnings.length > 0 && (await asStored(fresh, code));
  return same ? { ...same, snapshot: stored, isStored: true } : fresh;
}

const keptRemark =
  "its jobs keep the files that 0.1.0 shipped, credentials too, until this role's next edit. If you edited the folder while upgrading, that is not applied yet: change any file in it once more.";

/**
 * The folder as an earlier `up` packed it, if all that differs is which of its files the filter knew to leave out.
 * A stricter filter or a new secret alone must not restart a job.
 */
async function asStored(filtered: Packed, stored: Snapshot): Promise<Packed | undefined> {
  const { folder, filter } = filtered;
  const whole = await listing()
    .then(({ contentsOf }) => contentsOf(folder, { ignored: filter.ignored, isProjectFile: filter.isProjectFile }))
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
    return { ...whole, files, folder, snapshot, filter, warnings: [remark] };
  }
  return undefined;
}

const mostWeighed = 4;

/** From none to all. */
const subsetsOf = <T>(all: readonly T[]): T[][] =>
  range(2 ** all.length).map((bits) => all.filter((_, i) => (bits >> i) & 1));

function hasSameSettings(role: Role, before: Desired): boolean {
  const was = rolesOf(before.config).find(({ id }) => id === role.id);
  return Boolean(was && digest([role.runId, settingsOf(role, [])]) === digest([was.runId, settingsOf(was, [])]));
}

function about<T>(subject: string, work: Promise<T>, hint = ""): Promise<T> {
  return work.catch((error: unknown) => {
    if (!(error instanceof UserError || (error instanceof Error && "syscall" in error))) throw error;
    throw new UserError(`${subject}: ${error.message}${hint}`);
  });
}
