// Which one watchdog may act. The holder rewrites a file in the store, and the file's age says whether it still does.
import { z } from "zod";
import { parseJson } from "../fleet/collections.ts";
import { messageOf } from "../fleet/errors.ts";
import type { Clock, Ports, Store } from "./ports.ts";
import { isNewer, isOlder, stackFormat } from "./stored.ts";

const leaseFile = "lease.json";

/** Each is past the one before, so that nothing of a holder's is still at work when its successor begins. */
export const leaseTerms = {
  renewEveryMs: 10_000,
  /** After a renewal, how long the holder may change the fleet. */
  actsForMs: 30_000,
  /** When a Pulumi run that it began ends itself. */
  runEndsAfterMs: 35_000,
  expiresAfterMs: 50_000,
} as const;

const holderSchema = z.object({
  /** Of this one holding. */
  id: z.string(),
  hostname: z.string(),
  /** The same for processes that can see each other's ids. */
  machine: z.string(),
  pid: z.number(),
  birth: z.string(),
  /** The id of the `watch --deploy` that it came from. */
  deployment: z.string().optional(),
  /** A command, which leads only until it has done its own work. */
  isCommand: z.boolean().optional(),
  format: z.number().optional(),
});
export type Holder = z.infer<typeof holderSchema>;

const leaseSchema = z.object({
  version: z.literal(1),
  holder: holderSchema.optional(),
  /** A deployed watchdog is standing by. It outranks one on a machine that someone may close. */
  isClaimed: z.boolean().optional(),
  /** Always written, for 0.2.0: its holder then lets go, and one that stands by asks for nothing. */
  isWanted: z.boolean().optional(),
});

/** Nothing is known of it, so nothing can prove it dead or outrank it. */
const newerHolder: Holder = {
  id: "",
  hostname: "a machine with a newer tpu-fleet",
  machine: "",
  pid: 0,
  birth: "",
  format: stackFormat + 1,
};

export interface LeaseRecord extends Omit<z.infer<typeof leaseSchema>, "version"> {
  readonly stamp?: string;
  readonly ageMs: number;
}

/** It names no holder once that has let go. An expired one is still named. */
export async function readLease(store: Store): Promise<LeaseRecord> {
  const { text, stamp, ageMs = 0 } = (await store.get(leaseFile)) ?? {};
  return { ...(isNewer(text) ? { holder: newerHolder } : parseJson(leaseSchema.parse, text)), stamp, ageMs };
}

/** Either way, since the clock of a folder can step. */
export const isExpired = ({ ageMs }: LeaseRecord): boolean => Math.abs(ageMs) > leaseTerms.expiresAfterMs;

const textOf = (holder?: Holder, isClaimed?: boolean): string =>
  JSON.stringify({ version: 1, holder, isClaimed, isWanted: true });

export class Lease {
  private readonly ended = new AbortController();
  private readonly renewing: Promise<void>;
  /** Aborted once it is known to be over: released, handed on or taken. */
  readonly over: AbortSignal = this.ended.signal;
  /** Why it could not be renewed, until it has been. */
  failure?: string;

  private constructor(
    readonly store: Store,
    private readonly clock: Clock,
    readonly holder: Holder,
    private stamp: string | undefined,
    private renewedAt: number,
  ) {
    this.renewing = this.keepRenewing();
  }

  /** Undefined while another has it. `isDead` must answer true only on proof. */
  static async take(
    { store, clock }: Pick<Ports, "store" | "clock">,
    who: Holder,
    isDead: (holder: Holder) => boolean,
  ): Promise<Lease | undefined> {
    const found = await readLease(store);
    const { holder, stamp, isClaimed, isWanted } = found;
    const me = { ...who, format: stackFormat };
    if (holder && !isExpired(found) && !isDead(holder)) {
      // Only once, since each write makes the lease young again.
      const asks = isOlder(holder) ? !isWanted : me.deployment && !holder.deployment && !isClaimed;
      if (asks && holder !== newerHolder)
        await store.putIfUnchanged(leaseFile, textOf(holder, Boolean(me.deployment)), stamp);
      return undefined;
    }
    if (!holder && isClaimed && !me.deployment && !isExpired(found)) return undefined;
    const began = clock.now();
    // With a full disk no one else can take it either, if only this machine has the store.
    const taken = await store
      .putIfUnchanged(leaseFile, textOf(me), stamp)
      .catch((error: unknown) => (store.isShared ? Promise.reject(error) : (stamp ?? "")));
    return taken === undefined ? undefined : new Lease(store, clock, me, taken || undefined, began);
  }

  /** Whether no successor can have begun. A clock that has stepped either way leaves that in doubt. */
  get isValid(): boolean {
    const isRecent = Math.abs(this.clock.now() - this.renewedAt) < leaseTerms.actsForMs;
    return !this.over.aborted && (isRecent || !this.store.isShared);
  }

  /** Only once nothing of the holder's is at work. If this fails, it expires. */
  async release(): Promise<void> {
    this.ended.abort("it has let go");
    await this.renewing;
    const letGo = async (): Promise<void> => {
      const { holder, stamp, isClaimed } = await readLease(this.store);
      if (holder?.id === this.holder.id)
        await this.store.putIfUnchanged(leaseFile, textOf(undefined, isClaimed), stamp);
    };
    await letGo().catch(() => {});
  }

  private async keepRenewing(): Promise<void> {
    for (;;) {
      await this.clock.sleep(leaseTerms.renewEveryMs / (this.failure ? 5 : 1), this.over);
      if (this.over.aborted) return;
      this.failure = await this.renew().catch(messageOf);
    }
  }

  private async renew(): Promise<string | undefined> {
    const began = this.clock.now();
    const renewed = await this.store.putIfUnchanged(leaseFile, textOf(this.holder), this.stamp);
    if (renewed) {
      this.stamp = renewed;
      this.renewedAt = began;
      return undefined;
    }
    const { holder, stamp, isClaimed } = await readLease(this.store);
    if (isClaimed) this.ended.abort("a deployed watchdog takes over");
    else if (holder && holder.id !== this.holder.id) this.ended.abort(`${holder.hostname} has taken over`);
    // The answer to our own last write was lost, or someone has removed the file.
    this.stamp = stamp;
    return "it had changed";
  }
}

const runChecksEveryMs = 2000;

/** Resolves once a Pulumi run that was begun under that holder must end. */
export async function outliveLease({ store, clock }: Pick<Ports, "store" | "clock">, id: string): Promise<void> {
  let endsAt = clock.now() + 5 * runChecksEveryMs;
  const check = async (): Promise<void> => {
    const askedAt = clock.now();
    const { holder, ageMs } = await readLease(store);
    endsAt = holder?.id === id ? Math.max(endsAt, askedAt - ageMs + leaseTerms.runEndsAfterMs) : 0;
  };
  do {
    await clock.sleep(runChecksEveryMs);
    await Promise.race([check().catch(() => {}), clock.sleep(runChecksEveryMs)]);
  } while (clock.now() < endsAt);
}
