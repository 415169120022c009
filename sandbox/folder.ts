import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { rm, rmdir } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { z } from "zod";

export const FOLDERS = ["bin", "host-bin", "hosts", "buckets", "state", "pulumi", "gcloud", "fleet"] as const;
const ENTRIES = [...FOLDERS, "daemon.log", ".gitignore"] as const;
const MANIFEST = "tpu-fleet-sandbox.json";

const manifestSchema = z.object({
  /** Marks every process of this sandbox, so that they can be found without the daemon. */
  id: z.uuid(),
  token: z.string(),
  dockerHost: z.string().optional(),
  realPlugins: z.boolean(),
  /** Where Pulumi keeps its state, if not in a folder. */
  stateBucket: z.string().optional(),
  /** Absent until the daemon listens. */
  daemon: z.object({ pid: z.number(), apiPort: z.number(), sshPort: z.number() }).optional(),
});

/** The file that makes a folder a sandbox's. */
export type Manifest = z.infer<typeof manifestSchema>;
export type Daemon = NonNullable<Manifest["daemon"]>;

export function pathIn(dir: string, entry: (typeof ENTRIES)[number]): string {
  return join(dir, entry);
}

export function manifestPath(dir: string): string {
  return join(dir, MANIFEST);
}

export function readManifest(dir: string): Manifest | undefined {
  try {
    return manifestSchema.parse(JSON.parse(readFileSync(manifestPath(dir), "utf8")));
  } catch {
    return undefined;
  }
}

export async function removeTree(path: string): Promise<void> {
  const remove = (): Promise<void> => rm(path, { recursive: true, force: true, maxRetries: 3 });
  await remove().catch(async () => {
    // Jobs leave read-only folders behind, such as Go's module cache.
    await promisify(execFile)("chmod", ["-R", "u+rwX", path]).catch(() => {});
    await remove();
  });
}

/** Removes what the sandbox made, and the folder too unless someone has put other files in it. */
export async function removeFolder(dir: string): Promise<void> {
  await Promise.all(ENTRIES.map((entry) => removeTree(pathIn(dir, entry))));
  await rm(manifestPath(dir), { force: true });
  await rmdir(dir).catch(() => {});
}
