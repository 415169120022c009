// Reads what the cloud has of a fleet. A failed read is an error, never an empty fleet.
import pLimit from "p-limit";
import type { Cloud } from "../fleet/cloud.ts";
import type { Config } from "../fleet/config/schema.ts";
import { layoutOf, nodePrefix } from "../fleet/layout.ts";
import { type Ledger, zonesOf } from "../fleet/ledger.ts";
import type { Refusal } from "../fleet/shortage.ts";
import { ApiError } from "./google.ts";
import type { Located, TpuApi } from "./tpu.ts";

const key = ({ zone, name }: Located): string => `${zone}/${name}`;

/** `earlier` spares asking again about nodes that it already lacked. */
export async function survey(api: TpuApi, config: Config, ledger: Ledger, earlier?: Cloud): Promise<Cloud> {
  const zones = zonesOf(config, ledger);
  const usesQueue =
    Object.values(config.quota).some((pool) => pool.queued) || Object.values(ledger.slices).some((s) => s.asked);
  const requests = usesQueue ? (await Promise.all(zones.map((zone) => api.listRequests(zone)))).flat() : [];
  const listed = (await Promise.all(zones.map((zone) => api.listNodes(zone)))).flat();

  // A list can leave out a node that exists, so only a 404 for the node itself counts as gone.
  const present = new Set(listed.map(key));
  const presentEarlier = earlier && new Set(earlier.nodes.map(key));
  const doubtful = Object.entries(ledger.slices)
    .flatMap(([slice, entry]) =>
      // A condemned node may be in another zone than the one that its entry gives its successor.
      (entry.replacing ? zones : [entry.zone]).map((zone) => ({ zone, name: nodePrefix(ledger.order.config) + slice })),
    )
    .filter((at) => !present.has(key(at)) && (presentEarlier?.has(key(at)) ?? true));
  const found = await pLimit(16).map(doubtful, (at) => api.getNode(at));
  return { nodes: [...listed, ...found.flatMap((node) => node ?? [])], requests };
}

/** Why creates failed within the last hour, for slices that are still missing. Oldest first. */
export async function recentRefusals(api: TpuApi, config: Config, ledger: Ledger, cloud: Cloud): Promise<Refusal[]> {
  const layout = layoutOf(config);
  const present = new Set(cloud.nodes.flatMap(({ name, state }) => (state === "DELETING" ? [] : name)));
  const missing = Object.keys(ledger.slices).filter((slice) => !present.has(nodePrefix(config) + slice));
  const zones = new Set(missing.flatMap((slice) => layout.get(slice)?.pool.zone ?? []));
  const operations = await Promise.all(
    [...zones].map((zone) =>
      // They only guide the choice of a zone, so an account that may not list them can do without.
      api.listOperations(zone).catch((error: unknown) => (error instanceof ApiError ? [] : Promise.reject(error))),
    ),
  );
  return operations
    .flat()
    .flatMap(({ error, metadata }): Refusal[] => {
      const [, , , zone = "", , name = ""] = metadata?.target.split("/") ?? [];
      const slice = name.startsWith(nodePrefix(config)) && layout.get(name.slice(nodePrefix(config).length));
      if (!error || metadata?.verb !== "create" || !slice || metadata.endTime < Date.now() - 3_600_000) return [];
      return [
        { pool: slice.poolName, zone, message: error.message, at: metadata.endTime, capacity: slice.pool.capacity },
      ];
    })
    .sort((a, b) => a.at - b.at);
}
