// Mistakes in a pool that only show when its keys are read together.

import { regionOf } from "../accelerators.ts";
import { topologiesOf } from "../topology.ts";
import type { Mistake } from "./cross-check.ts";
import type { Pool } from "./pool.ts";
import type { Config } from "./schema.ts";

export function* poolMistakes(config: Config): Generator<Mistake> {
  for (const [name, pool] of Object.entries(config.quota)) {
    for (const [key, fix] of [...apiMistakes(pool), ...capacityMistakes(pool), ...topologyMistakes(pool)])
      yield { path: ["quota", name, key], fix };
    const shared = pool.count > 1 || pool.acceleratorType.hosts > 1;
    if (shared && pool.dataDisks.some(({ mode }) => mode === "READ_WRITE"))
      yield { path: ["quota", name, "dataDisks"], fix: "several hosts can share a disk only with mode: READ_ONLY" };
  }
}

type KeyMistake = [key: keyof Pool, fix: string];

function* apiMistakes(pool: Pool): Generator<KeyMistake> {
  const { api, acceleratorType, capacity, reservation, maxRun, runtimeVersion } = pool;
  if (api === "tpu") {
    if (pool.diskGb) yield ["diskGb", "the TPU API gives every host 100 GB; use dataDisks, or api: compute"];
    return;
  }
  if (!["v5p", "v6e", "tpu7x"].includes(acceleratorType.family))
    yield ["api", `Compute Engine has only v5p, v6e and tpu7x; remove the key to get a ${acceleratorType.type}`];
  if (capacity === "preemptible") yield ["capacity", "Compute Engine has no preemptible TPUs; use spot"];
  if (capacity === "reserved" && !reservation) yield ["reservation", "Compute Engine needs the reservation's name"];
  if (maxRun && maxRun < 600_000) yield ["maxRun", "Compute Engine's shortest run is 10m"];
  if (pool.adopt) yield ["adopt", "only the TPU API's nodes can be adopted; remove the key"];
  if (runtimeVersion && !runtimeVersion.includes("/"))
    yield [
      "runtimeVersion",
      "Compute Engine takes an image, such as projects/P/global/images/family/F; or remove the key",
    ];
}

function* capacityMistakes({ acceleratorType, capacity, reservation, maxRun, queued }: Pool): Generator<KeyMistake> {
  const isFlex = capacity === "flex-start";
  if (reservation && capacity !== "reserved")
    yield ["capacity", "a pool with a reservation is reserved; remove one of the two keys"];
  else if (queued && capacity === "preemptible") yield ["capacity", "the queue has no preemptible TPUs; use spot"];
  if (isFlex && ["v2", "v3", "v4"].includes(acceleratorType.family))
    yield ["capacity", `Google has no flex-start ${acceleratorType.family}; use spot, or v5e or later`];
  if (isFlex && !maxRun) yield ["maxRun", "say how long each flex-start slice is to last, such as 12h or 7d"];
  if (maxRun && !isFlex)
    yield ["maxRun", "only a flex-start slice ends by itself; set capacity: flex-start, or remove it"];
}

function* topologyMistakes({ acceleratorType, topology }: Pool): Generator<KeyMistake> {
  const choices = topologiesOf(acceleratorType);
  if (!topology || choices.includes(topology)) return;
  const fix = choices.length > 1 ? `can be ${choices.join(", ")}` : "has only one shape; remove the key";
  yield ["topology", `a ${acceleratorType.type} ${fix}`];
}

/** What a pool needs, and could not have in a zone that it may use. */
export function* outOfReach(name: string, pool: Pool, { ssh }: Config): Generator<Mistake> {
  const at = (...keys: string[]): string[] => ["quota", name, ...keys];
  const needs = [
    { path: at("subnetwork"), link: pool.subnetwork ?? "" },
    { path: at("reservation"), link: pool.reservation ?? "" },
    ...pool.dataDisks.map(({ sourceDisk }, i) => ({
      path: at("dataDisks", String(i), "sourceDisk"),
      link: sourceDisk,
    })),
  ];
  for (const { path, link } of needs) {
    const [, place] = /(?:^|\/)(?:zones|regions|locations)\/([^/]+)\/[^/]+\/[^/]+$/.exec(link) ?? [];
    const beyond = place ? pool.zone.filter((zone) => zone !== place && regionOf(zone) !== place) : [];
    if (beyond.length > 0)
      yield {
        path,
        fix: `it is in ${place}, and a TPU in ${beyond.join(" or ")} cannot use it; keep the pool's zone to ${place}, or use a pool for each place`,
      };
  }
  if (!pool.externalIps && ssh.address === "external")
    yield {
      path: at("externalIps"),
      fix: "its hosts would have no address to dial; set tpu-fleet:ssh.address to internal",
    };
}

/** Firewall rules go by the network's name, and a subnetwork's name does not tell it. */
export function* unnamedNetwork(name: string, { network, subnetwork }: Pool): Generator<string> {
  if (subnetwork && !network && subnetwork.split("/").at(-1) !== "default")
    yield `tpu-fleet:quota.${name}.subnetwork is "${subnetwork}", and the pool has no network: set network to the VPC that the subnetwork is in`;
}
