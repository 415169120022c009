// Turns a gang into the jobs that its hosts run.

import type { TpuNode } from "./cloud.ts";
import { digest, groupBy, range } from "./collections.ts";
import { hostPort } from "./frameworks/site.ts";
import { type Endpoint, frameworkLaunch, portsPerProcess } from "./frameworks.ts";
import type { Gang } from "./gangs.ts";
import type { Env, JobSpec, RegistryLogin } from "./job.ts";
import { locate, nodePrefix } from "./layout.ts";
import type { Desired, Ledger, Placement } from "./ledger.ts";
import { memo } from "./memo.ts";
import { givenBy, mountsOf } from "./mounts.ts";
import { describePoint, pointsIn } from "./points.ts";
import { resultsFolder } from "./results.ts";
import { clientsOf, indexOf, type Role, roleIdOf } from "./roles.ts";
import { aboutOf } from "./run-records.ts";
import { desiredFor, laterRunId, runOf, tokenOf } from "./runs.ts";

/** A slice's node, if it is up. */
type NodeOf = (slice: string) => Pick<TpuNode, "name" | "zone" | "workers"> | undefined;

/**
 * The hash is of these settings and never of what they are rendered to, so that an upgrade restarts no job.
 * A setting that is added later must stay out of it while it has its default.
 */
export function restartingSettings(role: Role, { config, snapshots, privateKey }: Desired): object {
  const { command, image, dockerArgs, privileged, env, setup, runId, framework, processes, per } = role;
  const given = { workdir: snapshots[role.id], secrets: secretsOf(role, config.secrets), helper: Boolean(role.serves) };
  const mounts = Object.keys(role.mounts ?? {}).length > 0 ? role.mounts : undefined;
  // A Ray cluster's token comes from the key, and must change on all its hosts at once.
  const seed = framework === "ray" ? privateKey : undefined;
  return {
    command,
    image,
    dockerArgs,
    privileged,
    env,
    setup,
    runId,
    framework,
    processes,
    per,
    seed,
    mounts,
    slices: role.slices > 1 ? role.slices : undefined,
    isSweep: role.points && true,
    ...given,
  };
}

/** Of everything about a role that its hosts are told. */
export function launchDigest(role: Role, desired: Desired): string {
  const { onError, ready, readyTimeout, onNotice, stopGrace, needs } = role;
  return digest([
    restartingSettings(role, desired),
    { onError, ready, readyTimeout, onNotice, stopGrace, needs },
    loginsFor([role], desired),
  ]);
}

/** Stays while a role runs on, and so while it must keep to one build of its image. */
export const buildKey = (role: Role, desired: Desired): string =>
  memo(desired, `build of ${role.id}`, () => digest([desired.privateKey, restartingSettings(role, desired)]));

/** Whether its image is named by a tag, which can move, and it has to be held to one build. */
export const hasMovingTag = ({ image }: Role): boolean => image !== undefined && !image.includes("@");

/** Only those that the job is given: a host must not learn another role's. */
function secretValuesOf(role: Role, env: Env, { config, secrets, formerSecrets = [] }: Desired): string[] {
  const { command, setup, onError, ready, dockerArgs } = role;
  const texts = [command, setup, onError, ready, ...dockerArgs, ...Object.values(env)];
  // A launch keeps the settings that it began with, whatever has left the config since.
  const used = [...secrets, ...(role.launch ? formerSecrets : []), ...Object.values(config.secrets)].filter((each) =>
    texts.some((text) => text?.includes(each)),
  );
  return [...new Set(used)].filter(Boolean).sort();
}

function secretsOf(role: Role, secrets: Env): Env {
  return Object.fromEntries(role.secrets.map((name) => [name, secrets[name] ?? ""]));
}

/** Where each process of a gang listens, in rank order. */
function endpointsOf({ hosts, role, port }: Placement & { role: Role }, nodeOf: NodeOf): Endpoint[] | undefined {
  const addresses = hosts.map(locate).flatMap(({ slice, worker }) => nodeOf(slice)?.workers[worker]?.internal ?? []);
  if (addresses.length < hosts.length) return undefined;
  return range(hosts.length * role.processes).map((rank) => ({
    address: addresses[Math.floor(rank / role.processes)] ?? "",
    port: port + rank * portsPerProcess(role),
  }));
}

/** The next ledger's `lastEndpoints`, once these replicas are done. */
export function lastEndpointsOf(
  done: ReadonlySet<string>,
  roles: readonly Role[],
  { placements, lastEndpoints }: Ledger,
  nodeOf: NodeOf,
): Ledger["lastEndpoints"] {
  const last: Ledger["lastEndpoints"] = {};
  for (const role of roles.filter((each) => clientsOf(each, roles).length > 0)) {
    for (const replica of role.replicas.filter((each) => done.has(each))) {
      const placement = placements[replica];
      last[replica] = lastEndpoints[replica] ?? (placement && endpointsOf({ ...placement, role }, nodeOf)) ?? [];
    }
  }
  return last;
}

const addressesOf = (endpoints: readonly Endpoint[]): string => [...new Set(endpoints.map((e) => e.address))].join(",");

interface Wiring {
  readonly endpoints: readonly Endpoint[];
  /** By role id. */
  readonly needed: ReadonlyMap<string, readonly Endpoint[]>;
  readonly hash: string;
}

type Gangs = ReadonlyMap<string, Gang>;

/** Undefined while its own or a needed replica's address is unknown. */
export function wiringOf(gang: Gang, gangs: Gangs, ledger: Ledger, nodeOf: NodeOf): Wiring | undefined {
  const { desired, lastEndpoints } = ledger;
  const endpoints = endpointsOf(gang, nodeOf);
  if (!endpoints) return undefined;
  const needed = new Map<string, Endpoint[]>();
  const unfinished = new Set(gang.needs);
  for (const [id, replicas] of groupBy(gang.wiredTo, roleIdOf)) {
    const found = replicas.flatMap((name) => {
      const other = gangs.get(name);
      return unfinished.has(name) ? other && endpointsOf(other, nodeOf) : (lastEndpoints[name] ?? []);
    });
    if (!found.every((endpoint) => endpoint !== undefined)) return undefined;
    needed.set(id, found);
  }
  const hash = digest([
    gang.replica + laterRunId(gang.replica, gang.role, ledger),
    restartingSettings(gang.role, desiredFor(gang.replica, desired)),
    givenBy(gang.slice.pool),
    endpoints,
    [...needed],
  ]);
  return { endpoints, needed, hash };
}

/** One spec for each host, in rank order, once the addresses are known. */
export function specsOf(gang: Gang, gangs: Gangs, ledger: Ledger, nodeOf: NodeOf): JobSpec[] | undefined {
  const { replica, role, slice, members } = gang;
  const node = nodeOf(slice.name);
  const wiring = wiringOf(gang, gangs, ledger, nodeOf);
  if (!node || !wiring) return undefined;
  const { endpoints, needed, hash } = wiring;
  const [desired, run] = [desiredFor(replica, ledger.desired), runOf(replica, role, ledger)];
  const commit = desired.commits[role.id];

  const shared: Env = {
    ...slice.pool.env,
    ...role.env,
    ...role.points?.get(replica),
    ...secretsOf(role, desired.config.secrets),
    ...neededVariables(needed, role),
    FLEET_SLICE: slice.name,
    FLEET_ZONE: node.zone,
    FLEET_DEPLOYMENT: role.deployment,
    FLEET_ROLE: role.name,
    FLEET_REPLICA: String(indexOf(replica)),
    FLEET_WORLD_SIZE: String(endpoints.length),
    FLEET_PEERS: addressesOf(endpoints),
    FLEET_RUN_ID: run.id,
    ...(commit && { FLEET_COMMIT: commit }),
  };
  const onEveryHost = {
    secrets: secretValuesOf(role, shared, desired),
    work: tokenOf(run),
    about: aboutOf(gang, node.zone, ledger),
    point: role.points && describePoint(replica, pointsIn(ledger.desired)),
    build: ledger.builds[buildKey(role, ledger.desired)] || undefined,
    setupKey: desired.setupKeys?.[role.id],
    results: resultsFolder(ledger),
  };

  return members.map(({ host, slice }, hostRank) => {
    const launch = frameworkLaunch({
      role,
      replica: indexOf(replica),
      accelerator: slice.pool.acceleratorType,
      nodeName: nodePrefix(desired.config) + slice.name,
      worker: locate(host).worker,
      hostRank,
      endpoints,
      head: needed.get(role.id)?.[0],
      seed: desired.privateKey,
    });
    const processes = range(role.processes).map((localRank): Env => {
      const rank = hostRank * role.processes + localRank;
      const own = {
        FLEET_RANK: String(rank),
        FLEET_LOCAL_RANK: String(localRank),
        FLEET_PORT: String(endpoints[rank]?.port),
      };
      // What the user set wins over what a framework would.
      const defaults = Object.entries(launch.variables(localRank)).filter(([name]) => !Object.hasOwn(shared, name));
      return { ...Object.fromEntries(defaults), ...own };
    });
    const { image, dockerArgs, privileged, setup, onError, ready, onNotice } = role;
    return {
      ...onEveryHost,
      strict: !launch.command,
      replica,
      hash,
      image,
      dockerArgs,
      privileged,
      setup,
      onError,
      onNotice,
      processes,
      command: launch.command ?? role.command,
      ready: launch.ready ?? ready,
      readyMs: role.readyTimeout,
      mounts: mountsOf(role, slice.pool),
      workdir: desired.snapshots[role.id],
      outputs: role.outputs,
      outputsMayBeMissing: role.launch && true,
      sync: role.sync,
      share: `${hostRank}of${members.length}`,
      usesChips: !role.serves,
      env: { ...shared, FLEET_SLICE: slice.name, FLEET_HOST: host },
      stopGraceMs: role.stopGrace,
    };
  });
}

function neededVariables(needed: ReadonlyMap<string, readonly Endpoint[]>, role: Role): Env {
  return Object.fromEntries(
    role.needs.flatMap((name) => {
      const endpoints = needed.get(`${role.deployment}/${name}`) ?? [];
      const prefix = `FLEET_ROLE_${name.toUpperCase().replaceAll("-", "_")}`;
      return [
        [`${prefix}_HOSTS`, addressesOf(endpoints)],
        [`${prefix}_ENDPOINTS`, endpoints.map((endpoint) => hostPort(endpoint)).join(",")],
      ];
    }),
  );
}

export const registryOf = (image: string): string => /^([^/]*[.:][^/]*|localhost)\//.exec(image)?.[1] ?? "docker.io";

/** The VM's token is offered to Google's registries only: anywhere else it would be handed to a stranger. */
export function loginsFor(roles: readonly Role[], { config }: Desired): RegistryLogin[] {
  const registries = roles.flatMap(({ image }) => (image ? registryOf(image) : []));
  return [...new Set(registries)].flatMap((registry): RegistryLogin[] => {
    const { key, user, password } = config.registries[registry] ?? {};
    const [, bucket, object] = /^gs:\/\/([^/]+)\/(.+)$/.exec(key ?? "") ?? [];
    if (bucket && object) return [{ registry, by: "stored-key", bucket, object }];
    if (key) return [{ registry, by: "key", key }];
    if (user && password) return [{ registry, by: "password", user, password }];
    const trusted = /(^|\.)(gcr\.io|pkg\.dev)$/.test(registry) || registry in config.registries;
    return trusted ? [{ registry, by: "service-account" }] : [];
  });
}
