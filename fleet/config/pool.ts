// The keys of a pool.
import { z } from "zod";
import { apis, capacities } from "../accelerators.ts";
import { topologiesOf } from "../topology.ts";
import * as field from "./fields.ts";
import { foreignPoolKeys } from "./foreign-keys.ts";
import { mountPath } from "./mounts.ts";

export const maxHosts = 10_000;

const { flag, list, map, oneOf, section, whole, word } = field;

const reservationName = /^(projects\/[^/\s]+\/((zones|locations)\/[^/\s]+\/)?reservations\/)?[a-z][a-z0-9-]*$/;

const dataDisk = section({
  sourceDisk: word.describe("The disk: `projects/P/zones/Z/disks/NAME`. It ties the pool to that zone."),
  mode: oneOf(["READ_WRITE", "READ_ONLY"]).prefault("READ_WRITE").describe("A shared disk must be `READ_ONLY`."),
  mount: mountPath.optional().describe("Where to [mount](mounts.md) it for the pool's jobs."),
});

const keys = section(
  {
    acceleratorType: field.accelerator.describe("Such as `v3-8` or `v5e-16`. Changing it replaces the slices."),
    api: oneOf(apis)
      .prefault("tpu")
      .describe("`tpu`, or `compute` for [Compute Engine](compute-engine.md), which `tpu7x` always uses."),
    topology: field
      .matching(/^\d+(x\d+){1,2}$/, "a shape such as 4x4x8")
      .optional()
      .describe(
        "How the chips are wired, such as `4x4x16`, where a type has a choice. Changing it replaces the slices.",
      ),
    zone: list(field.zone)
      .refine((zones) => zones.length > 0, "name at least one zone")
      .describe("A zone, or a list by preference. A slice whose zone leaves the list is replaced."),
    count: whole(0, maxHosts).prefault(1).describe("How many slices, named `<pool>-1` onwards."),
    exclude: list(field.numberRun).prefault([]).describe('Slice numbers to do without, such as `["5-10"]`.'),
    capacity: oneOf(capacities)
      .prefault("on-demand")
      .describe("`on-demand`, `spot`, `preemptible`, `reserved` or `flex-start`. Changing it replaces the slices."),
    reservation: field
      .matching(reservationName, "a reservation's name, or projects/OWNER/reservations/NAME for another project's")
      .optional()
      .describe("The one reservation to draw on: `NAME`, or `projects/OWNER/reservations/NAME`. It means `reserved`."),
    maxRun: field.duration(1000).optional().describe("How long each `flex-start` slice lasts, up to `7d`."),
    queued: flag
      .prefault(false)
      .describe("Wait for capacity in one zone, in Google's queue. `reservation` and `flex-start` always do."),
    idle: oneOf(["keep", "release"])
      .prefault("keep")
      .describe("`keep` slices without work as spares, or `release` them."),
    protect: flag.prefault(false).describe("Refuse config changes that would delete a live slice."),
    adopt: flag.prefault(false).describe("Take over matching nodes of the same name that no stack owns."),
    runtimeVersion: word.optional().describe("The VM image of slices created from now on; by default the family's."),
    diskGb: whole(10, 65_536)
      .optional()
      .describe("With `api: compute`, the boot disk of slices created from now on; by default 200."),
    externalIps: flag.prefault(true).describe("Give each host an external address. Changing it replaces the slices."),
    network: word.optional().describe("The VPC network. Changing it replaces the slices."),
    subnetwork: word
      .optional()
      .describe("The subnetwork, which must be in each zone's region. Changing it replaces the slices."),
    serviceAccount: word.optional().describe("The account that slices created from now on run as."),
    labels: map(
      /^(?!tpu-fleet)[a-z][a-z0-9_-]{0,62}$/,
      "use lower-case letters, digits, _ and -; tpu-fleet labels are set by the fleet",
      field.textOrEmpty.pipe(
        z.string().regex(/^[a-z0-9_-]{0,63}$/, "use at most 63 lower-case letters, digits, _ and -"),
      ),
    )
      .prefault({})
      .describe("Labels for each node."),
    tags: list(word).prefault([]).describe("Network tags, for firewall rules."),
    dataDisks: list(dataDisk).prefault([]).describe("Persistent disks to attach."),
    env: field.variables
      .prefault({})
      .describe("Variables for every job in the pool, expanded as a role's are. A role's `env` wins."),
  },
  {
    reservationName: "write `reservation`",
    maxRunDuration: "write `maxRun`",
    ...foreignPoolKeys,
  },
);

export type Pool = z.output<typeof keys> & {
  /** Its slices wait out a stockout. It is `queued` only if that takes a request, which a group does not. */
  readonly waits?: boolean;
};

export const pool = keys.overwrite(withImplied);

/** Fills in what follows from other keys, so that no later code need know that it does. */
function withImplied(given: Pool): Pool {
  const { acceleratorType, topology, reservation } = given;
  const api = acceleratorType.family === "tpu7x" ? "compute" : given.api;
  const shape =
    api === "compute"
      ? { isCompute: true, topology: topology ?? topologiesOf(acceleratorType)[0] }
      : topology && { topology };
  const capacity = reservation && given.capacity === "on-demand" ? "reserved" : given.capacity;
  const waits = given.queued || capacity === "flex-start" || reservation !== undefined;
  return {
    ...given,
    capacity,
    api,
    acceleratorType: { ...acceleratorType, ...shape },
    waits,
    queued: waits && api === "tpu",
  };
}

/** Whose reservation it is, if not the fleet's own project's, and its name. */
export function readReservation(reservation: string): { owner?: string; name: string } {
  const parts = reservation.split("/");
  return { owner: parts[1], name: parts.at(-1) ?? "" };
}
