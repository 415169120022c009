// The order in which hosts are set up and gangs start.
import * as pulumi from "@pulumi/pulumi";
import type { Dialer } from "../cloud/dialer.ts";
import type { TpuApi } from "../cloud/tpu.ts";
import { isDead, type TpuNode } from "../fleet/cloud.ts";
import { groupBy } from "../fleet/collections.ts";
import { UserError } from "../fleet/errors.ts";
import { type Gang, gangsOf } from "../fleet/gangs.ts";
import type { JobSpec } from "../fleet/job.ts";
import { locate, sliceOf } from "../fleet/layout.ts";
import type { Departure } from "../fleet/ledger.ts";
import { once } from "../fleet/memo.ts";
import type { Plan, SlicePlan } from "../fleet/plan/types.ts";
import { unconfirmedStop } from "../fleet/repair.ts";
import { isOwnHead } from "../fleet/roles.ts";
import { loginsFor, specsOf } from "../fleet/specs.ts";
import { type HostCall, retire, stop } from "../host/protocol.ts";
import { commandName } from "../stack/resources.ts";
import type { StackState } from "../stack/state.ts";
import { Host } from "./host.ts";
import type { TpuSlice } from "./tpu-slice.ts";

interface LaunchArgs {
  readonly plan: Plan;
  readonly state: StackState;
  /** Those that are in scope, at least. */
  readonly slices: ReadonlyMap<string, TpuSlice>;
  readonly api: TpuApi;
  readonly dialer: Dialer;
  readonly inScope: (slice: string) => boolean;
  /** How long to wait for a host that has never been set up. */
  readonly bootPatienceMs: number;
}

const usualPatienceMs = 15_000;

const all = async (steps: readonly Promise<boolean>[]): Promise<boolean> => (await Promise.all(steps)).every(Boolean);

/** A helper has a Command of its own, so that roles on one host can wait for each other. */
const stepOf = ({ role }: Gang): string => (role.serves ? `work.${role.name}` : "work");

/**
 * Declares each Command once what it waits for has succeeded, and returns what went wrong on the way.
 * A Command that is never declared only drops out of the state: the job is untouched, and a later run declares it.
 */
export async function launch({
  plan,
  state,
  slices,
  api,
  dialer,
  inScope,
  bootPatienceMs,
}: LaunchArgs): Promise<string[]> {
  const { ledger } = plan;
  const plans = new Map(plan.slices.map((slice) => [slice.name, slice]));
  const gangs = gangsOf(ledger);
  const onSlice = groupBy(gangs.values(), ({ slice }) => slice.name);
  const departures = groupBy(ledger.departures, ({ replica }) => replica);
  const troubles: string[] = [];

  const nodeOf = once(async (name: string): Promise<TpuNode | undefined> => {
    const slice = plans.get(name);
    if (!inScope(name)) return slice?.action === "keep" || slice?.action === "import" ? slice.node : undefined;
    const node = await slices.get(name)?.node;
    return node ?? (slice && pulumi.runtime.isDryRun() ? nodeToBe(slice) : undefined);
  });

  const specsFor = once(async (gang: Gang): Promise<JobSpec[] | undefined> => {
    const names = new Set([gang.slice.name, ...gang.needs.flatMap((replica) => gangs.get(replica)?.slice.name ?? [])]);
    const nodes = new Map(await Promise.all([...names].map(async (name) => [name, await nodeOf(name)] as const)));
    return specsOf(gang, gangs, ledger, (name) => nodes.get(name));
  });

  const hostOf = once(async (name: string): Promise<Host | undefined> => {
    const { slice } = locate(name);
    const node = inScope(slice) ? await nodeOf(slice) : undefined;
    if (!node) return undefined;
    const patienceMs = state.inits.get(name)?.node === node.id ? usualPatienceMs : bootPatienceMs;
    const args = { target: { host: name, node }, epoch: ledger.slices[slice]?.epoch ?? 0, receipts: state.receipts };
    return new Host(name, { ...args, dialer, patienceMs }, { parent: slices.get(slice) });
  });

  const gangsOn = (host: string): Gang[] =>
    (onSlice.get(locate(host).slice) ?? []).filter(({ hosts }) => hosts.includes(host));

  const initialized = once(async (name: string): Promise<boolean> => {
    const host = await hostOf(name);
    const node = await nodeOf(locate(name).slice);
    if (!host || !node) return false;
    const here = await Promise.all(
      gangsOn(name).map(async (gang) => ({ gang, spec: (await specsFor(gang))?.[gang.hosts.indexOf(name)] })),
    );
    const done = await host.init({
      host: name,
      node: node.id,
      logins: loginsFor(
        here.map(({ gang }) => gang.role),
        ledger.order,
      ),
      jobs: here.flatMap(({ spec }) => spec ?? []),
      keep: here.flatMap(({ gang, spec }) => (spec ? [] : gang.replica)),
    });
    if (host.trouble) troubles.push(host.trouble);
    return done;
  });

  /** A replica never runs twice: it starts here only once its old hosts have confirmed the stop, or are gone. */
  const vacated = async ({ replica, hosts }: Departure, gang: Gang, hash: string): Promise<boolean> => {
    const { node, condition, hiddenIn } = plans.get(sliceOf(hosts)) ?? {};
    const unconfirmed = async (why: string): Promise<false> => {
      const trouble = `${gang.replica} was not started, ${unconfirmedStop(sliceOf(hosts))}: ${why}`;
      troubles.push(trouble);
      // A run of ours is told of a host's trouble by a warning on that host.
      await pulumi.log.warn(trouble, await hostOf(gang.hosts[0] ?? ""));
      return false;
    };
    if (hiddenIn && !pulumi.runtime.isDryRun()) return unconfirmed(`${hiddenIn} cannot be read`);
    if (pulumi.runtime.isDryRun() || !node) return true;
    if (replica === "*") return all(hosts.map(initialized));
    const isGone = async (): Promise<boolean> => {
      const now = await api.getNode(node);
      return now?.id !== node.id || isDead(now);
    };
    // Its successor may have its address by now, and this very replica.
    if (condition === "outdated" && (await isGone())) return true;
    try {
      // On hosts that it has come back to, the earlier attempt may never have been stopped.
      const leave = (host: string): HostCall =>
        gang.hosts.includes(host) ? stop({ replica, hash }, gang.attempt - 1) : retire(replica);
      const stopMs =
        (state.ledger?.order.config.deployments[gang.role.deployment]?.roles[gang.role.name] ?? gang.role).stopGrace +
        120_000;
      await Promise.all(hosts.map((host) => dialer.visit({ host, node }, (ssh) => ssh.check(leave(host), stopMs))));
      return true;
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      return (await isGone()) || unconfirmed(error.message);
    }
  };

  /** A Ray role's later replicas find its head by themselves, so it need only be set up. */
  const isUpFor = (replica: string, needed: string): Promise<boolean> => {
    const other = gangs.get(needed);
    if (!other || !isOwnHead(replica, needed)) return started(needed);
    return all(inScope(other.slice.name) ? other.hosts.map(initialized) : []);
  };

  const started = once(async (replica: string): Promise<boolean> => {
    const gang = gangs.get(replica);
    const hash = gang && (await specsFor(gang))?.[0]?.hash;
    if (!gang || !hash) return false;
    if (!inScope(gang.slice.name)) {
      const nodeId = (await nodeOf(gang.slice.name))?.id;
      const receipts = gang.hosts.map((host) => state.receipts.get(commandName(host, stepOf(gang))));
      return receipts.every((receipt) => receipt?.replica === replica && receipt.node === nodeId);
    }
    // Not before its new hosts are ready, so that a move which cannot succeed stops nothing sooner than it must.
    if (!(await all([...gang.hosts.map(initialized), ...gang.needs.map((other) => isUpFor(replica, other))])))
      return false;
    const left = [...(departures.get(replica) ?? []), ...(departures.get("*") ?? [])];
    if (!(await all(left.map((departure) => vacated(departure, gang, hash))))) return false;
    const job = { replica, hash, attempt: gang.attempt };
    return all(gang.hosts.map(async (name) => (await (await hostOf(name))?.work(stepOf(gang), job)) ?? false));
  });

  const hosts = plan.slices.flatMap(({ name, slice }) =>
    slices.has(name) && inScope(name) ? (slice?.hosts ?? []) : [],
  );
  await Promise.all(
    hosts.map(async (name) => {
      const here = gangsOn(name);
      const spare = (await initialized(name)) && here.every(({ role }) => role.serves);
      await Promise.all([
        spare && (await hostOf(name))?.work("work", undefined),
        ...here.map(({ replica }) => started(replica)),
      ]);
    }),
  );
  return troubles;
}

/** Stands in, in a preview, for a node that the run would create. */
function nodeToBe({ slice, action, zone, nodeName }: SlicePlan): TpuNode | undefined {
  if (!slice || (action !== "create" && action !== "replace")) return undefined;
  const { capacity, externalIps } = slice.pool;
  const workers = slice.hosts.map((host) => ({ internal: `address-of-${host}` }));
  const blank = { labels: {}, metadata: {}, createdAt: 0, inMaintenance: false };
  return { ...blank, name: nodeName, zone, id: "known-after-up", state: "READY", capacity, externalIps, workers };
}
