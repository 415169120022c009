// The ProxyCommand of ssh-config's entries: joins standard input and output to whichever machine is that host now.
import { connect } from "node:net";
import type { Duplex } from "node:stream";
import { pipeline } from "node:stream/promises";
import type { SliceApi } from "../../cloud/api.ts";
import { ComputeApi } from "../../cloud/compute/client.ts";
import { Dialer, hostKeyId } from "../../cloud/ssh/dialer.ts";
import { TpuApi } from "../../cloud/tpu-api/client.ts";
import { ownerLabel, type TpuNode } from "../../fleet/cloud.ts";
import { messageOf, UserError } from "../../fleet/errors.ts";
import type { Target } from "../../fleet/host-status.ts";
import { locate, poolNameOf } from "../../fleet/layout.ts";
import { type FleetAccess, Keyring, type Sighting } from "./keyring.ts";

const dialMs = 15_000;

export async function dial(folder: string, host: string): Promise<void> {
  try {
    const keyring = new Keyring(folder);
    const access = await keyring.access();
    Object.assign(process.env, access.environment);
    const { slice } = locate(host);
    const tpu = new TpuApi(access.project);
    const api = access.computePools.includes(poolNameOf(slice)) ? new ComputeApi(tpu.google) : tpu;
    const target = { host, node: await findNode(api, access, slice) };

    const last = await keyring.lastSighting(host);
    const afresh = (): Promise<Way> => findWay(api, access, target);
    const way = await (last?.node === target.node.id ? findWay(api, access, target, last).catch(afresh) : afresh());
    // ssh reads its known hosts only after the host's greeting, which it has not had yet.
    await keyring.remember(host, way.sighting);
    await pipeline(process.stdin, await way.open(), process.stdout).catch(unlessHungUp);
  } catch (error) {
    throw new UserError(`${host}: ${messageOf(error)}`);
  }
}

function unlessHungUp(error: NodeJS.ErrnoException): void {
  if (error.code !== "EPIPE" && error.code !== "ERR_STREAM_PREMATURE_CLOSE") throw error;
}

/** In any of its pool's zones, since a replacement may be in another. */
async function findNode(api: SliceApi, { zones, prefix, owner }: FleetAccess, slice: string): Promise<TpuNode> {
  const asked = (zones[poolNameOf(slice)] ?? []).map((zone) => api.getNode({ zone, name: prefix + slice }));
  const answers = await Promise.allSettled(asked);
  const ours = answers.flatMap((answer) =>
    answer.status === "fulfilled" && answer.value?.labels[ownerLabel] === owner ? answer.value : [],
  );
  const up = ours.find(({ phase }) => phase === "up");
  if (up) return up;
  for (const answer of answers) if (answer.status === "rejected") throw answer.reason;
  throw new UserError(
    ours[0]
      ? `the slice is ${ours[0].state}. See tpu-fleet status`
      : "the slice does not exist just now. If its pool has changed, run tpu-fleet ssh-config again",
  );
}

interface Way {
  readonly sighting: Sighting;
  open(): Promise<Duplex>;
}

/** Logs in once, which finds the host's present key, or a clear failure. */
async function findWay(api: SliceApi, access: FleetAccess, target: Target, last?: Sighting): Promise<Way> {
  const { host, node } = target;
  const vmNames = (last?.vmNames ?? (access.config.ssh.iap ? await api.vmNames(node) : [])).map(
    (vm) => vm ?? undefined,
  );
  const known = { google: api.google, hostKeys: api.hostKeys.bind(api), vmNames: async () => vmNames };
  const dialer = new Dialer(known, access, new Map(last && [[hostKeyId(node.id, host), last.hostKey]]));
  await dialer.visit(target, async () => {}, dialMs);
  const { host: address, port, hostKey } = dialer.login(target);
  return {
    sighting: { node: node.id, hostKey, vmNames },
    open: async () => dialer.tunnelTo(target)?.(dialMs) ?? connect({ host: address, port, noDelay: true }),
  };
}
