// Mistakes that only show when keys are read together.
import { sum } from "../collections.ts";
import { messageOf, UserError } from "../errors.ts";
import { layoutOf } from "../layout.ts";
import { mountMistakes } from "../mounts.ts";
import { type Role, rolesOf } from "../roles.ts";
import { selectHosts } from "../selector.ts";
import { plural, suggest } from "../text.ts";
import { maxHosts } from "./pool.ts";
import { outOfReach, poolMistakes } from "./pool-checks.ts";
import { misfits, multisliceMistakes, orderMistakes, pathOf, sweepMistakes } from "./role-checks.ts";
import type { Config } from "./schema.ts";

export interface Mistake {
  readonly path: readonly string[];
  readonly fix: string;
}

/** `dropped` are the paths of values that were wrong and have been left out of `config`. */
export function crossCheck(config: Config, dropped: readonly (readonly string[])[]): Mistake[] {
  const hosts = sum(Object.values(config.quota).map((pool) => pool.count * pool.acceleratorType.hosts));
  if (hosts > maxHosts) {
    const fix = `${plural(hosts, "host")} are past the limit of ${maxHosts.toLocaleString("en-US")}; lower count or use several stacks`;
    return [{ path: ["quota"], fix }];
  }
  const isWhole = (...path: string[]): boolean =>
    !dropped.some((bad) => bad[2] !== "zone" && path.every((key, i) => bad[i] === undefined || bad[i] === key));
  const roles = rolesOf(config);
  const judged = roles.filter(
    (role) =>
      ["command", "image", "pool", "alongside", "per", "matrix", "sample", "slices", "priority", "after"].every((key) =>
        isWhole(...pathOf(role, key)),
      ) && (role.pool ? role.pool.every((pool) => isWhole("quota", pool)) : isWhole("quota")),
  );
  const checked = judged.map((role) => ({ role, mistakes: [...roleMistakes(role, roles, config)] }));
  const sound = checked.filter(({ mistakes }) => mistakes.length === 0).map(({ role }) => role);
  const located = Object.entries(config.quota).filter(
    ([name, pool]) =>
      pool.count > 0 && !dropped.some(([top, bad, key]) => top === "quota" && bad === name && key === "zone"),
  );
  return [
    ...[...poolMistakes(config)].filter(({ path }) => isWhole(...path)),
    ...registryMistakes(config),
    ...sshMistakes(config),
    ...mountMistakes(config),
    ...located.flatMap(([name, pool]) => [...outOfReach(name, pool, config)]),
    ...oversized(config),
    ...checked.flatMap(({ mistakes }) => mistakes),
    ...misfits(sound, config),
  ];
}

function* sshMistakes({ ssh }: Config): Generator<Mistake> {
  if (ssh.iap && ssh.bastion)
    yield { path: ["ssh", "iap"], fix: "IAP takes the place of a bastion; remove one of them" };
  if (ssh.iap && ssh.address === "external")
    yield { path: ["ssh", "address"], fix: "IAP reaches a host at its internal address; remove this key" };
}

function* registryMistakes(config: Config): Generator<Mistake> {
  for (const [name, { key, user, password }] of Object.entries(config.registries)) {
    if (Boolean(user) !== Boolean(password) || (key && user))
      yield { path: ["registries", name], fix: "give either key, or both user and password" };
    if (key && !/^(\s*\{|gs:\/\/[^/]+\/.)/.test(key))
      yield { path: ["registries", name, "key"], fix: "give the key file's JSON as a secret, or its gs:// path" };
  }
}

/** Linux starts no program with a longer variable or argument. */
export const longestVariable = 128 * 1024 - 1;

function* oversized(config: Config): Generator<Mistake> {
  const maps = [
    { path: ["secrets"], texts: config.secrets },
    ...Object.entries(config.quota).map(([name, { env }]) => ({ path: ["quota", name, "env"], texts: env })),
    ...rolesOf(config).flatMap((role) => [
      { path: pathOf(role, "env"), texts: role.env },
      {
        path: pathOf(role),
        texts: { command: role.command, setup: role.setup, onError: role.onError, ready: role.ready },
      },
    ]),
  ];
  for (const { path, texts } of maps)
    for (const [name, text] of Object.entries(texts))
      if (Buffer.byteLength(`${name}=${text}`) > longestVariable)
        yield {
          path: [...path, name],
          fix: "Linux passes a program at most 128 KB in one piece; put it in a file in workdir",
        };
}

export function* roleMistakes(role: Role, roles: readonly Role[], config: Config): Generator<Mistake> {
  const at = (key: string, fix: string): Mistake => ({ path: pathOf(role, key), fix });
  const siblings = new Map(roles.filter((other) => other.deployment === role.deployment).map((r) => [r.name, r]));
  const pools = Object.keys(config.quota);

  if (!role.command && !role.image) yield at("command", "give the role a command, an image or both");
  if (!role.image && role.dockerArgs.length > 0) yield at("dockerArgs", "set image, or remove dockerArgs");
  for (const key of ["outputs", "sync"] as const)
    if (role.image && !role.workdir && role[key].length > 0)
      yield at(key, "a container's own files go with it; give the role a workdir, and write them there");
  if (role.sync.length > 0 && !config.bucket)
    yield at("sync", "set tpu-fleet:bucket, where its folders are saved, or have tpu-fleet bootstrap make one");
  if (role.sync.some((folder) => /[*?[{\\]|^[./]+$/.test(folder.replace(/\$\{FLEET_\w+\}/g, "_"))))
    yield at("sync", "name folders inside the job's folder, such as tb or logs/$FLEET_RUN_ID, with no glob");
  if (role.readyTimeout && !role.ready) yield at("readyTimeout", "set ready, or remove readyTimeout");
  if (role.workdir && !config.bucket)
    yield at("workdir", "set tpu-fleet:bucket, where its snapshots are stored, or have tpu-fleet bootstrap make one");
  if (role.framework === "ray" && (role.processes > 1 || !role.command))
    yield at("framework", "Ray runs once on each host and needs a command for its head; remove processes or add one");
  for (const name of role.secrets.filter((secret) => !Object.hasOwn(config.secrets, secret)))
    yield at("secrets", `set it with: pulumi config set --secret --path tpu-fleet:secrets.${name}`);
  yield* orderMistakes(role, siblings);
  yield* sweepMistakes(role, siblings);
  yield* multisliceMistakes(role, config);

  if (role.alongside) {
    const served = siblings.get(role.alongside);
    if (!served)
      yield at("alongside", `this deployment has no such role: ${suggest(role.alongside, [...siblings.keys()])}`);
    else if (served.alongside)
      yield at("alongside", `${served.name} is a helper too; name a role with hosts of its own`);
    if (role.pool || role.hosts) yield at("alongside", "a helper goes where that role goes; remove pool and hosts");
    return;
  }
  if (role.pools.length === 0)
    yield at("pool", `name a pool of tpu-fleet:quota (${pools.join(", ") || "it has none"})`);
  for (const name of role.pools) {
    const type = Object.hasOwn(config.quota, name) ? config.quota[name]?.acceleratorType : undefined;
    if (!type) yield at("pool", `there is no pool ${name}: ${suggest(name, pools)}`);
    else if ((type.chips / type.hosts) % role.processes !== 0)
      yield at(
        "processes",
        `a ${type.type} host has ${plural(type.chips / type.hosts, "chip")}; use a number that divides them`,
      );
  }
  try {
    if (role.hosts) selectHosts(layoutOf(config), role.hosts);
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    yield at("hosts", messageOf(error));
  }
}
