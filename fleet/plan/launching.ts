// Adds a launch to the plan: its name, its role, and which earlier launches make room for it.
import { sortBy } from "../collections.ts";
import { type Mistake, roleMistakes } from "../config/cross-check.ts";
import { partName, partNameFix } from "../config/schema.ts";
import { childOf, valueAt } from "../config/tree.ts";
import { refusal, UserError } from "../errors.ts";
import { hasEnded, isPast, type Launch, launchReplica, launchRoleId, withLaunches } from "../launches.ts";
import { layoutOf } from "../layout.ts";
import type { Desired, Ledger } from "../ledger.ts";
import { type Role, rolesOf } from "../roles.ts";
import { choicesOf } from "../seats.ts";
import { suggest } from "../text.ts";

const mostUnfinished = 200;
/** Earlier ones are still listed by `jobs --all`, and fetched. */
const mostEnded = 100;

/** What a role runs on and with. Its command, its number and its ties to other roles are not among them. */
const inheritedKeys = [
  ...["workdir", "workdirIgnore", "setup", "setupInputs", "image", "dockerArgs", "privileged", "mounts"],
  ...["env", "secrets", "per", "slices", "framework", "processes", "outputs", "sync", "onNotice", "stopGrace"],
];

/** `typed` is a role's id, or the name of one role or of a deployment that has one. */
export function roleLike(typed: string, { config }: Desired): Role {
  const roles = rolesOf(config).filter(({ launch }) => !launch);
  const [role, ...others] = roles.filter(({ id, name, deployment }) => [id, name, deployment].includes(typed));
  if (role && others.length === 0) return role;
  const ids = (role ? [role, ...others] : roles).map(({ id }) => id);
  const fix = role ? `write one of ${ids.join(", ")}` : `no up has applied such a role: ${suggest(typed, ids)}`;
  throw new UserError(`--like is "${typed}": ${fix}`);
}

/** The launch's role, as that would be written in a config. */
export function launchRole(
  command: string,
  like: Role | undefined,
  pool: string | undefined,
  desired: Desired,
): object {
  const written = like && valueAt(desired.written, ["deployments", like.deployment, "roles", like.name]);
  const inherited = Object.fromEntries(inheritedKeys.map((key) => [key, childOf(written, key) ?? undefined]));
  const known = Object.keys(desired.config.quota);
  const pools = pool === undefined ? (like?.pools ?? known) : [pool];
  if (pool !== undefined && !known.includes(pool)) throw new UserError(`--pool is "${pool}": ${suggest(pool, known)}`);
  if (!like && pools.length !== 1)
    throw new UserError(`Say where it is to run: give --like ROLE, or --pool with one of ${known.join(", ")}.`);
  return { ...inherited, workdir: like?.workdir ?? ".", pool: pools, command };
}

/** After its script or module, as in `eval` for `python eval.py`. */
function stemOf(command: string): string {
  const [, script, module] = /([\w-]+)\.(?:py|sh)\b|\s-m\s+(?:\w+\.)*(\w+)/.exec(command) ?? [];
  return (script ?? module ?? "").replace(/^[^A-Za-z]+/, "").slice(0, 30) || "launch";
}

function isTaken(name: string, { written, config }: Desired): boolean {
  const isSlice = [...layoutOf(config).values()].some((slice) => [slice.name, ...slice.hosts].includes(name));
  return isSlice || name in config.quota || valueAt(written, ["deployments", name]) !== undefined;
}

/** To launch a command again that its owner has seen end is a new run under the same name, which finds its `setup` done. */
export function nameLaunch(given: string | undefined, command: string, by: string, ledger: Ledger): string {
  const { desired, runs } = ledger;
  const launches = new Map(Object.entries(desired.launches ?? {}));
  if (given === undefined) {
    const isFree = (name: string): boolean => {
      const earlier = launches.get(name);
      if (!earlier) return !isTaken(name, desired) && !runs[launchReplica(name)];
      return earlier.by === by && childOf(earlier.role, "command") === command && isPast(name, ledger);
    };
    let number = 1;
    const candidate = (): string => stemOf(command) + (number > 1 ? `-${number}` : "");
    while (!isFree(candidate())) number++;
    return candidate();
  }
  const earlier = launches.get(given);
  const mistake = (fix: string): UserError => new UserError(`--name is "${given}": ${fix}`);
  if (!partName.test(given) || given in {}) throw mistake(partNameFix);
  if (isTaken(given, desired)) throw mistake("a deployment, pool, slice or host has that name; choose another");
  if (earlier && earlier.by !== by) throw mistake(`that is a launch of ${earlier.by}'s; choose another`);
  if (earlier && !hasEnded(given, ledger))
    throw mistake(`that launch has not ended. Choose another, or run tpu-fleet stop ${given} --confirm`);
  return given;
}

/** Throws if the launch could never run. */
export function addLaunch(name: string, launch: Launch & { readonly role: object }, ledger: Ledger): Ledger {
  const replica = launchReplica(name);
  const others = Object.entries(ledger.desired.launches ?? {}).filter(([other]) => other !== name);
  const unfinished = others.filter(([other]) => !hasEnded(other, ledger));
  if (unfinished.length >= mostUnfinished)
    throw new UserError(`${mostUnfinished} launches have not ended, which is the limit. For so many, write a sweep.`);
  const ended = sortBy(
    others.filter(([other]) => hasEnded(other, ledger)),
    ([, { at }]) => [-at],
  );
  // Another runId is other work, and so a new run, whatever became of the last.
  const runId = 1 + Math.max(0, ...(ledger.runs[replica] ?? []).map(({ id }) => Number(/\d+$/.exec(id)?.[0] ?? 0)));
  const own = { ...launch, role: { ...launch.role, runId } };
  const desired = withLaunches(
    ledger.desired,
    Object.fromEntries([...ended.slice(0, mostEnded), ...unfinished, [name, own]]),
  );
  const mistakes = mistakesOfLaunch(name, desired);
  if (mistakes.length > 0) throw refusal(mistakes.map(({ fix }) => fix));
  const { [replica]: _, ...failed } = ledger.failed;
  return { ...ledger, desired, failed, stopped: ledger.stopped.filter((each) => each !== replica) };
}

function mistakesOfLaunch(name: string, { config }: Desired): Pick<Mistake, "fix">[] {
  const role = rolesOf(config).find(({ id }) => id === launchRoleId(name));
  if (!role) return [{ fix: "a deployment has its name" }];
  const mistakes = [...roleMistakes(role, rolesOf(config), config)];
  if (mistakes.length > 0 || choicesOf(role, layoutOf(config)).slices >= role.slices) return mistakes;
  return [{ fix: `${role.pools.join(" and ")} would have too few slices for it` }];
}

/** An edit must leave each launch that has not ended able to go on. */
export function launchRefusals(desired: Desired, ledger: Ledger): string[] {
  return Object.entries(ledger.desired.launches ?? {}).flatMap(([name, { by }]) => {
    const [mistake] = hasEnded(name, ledger) ? [] : mistakesOfLaunch(name, desired);
    const ways = `wait for it, or run tpu-fleet stop ${name} --confirm`;
    return mistake ? `${by}'s launch ${name} has not ended, and could not go on (${mistake.fix}): ${ways}` : [];
  });
}

/** The plan with those launches' ends known to their owners. Any other name is passed over. */
export function withLaunchesSeen(ledger: Ledger, names: readonly string[]): Ledger {
  const { desired } = ledger;
  const all = Object.entries(desired.launches ?? {});
  const seen = all.map(([name, launch]) => [name, names.includes(name) ? { ...launch, isSeen: true } : launch]);
  return all.length > 0 ? { ...ledger, desired: withLaunches(desired, Object.fromEntries(seen)) } : ledger;
}
