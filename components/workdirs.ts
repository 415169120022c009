// Names each role's snapshot, and stores it once the plan has passed its checks.
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { resolve } from "node:path";
import type { Google } from "../cloud/google.ts";
import type { Files } from "../cloud/storage/files.ts";
import type { Contents } from "../cloud/workdir/contents.ts";
import { digest } from "../fleet/collections.ts";
import { UserError } from "../fleet/errors.ts";
import type { Snapshot } from "../fleet/job.ts";
import type { Desired } from "../fleet/ledger.ts";
import { once } from "../fleet/memo.ts";
import { oldRulesOf } from "../fleet/old-rules.ts";
import { isNamed, withKeptCode } from "../fleet/partial.ts";
import { type Role, rolesOf } from "../fleet/roles.ts";
import { restartingSettings } from "../fleet/specs.ts";

export interface Shipment {
  readonly desired: Desired;
  /** What will not arrive as its author would expect. */
  readonly warnings?: readonly string[];
  /** Of the config in this person's file, which `desired` may have only in part. */
  readonly fileDigest?: string;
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
  const packWith = (list: "contentsOf" | "oldContentsOf"): ((folder: string) => Promise<Packed>) =>
    once(async (folder: string) => {
      const contents = (await listing())[list](folder);
      const snapshot = await (await packing()).nameSnapshot(folder, contents.files, bare.config.bucket ?? "");
      return { ...contents, folder, snapshot };
    });
  const [pack, packAsBefore] = [packWith("contentsOf"), packWith("oldContentsOf")];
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
    const packed = shipped.get(role);
    const commit = isUnedited(role, desired, before) ? before?.commits[role.id] : packed?.commit;
    if (commit) desired.commits[role.id] = commit;
    if (!packed) continue;
    if (role.setupInputs) {
      const { setupKeyOf } = await import("../cloud/workdir/setup-key.ts");
      const key = setupKeyOf(packed.folder, packed.files, role.setupInputs);
      setupKeys[role.id] = await about(subjectOf(role, "setupInputs"), key);
    }
    const remarks = oldRules ? await differences(packed, pack(packed.folder)) : packed.warnings;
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
      "in the bucket, as 0.1.0 shipped them, and left out from this role's next edit on. Credentials belong in tpu-fleet:secrets.",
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
