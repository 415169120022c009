import type { Desired } from "../../fleet/ledger.ts";
import type { Shipping } from "../../fleet/shipping.ts";

/** An `up` by someone who works alone, of a fleet in which nothing has run yet. */
export const shippingOf = (desired: Desired, before?: Desired, selectors: string[] = []): Shipping => ({
  intent: { selectors },
  author: "ann",
  desired,
  before,
  launched: before ?? {},
  begun: new Set(),
});
