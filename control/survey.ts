// Reads what the cloud has of a fleet. A failed read is an error, never an empty fleet.
import pLimit from "p-limit";
import { type Api, apis } from "../fleet/accelerators.ts";
import { apisOf } from "../fleet/apis.ts";
import { type Cloud, hides, type Located, ownerLabel, type UnreadZone, unreadZone } from "../fleet/cloud.ts";
import { groupBy } from "../fleet/collections.ts";
import type { Config } from "../fleet/config/schema.ts";
import { ApiError } from "../fleet/errors.ts";
import { layoutOf, nodePrefix } from "../fleet/layout.ts";
import { type Ledger, zonesOf } from "../fleet/ledger.ts";
import type { Refusal } from "../fleet/shortage.ts";
import type { Ports, Slices } from "./ports.ts";
import type { Session } from "./session.ts";

const key = ({ zone, name }: Located): string => `${zone}/${name}`;

/** What one list covers. A right or an outage can be one API's alone. */
interface Place {
  readonly zone: string;
  readonly api: Api;
  /** A namesake in the other API is left out, so that what is seen under a name is what a delete would reach. */
  has(nodeName: string): boolean;
}

function placesOf(config: Config, ledger: Ledger): Place[] {
  const { zones, ofNode } = apisOf(config, ledger);
  return zonesOf(config, ledger).flatMap((zone) =>
    apis.filter((api) => zones[api].includes(zone)).map((api) => ({ zone, api, has: (name) => ofNode(name) === api })),
  );
}

/** A place that cannot be read hides only what is in it. `earlier` spares asking again about nodes that it lacked. */
export async function survey(api: Slices, config: Config, ledger: Ledger, earlier?: Cloud): Promise<Cloud> {
  api.serve?.(config, ledger);
  const readings = await Promise.all(
    placesOf(config, ledger).map(async (place) => {
      const reading = await readPlace(api, place, config, ledger, earlier).catch((error) => ({ error: zonal(error) }));
      return { ...place, ...reading };
    }),
  );
  const read = readings.flatMap((reading) => ("error" in reading ? [] : reading));
  const failed = readings.flatMap((reading) => ("error" in reading ? reading : []));
  if (failed[0] && read.length === 0) throw failed[0].error;

  const cloud = { nodes: read.flatMap(({ nodes }) => nodes), requests: read.flatMap(({ requests }) => requests) };
  const pools = Object.keys({ ...ledger.desired.config.quota, ...config.quota }).map(
    (pool) => nodePrefix(config) + pool,
  );
  const unread = [...groupBy(failed, ({ zone }) => zone)].map(async ([zone, places]) => {
    const answered = read.find((place) => place.zone === zone);
    const readPools = pools.filter((pool) => answered?.has(`${pool}-1`));
    const hidden = { zone, message: places.map(({ error }) => error.message).join("; "), readPools };
    return { ...hidden, ...(await askByName(api, hidden, config, ledger, cloud)) };
  });
  return { ...cloud, unread: await Promise.all(unread), readAt: api.answeredAt };
}

/** A login that has failed, or a bug, is no zone's fault. */
function zonal(error: unknown): ApiError {
  if (error instanceof ApiError && error.status !== 401) return error;
  throw error;
}

async function readPlace(api: Slices, place: Place, config: Config, ledger: Ledger, earlier?: Cloud): Promise<Cloud> {
  const { zone, has } = place;
  const usesQueue =
    Object.values(config.quota).some((pool) => pool.queued) || Object.values(ledger.slices).some((s) => s.asked);
  const requests =
    usesQueue && place.api === "tpu" ? (await api.listRequests(zone)).filter(({ name }) => has(name)) : [];
  const listed = (await api.listNodes(zone, place.api)).filter(({ name }) => has(name));

  // A list can leave out a node that exists, so only a 404 for the node itself counts as gone.
  const present = new Set(listed.map(key));
  const presentEarlier = earlier && !unreadZone(earlier, zone) ? new Set(earlier.nodes.map(key)) : undefined;
  const doubtful = Object.entries(ledger.slices)
    // A condemned node may be in another zone than the one that its entry gives its successor.
    .filter(([, entry]) => entry.replacing || entry.zone === zone)
    .map(([slice]) => ({ zone, name: nodePrefix(ledger.desired.config) + slice }))
    .filter((at) => has(at.name) && !present.has(key(at)) && (presentEarlier?.has(key(at)) ?? true));
  const found = await pLimit(16).map(doubtful, (at) => api.getNode(at));
  return { nodes: [...listed, ...found.flatMap((node) => node ?? [])], requests };
}

/** A ledger can be lost or out of date, so a slice that is nowhere else is looked for where no list can be had. */
async function askByName(
  api: Slices,
  unread: UnreadZone,
  config: Config,
  ledger: Ledger,
  { nodes, requests }: Cloud,
): Promise<Pick<UnreadZone, "found" | "unasked">> {
  const { zone } = unread;
  const ours = [...nodes, ...requests].filter(({ labels }) => labels[ownerLabel] === ledger.owner);
  const elsewhere = new Set(ours.map(({ name }) => name));
  const sought = [...layoutOf(config).values()].filter(({ name, pool }) => {
    const nodeName = nodePrefix(config) + name;
    const mayBeThere = pool.zone.includes(zone) && hides(unread, nodeName) && !elsewhere.has(nodeName);
    return mayBeThere && ledger.slices[name]?.zone !== zone;
  });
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
  const mayHaveFailed = ({ zone, has }: Place): boolean =>
    missing.some((slice) => {
      const name = nodePrefix(config) + slice;
      return has(name) && layout.get(slice)?.pool.zone.includes(zone) && !unreadZone(cloud, zone, name);
    });
  const failed = await Promise.all(
    placesOf(config, ledger)
      .filter(mayHaveFailed)
      .map((place) =>
        api.listFailedCreates(place.zone, place.api).then(
          (creates) => creates.filter(({ name }) => place.has(name)),
          // They only guide the choice of a zone, so an account that may not list them can do without.
          (error: unknown) => (error instanceof ApiError ? [] : Promise.reject(error)),
        ),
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
