// Where a relative path starts on a host that was named for its job. Release 0.2.0 started every path at the home
// folder, and its scripts must find their files there still.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { UserError } from "../../fleet/errors.ts";
import type { Target } from "../../fleet/host-status.ts";
import type { Ledger } from "../../fleet/ledger.ts";
import { folderName } from "../../fleet/results.ts";
import { roleIdOf, rolesOf } from "../../fleet/roles.ts";
import { quote } from "../../fleet/text.ts";
import type { OpenSsh } from "../shared/openssh.ts";
import { replicasByHost, type Selection } from "../shared/selection.ts";
import type { Copy } from "./copy.ts";

const lookMs = 60_000;
/** It exits with 100, plus 1 if the job's folder has any of the paths and 2 if the home folder has. */
const look = `has() { cd "$1" && shift && for path; do compgen -G "./$path" && return; done; }
code=100; has ~/"$0" "$@" && ((code += 1)); has ~ "$@" && ((code += 2)); [ -d ~/"$0" ] || code=102; exit $code`;

/** By host, the folder of the selected job there, unless that is the home folder. A helper gives way to the job that it serves. */
export function jobFoldersOf(ledger: Ledger, { replicas, wholeHosts }: Selection): Map<string, string> {
  const roles = new Map(rolesOf(ledger.desired.config).map((role) => [role.id, role]));
  const folders = new Map<string, string>();
  for (const [host, here] of replicasByHost(ledger, replicas)) {
    const replica = here.find((each) => !roles.get(roleIdOf(each))?.serves) ?? here[0] ?? "";
    const { workdir, points } = roles.get(roleIdOf(replica)) ?? {};
    if ((workdir || points) && !wholeHosts.has(host)) folders.set(host, `.tpu-fleet/work/${folderName(replica)}/`);
  }
  return folders;
}

/** A path that only one of the two folders has means that one. Otherwise a download is from the job's, and an upload goes to both. */
export async function findStarts(
  { config }: OpenSsh,
  { host }: Target,
  { direction, sources, destination }: Copy,
  jobFolder: string | undefined,
  signal: AbortSignal,
): Promise<{ starts: string[]; note?: string }> {
  if (!jobFolder) return { starts: [""] };
  // What is uploaded may be new, in a folder that is not.
  const paths = direction === "down" ? sources : [destination.replace(/^(\.\/)+/, "").split("/")[0] ?? ""];
  const command = ["bash", "--norc", "-c", look, jobFolder, ...paths].map(quote).join(" ");
  const ssh = spawn("ssh", ["-F", config, host, command], { stdio: "ignore", signal, timeout: lookMs });
  const [code] = await once(ssh, "close").catch(() => []);
  if (!(code >= 100 && code <= 103)) throw new UserError(signal.aborted ? "interrupted" : "ssh cannot reach it");
  const [inJob, atHome] = [code % 2 === 1, code >= 102];
  if (atHome && !inJob) return { starts: [""], note: "That path is in the home folder, and not in the job's." };
  if (direction === "up" && inJob === atHome)
    return {
      starts: [jobFolder, ""],
      note: "It is in the job's folder, and in the home folder too. ~/PATH means only the latter.",
    };
  const note = atHome
    ? "This is from the job's folder. The home folder has that path too: write ~/PATH for it."
    : undefined;
  return { starts: [jobFolder], note };
}
