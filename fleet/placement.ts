// Which hosts each replica gets. A replica that may be running stays where it is, unless a higher priority needs that.
import { groupBy, sortBy } from "./collections.ts";
import { type Layout, sliceOf } from "./layout.ts";
import { indexOf, type Role, servedReplica } from "./roles.ts";
import { choicesOf, type Offer, type Seat, Seating } from "./seats.ts";

type Hosts = Readonly<Record<string, { readonly hosts: readonly string[] }>>;

interface PlacementInput {
  readonly layout: Layout;
  readonly roles: readonly Role[];
  readonly offers: ReadonlyMap<string, Offer>;
  readonly before: Hosts;
  /** Points that are staged behind another. */
  readonly lineUp?: Hosts;
  readonly needsSeat: (replica: string) => boolean;
  /** Whether its replicas may only keep the seats that they have. */
  readonly isPaused?: (role: Role) => boolean;
}

interface Turn {
  readonly role: Role;
  readonly replicas: readonly string[];
  /** The replicas that had a seat before, which are few of a sweep's. */
  readonly seated: readonly string[];
  readonly seats: readonly Seat[];
  /** One for each of its slices, in rank order. */
  formerSeats(replica: string, among?: Hosts): (Seat | undefined)[];
}

export function idleSeats(layout: Layout): Map<string, Offer> {
  return new Map([...layout.keys()].map((name) => [name, { holds: false, delay: [0, 0] }]));
}

/** The hosts of each replica that has a place. */
export function place(input: PlacementInput): Map<string, readonly string[]> {
  const { offers, needsSeat, isPaused } = input;
  const turns = turnsOf(input);
  const promised = turns.flatMap(({ seated, formerSeats }) => seated.flatMap((each) => formerSeats(each)));
  const seating = new Seating(offers, new Set(promised.map((seat) => seat?.slice)));
  const holds = (seat: Seat | undefined): seat is Seat =>
    seat !== undefined && Boolean(offers.get(seat.slice.name)?.holds) && seating.isFree(seat);
  for (const { role, seated, formerSeats } of turns) {
    for (const replica of seated) {
      const seats = formerSeats(replica);
      // A gang that lacks a slice keeps none for sure, so that two never each hold half of what both need.
      if (seats.length === role.slices && seats.every(holds)) seating.take(replica, role, seats);
    }
  }
  for (const turn of turns.filter(({ role }) => !isPaused?.(role)))
    (turn.role.slices > 1 ? seatAcrossSlices : seatSingly)(turn, seating, input);

  const { placed } = seating;
  for (const helper of input.roles.filter((role) => role.alongside)) {
    for (const replica of helper.replicas.filter(needsSeat)) {
      const hosts = placed.get(servedReplica(helper, replica)) ?? [];
      const rank = indexOf(replica) % helper.stride;
      const share = helper.per === "host" ? hosts.slice(rank, rank + 1) : hosts;
      if (share.length > 0) placed.set(replica, share);
    }
  }
  return placed;
}

/**
 * A role with few choices would find them all gone if it went last, a launch waits for the config's roles and for earlier
 * launches, and a sweep takes all that is left.
 */
function turnsOf({ roles, layout, before, needsSeat }: PlacementInput): Turn[] {
  const order = (role: Role): number[] => {
    const { priority, points, slices, replicas, launch } = role;
    return [
      -priority,
      Number(Boolean(points)),
      launch?.at ?? 0,
      -slices,
      choicesOf(role, layout).slices,
      replicas.length,
    ];
  };
  return sortBy(
    roles.filter((role) => !role.alongside),
    order,
  ).map((role) => {
    const { seats, byKey } = choicesOf(role, layout);
    const formerSeats = (replica: string, among = before): (Seat | undefined)[] => {
      const hosts = among[replica]?.hosts;
      if (!hosts) return [];
      const keys = role.per === "slice" ? new Set(hosts.map((host) => sliceOf([host]))) : hosts;
      return [...keys].slice(0, role.slices).map((key) => byKey.get(key));
    };
    const replicas = role.replicas.filter(needsSeat);
    return { role, seats, formerSeats, replicas, seated: replicas.filter((replica) => replica in before) };
  });
}

/** How many more of its replicas may have a seat. */
function roomFor({ role, replicas }: Turn, { placed }: Seating): number {
  const most = Math.min(replicas.length, (role.points && role.count) ?? Number.POSITIVE_INFINITY);
  return Math.max(0, most - replicas.filter((replica) => placed.has(replica)).length);
}

function seatSingly(turn: Turn, seating: Seating, { before, lineUp = {} }: PlacementInput): void {
  const { role, seats, replicas, formerSeats } = turn;
  const room = roomFor(turn, seating);
  if (room === 0) return;
  const waiting = replicas.filter((replica) => !seating.placed.has(replica));
  const ownSeat = (replica: string): Seat | undefined => formerSeats(replica, replica in lineUp ? lineUp : before)[0];
  const chosen = new Set(seating.rank(role, seats, new Set(waiting.map(ownSeat))).slice(0, room));
  for (const replica of waiting) {
    const seat = ownSeat(replica);
    if (seat && chosen.delete(seat)) seating.take(replica, role, [seat]);
  }
  if (chosen.size === 0) return;
  // A point that has begun goes first. One that is staged elsewhere goes last, since it has to be fetched from there.
  const turnOf = (replica: string): number[] => [
    role.points ? Number(replica in lineUp) - Number(replica in before) : 0,
  ];
  const rest = sortBy(
    waiting.filter((replica) => !seating.placed.has(replica)),
    turnOf,
  );
  for (const [i, seat] of [...chosen].entries()) if (rest[i]) seating.take(rest[i], role, [seat]);
}

/** All or nothing, in the pool that could have the whole gang running soonest. */
function seatAcrossSlices(turn: Turn, seating: Seating): void {
  const { role, seats, replicas, formerSeats } = turn;
  const pools = [...groupBy(seats, ({ slice }) => slice.poolName).values()];
  const waiting = replicas.filter((replica) => !seating.placed.has(replica));
  const begunFirst = sortBy(waiting, (replica) => [Number(formerSeats(replica).length === 0)]);
  for (const replica of begunFirst.slice(0, roomFor(turn, seating))) {
    const former = formerSeats(replica);
    const own = new Set(former);
    const groups = pools.map((pool) => seating.rank(role, pool, own).slice(0, role.slices));
    const [best] = sortBy(
      groups.filter((group) => group.length === role.slices),
      (group) => [
        seating.delayOf(group.at(-1))[0],
        // A stockout is no reason to give up healthy slices for a pool that may have none either.
        -group.filter((seat) => own.has(seat) && seating.exists(seat)).length,
        seating.delayOf(group.at(-1))[1],
        role.pools.indexOf(group[0]?.slice.poolName ?? ""),
      ],
    );
    if (!best) continue;
    const fresh = best.filter((seat) => !own.has(seat));
    // The slices that stay keep their place in the gang.
    const inOrder = best.flatMap((_, i) => best.find((seat) => seat === former[i]) ?? fresh.shift() ?? []);
    seating.take(replica, role, inOrder);
  }
}
