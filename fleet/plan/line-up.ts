// Each seat of a sweep has its next point staged behind the one that runs, so that it starts with no Pulumi run.
import { bySlice } from "../layout.ts";
import type { Ledger } from "../ledger.ts";
import type { Role } from "../roles.ts";
import { lastAttempt } from "./memory.ts";
import type { Finding, PlanInputWithFacts } from "./types.ts";

type Seats = ReadonlyMap<string, readonly string[]>;

/** By point, the hosts on which it is to be staged. `sweeps` are the roles that are not paused. */
export function lineUpOf(
  sweeps: readonly Role[],
  seats: Seats,
  needsSeat: (replica: string) => boolean,
  findings: ReadonlyMap<string, Finding>,
  input: PlanInputWithFacts,
): Seats {
  const { ledger, repair } = input;
  const lineUp = new Map<string, readonly string[]>();
  const isReady = (hosts: readonly string[]): boolean =>
    [...bySlice(hosts).keys()].every((slice) => findings.get(slice)?.condition === "ready");
  // One that has to wait for others is started in their order, which only a run keeps.
  for (const role of sweeps.filter(({ points, needs, ready }) => points && needs.length === 0 && !ready)) {
    const seated = role.replicas.filter((replica) => seats.has(replica));
    if (seated.length > (role.count ?? Number.POSITIVE_INFINITY)) continue;
    const waiting = role.replicas.filter((replica) => !seats.has(replica) && needsSeat(replica));
    const staged = new Map(
      waiting.flatMap((point) => (ledger.lineUp[point] ? [[`${ledger.lineUp[point].hosts}`, point]] : [])),
    );
    const fresh = waiting.filter((point) => isNowhere(point, ledger)).values();
    for (const replica of seated) {
      const hosts = seats.get(replica) ?? [];
      const stays = `${ledger.placements[replica]?.hosts}` === `${hosts}`;
      // Only a watchdog can make use of it. Its `setup` must not hold up the start of the one before.
      const mayAdd =
        repair && stays && isReady(hosts) && lastAttempt(replica, input) >= (ledger.placements[replica]?.attempt ?? 1);
      const next = staged.get(`${hosts}`) ?? (mayAdd ? fresh.next().value : undefined);
      if (next && stays) lineUp.set(next, hosts);
    }
  }
  return lineUp;
}

const isNowhere = (point: string, { placements, lineUp, pendingStops }: Ledger): boolean =>
  !(point in placements || point in lineUp || pendingStops.some(({ replica }) => replica === point));
