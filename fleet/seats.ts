// The seats that a role can take, who has which, and which are the best of those that are left.
import { sortBy } from "./collections.ts";
import type { Layout, Slice } from "./layout.ts";
import { memo } from "./memo.ts";
import type { Role } from "./roles.ts";
import { selectHosts } from "./selector.ts";

type Delay = readonly [stage: number, refusedAt: number];

/** What a slice has to offer to replicas. */
export interface Offer {
  /** Jobs may be running on it, so replicas that it has must not leave. */
  readonly holds: boolean;
  /** How soon it could run a new replica, least first; absent if it should be given none. */
  readonly delay?: Delay;
}

/** A slice, or one host of it. */
export interface Seat {
  readonly slice: Slice;
  readonly hosts: readonly string[];
  readonly key: string;
}

/** Of a slice that is on its way, and of one that has yet to be asked for. */
const [coming, missing] = [1, 2];

export class Seating {
  readonly placed = new Map<string, readonly string[]>();
  private readonly taken = new Map<string, { readonly replica: string; readonly priority: number }>();

  /** `promised` are the slices on which some replica was before. */
  constructor(
    private readonly offers: ReadonlyMap<string, Offer>,
    private readonly promised: ReadonlySet<Slice | undefined>,
  ) {}

  isFree({ hosts }: Seat): boolean {
    return hosts.every((host) => !this.taken.has(host));
  }

  /** Whoever has one of those hosts is pushed aside. */
  take(replica: string, { priority }: Role, seats: readonly Seat[]): void {
    const hosts = seats.flatMap((seat) => seat.hosts);
    for (const host of hosts) {
      const pushed = this.taken.get(host)?.replica ?? "";
      for (const theirs of this.placed.get(pushed) ?? []) this.taken.delete(theirs);
      this.placed.delete(pushed);
      this.taken.set(host, { replica, priority });
    }
    this.placed.set(replica, hosts);
  }

  /** A slice that Google is repairing is given no new work, but is on its way for a gang that has it. */
  delayOf(seat: Seat | undefined): Delay {
    return this.offers.get(seat?.slice.name ?? "")?.delay ?? [coming, 0];
  }

  exists(seat: Seat): boolean {
    return this.delayOf(seat)[0] < missing;
  }

  /** Those that the role could take, best first. Work is pushed aside only when no other seat is to be had soon. */
  rank(role: Role, seats: readonly Seat[], own: ReadonlySet<Seat | undefined>): Seat[] {
    const isOffered = (seat: Seat): boolean => {
      const { delay, holds } = this.offers.get(seat.slice.name) ?? {};
      return Boolean(delay || (holds && role.slices > 1 && own.has(seat)));
    };
    const free = sortBy(
      seats.filter((seat) => isOffered(seat) && this.isFree(seat)),
      (seat) => [
        ...this.delayOf(seat),
        role.pools.indexOf(seat.slice.poolName),
        Number(!own.has(seat)),
        // Filling a pod that is partly used leaves whole ones for the roles that need them.
        Number(!seat.slice.hosts.some((host) => this.taken.has(host))),
        Number(this.promised.has(seat.slice)),
      ],
    );
    const highest = ({ hosts }: Seat): number =>
      Math.max(...hosts.map((host) => this.taken.get(host)?.priority ?? Number.NEGATIVE_INFINITY));
    const lower = seats.filter(
      (seat) => !this.isFree(seat) && this.delayOf(seat)[0] === 0 && highest(seat) < role.priority,
    );
    if (lower.length === 0) return free;
    const isNear = (seat: Seat): boolean => {
      const [stage, refusedAt] = this.delayOf(seat);
      return stage < missing || (stage === missing && refusedAt === 0 && !seat.slice.pool.queued);
    };
    const pushes = sortBy(lower, (seat) => [highest(seat), role.pools.indexOf(seat.slice.poolName)]);
    return [...free.filter(isNear), ...pushes, ...free.filter((seat) => !isNear(seat))];
  }
}

/** A role and a layout always come from the same config. */
export function choicesOf(role: Role, layout: Layout): { seats: Seat[]; byKey: Map<string, Seat>; slices: number } {
  return memo(role, "choices", () => {
    const seats = seatsFor(role, layout);
    const byKey = new Map(seats.map((seat) => [seat.key, seat]));
    return { seats, byKey, slices: new Set(seats.map(({ slice }) => slice)).size };
  });
}

function seatsFor(role: Role, layout: Layout): Seat[] {
  const allowed = role.hosts && new Set(selectHosts(layout, role.hosts));
  return [...layout.values()]
    .filter((slice) => role.pools.includes(slice.poolName))
    .flatMap((slice): Seat[] =>
      role.per === "slice"
        ? [{ slice, hosts: slice.hosts, key: slice.name }]
        : slice.hosts.map((host) => ({ slice, hosts: [host], key: host })),
    )
    .filter((seat) => !allowed || seat.hosts.every((host) => allowed.has(host)));
}
