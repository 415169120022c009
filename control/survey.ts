// Reads what the cloud has of a fleet. A failed read is an error, never an empty fleet.
import pLimit from "p-limit";
import { type Cloud, type Located, ownerLabel, type UnreadZone, unreadZone } from "../fleet/cloud.ts";
import type { Config } from "../fleet/config/schema.ts";
import { ApiError } from "../fleet/errors.ts";
import { layoutOf, nodePrefix } from "../fleet/layout.ts";
import { type Ledger, zonesOf } from "../fleet/ledger.ts";
import type { Refusal } from "../fleet/shortage.ts";
import type { Ports, Slices } from "./ports.ts";
import type { Session } from "./session.ts";

const key = ({ zone, name }: Located): string => `${zone}/${name}`;

/** A zone that cannot be read hides only what is in it. `earlier` spares asking again about nodes that it lacked. */
export async function survey(api: Slices, config: Config, ledger: Ledger, earlier?: Cloud): Promise<Cloud> {
  api.serve?.(config, ledger);
  const zones = zonesOf(config, ledger);
  const readings = await Promise.all(
    zones.map((zone) => readZone(api, zone, config, ledger, earlier).catch((error) => ({ zone, error: zonal(error) }))),
  );
  const read = readings.flatMap((reading) => ("error" in reading ? [] : reading));
  const failed = readings.flatMap((reading) => ("error" in reading ? reading : []));
  if (failed[0] && read.length === 0) throw failed[0].error;

  const cloud = { nodes: read.flatMap(({ nodes }) => nodes), requests: read.flatMap(({ requests }) => requests) };
  const unread = failed.map(async ({ zone, error }) => {
    return { zone, message: error.message, ...(await askByName(api, zone, config, ledger, cloud)) };
  });
  return { ...cloud, unread: await Promise.all(unread), readAt: api.answeredAt };
}

/** A login that has failed, or a bug, is no zone's fault. */
function zonal(error: unknown): ApiError {
  if (error instanceof ApiError && error.status !== 401) return error;
  throw error;
}

async function readZone(api: Slices, zone: string, config: Config, ledger: Ledger, earlier?: Cloud): Promise<Cloud> {
  const usesQueue =
    Object.values(config.quota).some((pool) => pool.queued) || Object.values(ledger.slices).some((s) => s.asked);
  const requests = usesQueue ? await api.listRequests(zone) : [];
  const listed = await api.listNodes(zone);

  // A list can leave out a node that exists, so only a 404 for the node itself counts as gone.
  const present = new Set(listed.map(key));
  const presentEarlier = earlier && !unreadZone(earlier, zone) ? new Set(earlier.nodes.map(key)) : undefined;
  const doubtful = Object.entries(ledger.slices)
    // A condemned node may be in another zone than the one that its entry gives its successor.
    .filter(([, entry]) => entry.replacing || entry.zone === zone)
    .map(([slice]) => ({ zone, name: nodePrefix(ledger.desired.config) + slice }))
    .filter((at) => !present.has(key(at)) && (presentEarlier?.has(key(at)) ?? true));
  const found = await pLimit(16).map(doubtful, (at) => api.getNode(at));
  return { nodes: [...listed, ...found.flatMap((node) => node ?? [])], requests };
}

/** A ledger can be lost or out of date, so a slice that is nowhere else is looked for where no list can be had. */
async function askByName(
  api: Slices,
  zone: string,
  config: Config,
  ledger: Ledger,
  { nodes, requests }: Cloud,
): Promise<Pick<UnreadZone, "found" | "unasked">> {
  const ours = [...nodes, ...requests].filter(({ labels }) => labels[ownerLabel] === ledger.owner);
  const elsewhere = new Set(ours.map(({ name }) => name));
  const sought = [...layoutOf(config).values()].filter(
    ({ name, pool }) =>
      pool.zone.includes(zone) && ledger.slices[name]?.zone !== zone && !elsewhere.has(nodePrefix(config) + name),
  );
  const [found, unasked]: [string[], string[]] = [[], []];
  await pLimit(16).map(sought, async ({ name }) => {
    // One failure will do: each could take a minute.
    const at = { zone, name: nodePrefix(config) + name };
    const node = unasked.length > 0 ? "unasked" : await api.getNode(at).catch(zonal);
    if (node === "unasked" || node instanceof ApiError) unasked.push(name);
    else if (node?.labels[ownerLabel] === ledger.owner) found.push(name);
  });
  return { found, unasked };
}

/** Why creates failed within the last hour, for slices that are still missing. Oldest first. */
export async function recentRefusals(
  { slices: api, clock }: Pick<Ports, "slices" | "clock">,
  config: Config,
  ledger: Ledger,
  cloud: Cloud,
): Promise<Refusal[]> {
  const layout = layoutOf(config);
  const present = new Set(
    cloud.nodes.flatMap(({ name, phase }) => (phase === "deleting" || phase === "failed" ? [] : name)),
  );
  const missing = Object.keys(ledger.slices).filter((slice) => !present.has(nodePrefix(config) + slice));
  const zones = new Set(missing.flatMap((slice) => layout.get(slice)?.pool.zone ?? []));
  const failed = await Promise.all(
    [...zones]
      .filter((zone) => !unreadZone(cloud, zone))
      .map((zone) =>
        // They only guide the choice of a zone, so an account that may not list them can do without.
        api.listFailedCreates(zone).catch((error: unknown) => (error instanceof ApiError ? [] : Promise.reject(error))),
      ),
  );
  return failed
    .flat()
    .flatMap(({ name, ...rest }): Refusal[] => {
      const slice = name.startsWith(nodePrefix(config)) && layout.get(name.slice(nodePrefix(config).length));
      return slice && rest.at >= clock.now() - 3_600_000 ? [{ slice, ...rest }] : [];
    })
    .sort((a, b) => a.at - b.at);
}

/** Of the fleet as its ledger has it. */
export const surveyOf = ({ slices, ledger }: Pick<Session, "slices" | "ledger">): Promise<Cloud> =>
  survey(slices, ledger.desired.config, ledger);
