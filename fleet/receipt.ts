import { z } from "zod";
import { parseJson } from "./collections.ts";
import type { Guards } from "./guards.ts";

/** A Command's last line of output, and so the state's proof of what a host has carried out. */
const receiptSchema = z.object({
  node: z.string(),
  epoch: z.number(),
  /** Of all that the Command was sent. */
  digest: z.string(),
  replica: z.string().optional(),
  attempt: z.number().optional(),
  /** Of an `init`: the builds that it staged, for the next ledger. */
  builds: z.record(z.string(), z.string()).optional(),
});
export type Receipt = z.infer<typeof receiptSchema>;

export function writeReceipt(receipt: Receipt): string {
  return JSON.stringify(receiptSchema.parse(receipt));
}

export function readReceipt(stdout: string): Receipt | undefined {
  return parseJson(receiptSchema.parse, stdout.trimEnd().split("\n").at(-1));
}

/** What Pulumi's state says has been done. */
export interface Applied {
  /** The paths of the nodes that it holds. */
  readonly nodes: ReadonlySet<string>;
  /** Those of them that Pulumi would not delete. */
  readonly guards?: Guards;
  /** By host, its last `init`. */
  readonly inits: ReadonlyMap<string, Receipt>;
  /** By replica, the last attempt that `work` started. */
  readonly attempts: ReadonlyMap<string, number>;
}

/** From receipts by the name of their Command. */
export function appliedBy(receipts: ReadonlyMap<string, Receipt>): Pick<Applied, "inits" | "attempts"> {
  const [inits, attempts] = [new Map<string, Receipt>(), new Map<string, number>()];
  for (const [name, receipt] of receipts) {
    const { replica, attempt = 0 } = receipt;
    if (name.endsWith(".init") && !replica) inits.set(name.slice(0, name.indexOf(".")), receipt);
    if (replica) attempts.set(replica, Math.max(attempt, attempts.get(replica) ?? 0));
  }
  return { inits, attempts };
}

/** No host's name has a dot, so `host.*` matches one host's Commands and no other's. */
export const commandName = (host: string, step: string): string => `${host}.${step}`;
