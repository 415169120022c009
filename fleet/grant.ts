import { type Capacity, regionOf } from "./accelerators.ts";
import { sum } from "./collections.ts";
import type { Pool } from "./config/pool.ts";
import type { Limits } from "./config/schema.ts";

/** What one slice takes from the grant. */
export type Use = Pick<Pool, "acceleratorType" | "capacity" | "externalIps"> & { readonly zone: string };

interface Account {
  readonly name: string;
  readonly limit: number;
  readonly amount: number;
  readonly fix: string;
}

/** Google counts these three against one quota. */
const quotaClass = (capacity: Capacity): Capacity =>
  capacity === "preemptible" || capacity === "flex-start" ? "spot" : capacity;

/** A running total of what slices take from `limits`. */
export class Grant {
  private readonly totals = new Map<string, { account: Account; total: number; types: Map<string, number> }>();

  constructor(private readonly limits: Limits) {}

  get isUnlimited(): boolean {
    return !this.limits.chips && Object.keys(this.limits.externalIps).length === 0;
  }

  /** `replacing` is deleted first. Its share is free for `use`, and for no other, which could get there sooner. */
  fits(use: Use, replacing?: Use): boolean {
    return this.increases(use, replacing).every(
      ({ name, limit, amount }) => (this.totals.get(name)?.total ?? 0) + amount <= limit,
    );
  }

  take(use: Use, replacing?: Use): void {
    for (const account of this.increases(use, replacing)) {
      const entry = this.totals.get(account.name) ?? { account, total: 0, types: new Map<string, number>() };
      const term = `${use.acceleratorType.type} (${account.amount} each)`;
      entry.total += account.amount;
      entry.types.set(term, (entry.types.get(term) ?? 0) + 1);
      this.totals.set(account.name, entry);
    }
  }

  /** Each limit that is passed, with the sum that passes it. */
  excesses(): string[] {
    return [...this.totals.values()]
      .filter(({ account, total }) => total > account.limit)
      .map(({ account, total, types }) => {
        const terms = [...types].map(([term, count]) => `${count} x ${term}`).join(" + ");
        return `${terms} = ${total} ${account.name}, and tpu-fleet:limits allows ${account.limit}: ${account.fix}`;
      });
  }

  private increases(use: Use, replacing: Use | undefined): Account[] {
    if (!replacing) return this.accounts(use);
    const freed = new Map(this.accounts(replacing).map(({ name, amount }) => [name, amount]));
    return this.accounts(use).map((a) => ({ ...a, amount: Math.max(0, a.amount - (freed.get(a.name) ?? 0)) }));
  }

  private accounts({ acceleratorType: type, capacity, externalIps, zone }: Use): Account[] {
    const accounts: Account[] = [];
    const allowances = this.limits.chips?.filter(
      (a) => a.family === type.family && a.zone === zone && quotaClass(a.capacity) === quotaClass(capacity),
    );
    if (allowances) {
      const name = `${quotaClass(capacity)} ${type.family} chips in ${zone}`;
      const fix = "lower count, or use a zone and capacity that the grant covers";
      accounts.push({ name, limit: sum(allowances.map(({ chips }) => chips)), amount: type.chips, fix });
    }
    const addresses = this.limits.externalIps[regionOf(zone)];
    if (externalIps && addresses !== undefined) {
      const fix = "set externalIps: false to use internal addresses, or lower count";
      accounts.push({ name: `external addresses in ${regionOf(zone)}`, limit: addresses, amount: type.hosts, fix });
    }
    return accounts;
  }
}
