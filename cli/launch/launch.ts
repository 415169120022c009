// `tpu-fleet launch`: ships the folder, and adds the launch to the plan.
import { type Contents, contentsOf } from "../../cloud/workdir/contents.ts";
import { setupKeyOf } from "../../cloud/workdir/setup-key.ts";
import { nameSnapshot, storeSnapshot } from "../../cloud/workdir/snapshot.ts";
import { amendPlan } from "../../control/amend.ts";
import { clockWarnings } from "../../fleet/clock-paths.ts";
import { messageOf, UserError } from "../../fleet/errors.ts";
import { gangsOf, slicesOf } from "../../fleet/gangs.ts";
import { launchReplica } from "../../fleet/launches.ts";
import type { Code, Desired, Ledger } from "../../fleet/ledger.ts";
import { addLaunch, launchRole, nameLaunch, roleLike } from "../../fleet/plan/launching.ts";
import type { Plan } from "../../fleet/plan/types.ts";
import { waitReasons } from "../../fleet/plan/waits.ts";
import { hourlyPrice } from "../../fleet/prices.ts";
import { type Role, rolesOf } from "../../fleet/roles.ts";
import { firstRunId } from "../../fleet/runs.ts";
import { secretsOf, withoutSecrets } from "../../fleet/secrets.ts";
import { foldNames, plural } from "../../fleet/text.ts";
import { localAuthor } from "../../stack/author.ts";
import { projectRoot, workdirPath } from "../../stack/project.ts";
import { filterOf } from "../../stack/project-filter.ts";
import { shellLine } from "../run/remote.ts";
import type { LiveSession } from "../shared/connect.ts";
import { seeThrough } from "../shared/converge.ts";
import { migrated } from "../shared/open-fleet.ts";
import { interruption } from "../shared/options.ts";
import { printJson, say } from "../shared/output.ts";
import { attach } from "./attach.ts";
import type { LaunchFlags } from "./command.ts";

export async function launch(opened: LiveSession, words: readonly string[], flags: LaunchFlags): Promise<void> {
  const signal = interruption();
  const session = flags.confirm ? await migrated(opened, signal) : opened;
  const { desired, placements, isRebuilt } = session.ledger;
  if (isRebuilt) throw new UserError("The fleet's plan has been rebuilt from an old copy. Run tpu-fleet up first.");
  const [command, by] = [shellLine(words), localAuthor().name];
  const like = flags.like === undefined ? undefined : roleLike(flags.like, desired);
  const role = launchRole(command, like, flags.pool, desired);
  const { folder, code, files, warnings } = await pack(like, desired);
  for (const warning of warnings) console.error(`warning: ${warning}`);
  if (flags.confirm) await storeSnapshot(session.slices.google, folder, files, code.snapshot);
  if (signal.aborted) throw new UserError("It was interrupted, and nothing was launched.");

  let name = "";
  const change = (latest: Ledger): Ledger => {
    name = nameLaunch(flags.name, command, by, latest);
    return addLaunch(name, { role, code, by, at: session.clock.now() }, latest);
  };
  // An earlier launch may have just ended, which frees its name and its seat.
  const asks = Object.keys(desired.launches ?? {}).flatMap((each) => placements[launchReplica(each)]?.hosts ?? []);
  const plan = await amendPlan(session, { change, asks, isPreview: !flags.confirm });
  const replica = launchReplica(name);
  const { hosts = [] } = plan.ledger.placements[replica] ?? {};
  const { config } = plan.ledger.desired;
  const own = rolesOf(config).filter(({ deployment }) => deployment === name);
  const runId = firstRunId(plan.ledger.stack, replica, own[0]?.runId ?? "");
  printJson({ confirmed: Boolean(flags.confirm), name, replica, runId, hosts, folder });

  const what = `${withoutSecrets(command, desired)}, in ${folder} (${plural(files.length, "file")})`;
  const heading = `${flags.confirm ? "Launching" : "Would launch"} ${name}: ${what}. ${describeSeat(replica, plan)}.`;
  // An attached launch keeps stdout for the job.
  (flags.confirm && !flags.detach ? console.error : say)(heading);
  for (const warning of clockWarnings(own, config)) console.error(`warning: ${warning}`);
  const withSetUp = like ? undefined : rolesOf(desired.config).find((each) => each.setup && !each.launch);
  if (withSetUp) console.error(`It has no set-up or secrets. For a role's, add --like ${withSetUp.id}.`);
  if (!flags.confirm) return console.error("Nothing was changed. To do this, run again with --confirm.");
  const launched = { ...session, ledger: plan.ledger };
  if (!flags.detach) return attach(launched, { name, runId }, plan, signal);
  console.error(`To see to it: tpu-fleet logs -f ${name}, wait ${name}, or stop ${name}`);
  await seeThrough(launched, hosts, signal);
}

async function pack(like: Role | undefined, desired: Desired): Promise<Contents & { folder: string; code: Code }> {
  const { bucket } = desired.config;
  if (!bucket)
    throw new UserError(
      "A launch needs tpu-fleet:bucket for its files. Run tpu-fleet bootstrap --confirm, and then up.",
    );
  const folder = like?.workdir ? workdirPath(projectRoot(), like.workdir) : process.cwd();
  try {
    const contents = contentsOf(folder, { ...filterOf(secretsOf(desired)), ignored: like?.workdirIgnore });
    const snapshot = await nameSnapshot(folder, contents.files, bucket);
    const setupKey = like?.setupInputs && (await setupKeyOf(folder, contents.files, like.setupInputs));
    return { ...contents, folder, code: { snapshot, commit: contents.commit, setupKey } };
  } catch (error) {
    if (!(error instanceof UserError || (error instanceof Error && "syscall" in error))) throw error;
    throw new UserError(`${folder} cannot be shipped: ${messageOf(error)}`);
  }
}

function describeSeat(replica: string, plan: Plan): string {
  const [gang, waitsFor] = [gangsOf(plan.ledger).get(replica), waitReasons(plan, plan.ledger)(replica)];
  if (!gang) return `It waits for ${waitsFor}`;
  const { acceleratorType, capacity } = gang.slice.pool;
  const usd = hourlyPrice(acceleratorType, capacity).usd * gang.role.slices;
  const type = `${acceleratorType.type}, ${capacity}, about $${usd.toFixed(2)} an hour`;
  return waitsFor ? `It waits for ${waitsFor} (${type})` : `It has ${foldNames(slicesOf(gang))} (${type})`;
}
