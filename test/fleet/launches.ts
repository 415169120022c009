// What a config's processes would be told, worked out by the real planner for a cloud that has every slice.
import { ownerLabel, type TpuNode } from "../../fleet/cloud.ts";
import { gangsOf } from "../../fleet/gangs.ts";
import { layoutOf } from "../../fleet/layout.ts";
import { type Ledger, newLedger, openLedger, storeLedger } from "../../fleet/ledger.ts";
import { planFleet } from "../../fleet/plan/plan.ts";
import { specsOf } from "../../fleet/specs.ts";
import { desiredOf } from "../simulation/model/world.ts";
import { finishedRuns, repair } from "./planning.ts";

const zone = "us-central2-b";

export interface Changes {
  /** The ledger of the last run. */
  after?: Ledger;
  finished?: string[];
  privateKey?: string;
  desired?: object;
  /** Slices that have new addresses, and slices that are gone. */
  moved?: string[];
  gone?: string[];
}

/** Slice N of the layout has the addresses 10.0.N.9, 10.0.N.8 and so on, so that no sorting gives the API's order. */
export function launches(quota: Record<string, object>, roles: Record<string, object>, changes: Changes = {}) {
  const { after, finished = [], moved = [], gone = [], privateKey = "key" } = changes;
  const withDefaults = (entries: Record<string, object>, defaults: object) =>
    Object.fromEntries(Object.entries(entries).map(([name, keys]) => [name, { ...defaults, ...keys }]));
  const written = {
    quota: withDefaults(quota, { zone }),
    deployments: { d: { roles: withDefaults(roles, { command: "work" }) } },
  };
  const desired = { ...desiredOf(written), privateKey, ...changes.desired };
  const { config } = desired;
  const nodes = [...layoutOf(config).values()]
    .map(
      ({ name, hosts }, index): TpuNode => ({
        ...{
          name,
          zone,
          id: name,
          state: "READY",
          phase: "up",
          capacity: "on-demand",
          externalIps: true,
          createdAt: 0,
        },
        ...{ labels: { [ownerLabel]: "owner" }, metadata: {}, inMaintenance: false },
        workers: hosts.map((_, worker) => ({
          internal: `10.${Number(moved.includes(name))}.${index + 1}.${(259 - worker) % 250}`,
          external: "203.0.113.1",
        })),
      }),
    )
    .filter(({ name }) => !gone.includes(name));

  const plan = planFleet({
    ...{ desired, cloud: { nodes, requests: [] }, shortages: {}, now: 0 },
    ledger: after ?? newLedger("id", "stack", "owner", desired),
    applied: { nodes: new Set(), slices: new Set(), inits: new Map(), attempts: new Map() },
    repair: { ...repair, runs: finishedRuns(finished, after?.desired ?? desired) },
  });
  const ledger = openLedger(storeLedger(plan.ledger));
  const gangs = gangsOf(ledger);
  const specs = [...gangs.values()].flatMap(
    (gang) => specsOf(gang, gangs, ledger, (slice) => nodes.find(({ name }) => name === slice)) ?? [],
  );
  /** One for each host, by replica and then by rank. */
  const specsFor = (role: string) => specs.filter(({ replica }) => replica.startsWith(`d/${role}/`));
  /** The whole environment of each process, in the same order. */
  const envsOf = (role: string) =>
    specsFor(role).flatMap(({ env, processes }) => processes.map((own) => ({ ...env, ...own })));
  return { ledger, specs, specsFor, envsOf };
}
