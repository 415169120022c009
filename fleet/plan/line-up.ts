// Each seat of a sweep has a queue of points, so that it can take the next one before the plan has been written again.
import { groupBy, range, sortBy } from "../collections.ts";
import { bySlice } from "../layout.ts";
import type { Role } from "../roles.ts";
import type { Finding, PlanInput } from "./types.ts";

type Seats = ReadonlyMap<string, readonly string[]>;

/** Enough one-second points to last from one write of the plan to the next. */
const queueLength = 4;

/** By point, in order, the hosts that it is queued for. `sweeps` are the roles that are not paused. */
export function lineUpOf(
  sweeps: readonly Role[],
  seats: Seats,
  needsSeat: (replica: string) => boolean,
  findings: ReadonlyMap<string, Finding>,
  { ledger, repair }: PlanInput,
): Seats {
  const lineUp = new Map<string, readonly string[]>();
  const isReady = (hosts: readonly string[]): boolean =>
    [...bySlice(hosts).keys()].every((slice) => findings.get(slice)?.condition === "ready");
  const stopping = new Set(ledger.pendingStops.map(({ replica }) => replica));
  for (const role of sweeps.filter(({ points }) => points)) {
    const taken = role.replicas.flatMap((replica) => (seats.has(replica) ? [seats.get(replica) ?? []] : []));
    if (taken.length > (role.count ?? Number.POSITIVE_INFINITY)) continue;
    const waiting = role.replicas.filter((replica) => !seats.has(replica) && needsSeat(replica));
    const inOrder = sortBy(
      waiting.filter((point) => point in ledger.lineUp),
      (point) => [ledger.lineUp[point]?.generation ?? 0],
    );
    const queues = groupBy(inOrder, (point) => `${ledger.lineUp[point]?.hosts}`);
    const fresh = waiting
      .filter((point) => !(point in ledger.placements || point in ledger.lineUp || stopping.has(point)))
      .values();
    for (const turn of range(queueLength))
      for (const hosts of taken) {
        // Only a watchdog can make use of a queue.
        const next = queues.get(`${hosts}`)?.[turn] ?? (repair && isReady(hosts) ? fresh.next().value : undefined);
        if (next) lineUp.set(next, hosts);
      }
  }
  return lineUp;
}
