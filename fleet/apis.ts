// Which of Google's APIs has each of a fleet's nodes, and where. For reading the cloud: no plan or rule goes by it.
import type { Api } from "./accelerators.ts";
import type { Config } from "./config/schema.ts";
import { nodePrefix, poolNameOf } from "./layout.ts";
import { type Ledger, zonesOf } from "./ledger.ts";

export interface FleetApis {
  readonly zones: Readonly<Record<Api, readonly string[]>>;
  ofNode(name: string): Api;
}

export function apisOf(config: Config, ledger: Ledger): FleetApis {
  const pools = new Map(Object.entries({ ...ledger.desired.config.quota, ...config.quota }));
  const used = new Set([...pools.values()].map(({ api }) => api));
  const ofPool = (name: string): Api =>
    pools.get(name)?.api ?? (used.has("tpu") || used.size === 0 ? "tpu" : "compute");

  const claimed: Record<Api, Set<string | undefined>> = { tpu: new Set(), compute: new Set() };
  for (const { api, zone } of pools.values()) for (const each of zone) claimed[api].add(each);
  for (const [slice, { zone, leaving }] of Object.entries(ledger.slices))
    claimed[ofPool(poolNameOf(slice))].add(zone).add(leaving);
  // Either may have left something in a zone that no pool or slice names any more.
  const isLoose = (zone: string): boolean => !claimed.tpu.has(zone) && !claimed.compute.has(zone);
  const zonesFor = (api: Api): string[] =>
    zonesOf(config, ledger).filter(
      (zone) => claimed[api].has(zone) || (isLoose(zone) && (used.has(api) || api === ofPool(""))),
    );

  const prefix = nodePrefix(config);
  return {
    zones: { tpu: zonesFor("tpu"), compute: zonesFor("compute") },
    ofNode: (name) => ofPool(name.startsWith(prefix) ? poolNameOf(name.slice(prefix.length)) : ""),
  };
}
