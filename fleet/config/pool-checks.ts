// Mistakes in a pool that only show when its keys are read together.

import { regionOf } from "../accelerators.ts";
import type { Mistake } from "./cross-check.ts";
import type { Pool } from "./pool.ts";
import type { Config } from "./schema.ts";

export function* poolMistakes(config: Config): Generator<Mistake> {
  for (const [name, pool] of Object.entries(config.quota)) {
    if (pool.queued && pool.capacity === "preemptible")
      yield { path: ["quota", name, "capacity"], fix: "the queue has no preemptible TPUs; use spot" };
    const shared = pool.count > 1 || pool.acceleratorType.hosts > 1;
    if (shared && pool.dataDisks.some(({ mode }) => mode === "READ_WRITE"))
      yield { path: ["quota", name, "dataDisks"], fix: "several hosts can share a disk only with mode: READ_ONLY" };
  }
}

/** What a pool needs, and could not have in a zone that it may use. */
export function* outOfReach(name: string, pool: Pool, { ssh }: Config): Generator<Mistake> {
  const at = (...keys: string[]): string[] => ["quota", name, ...keys];
  const needs = [
    { path: at("subnetwork"), link: pool.subnetwork ?? "" },
    ...pool.dataDisks.map(({ sourceDisk }, i) => ({
      path: at("dataDisks", String(i), "sourceDisk"),
      link: sourceDisk,
    })),
  ];
  for (const { path, link } of needs) {
    const [, place] = /(?:^|\/)(?:zones|regions)\/([^/]+)\/[^/]+\/[^/]+$/.exec(link) ?? [];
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
