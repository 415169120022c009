// The store's versioned files, which a newer release may have written.
import { z } from "zod";
import { parseJson } from "../fleet/collections.ts";
import { UserError } from "../fleet/errors.ts";
import type { Store } from "./ports.ts";

/** Of the stack, as this release works with it. Watchdogs and deployments say theirs; those of 0.2.0 say none. */
export const stackFormat = 3;
export const isOlder = ({ format = 0 }: { readonly format?: number }): boolean => format < stackFormat;

export const isNewer = (text: string | undefined, known = 1): boolean =>
  (parseJson(z.object({ version: z.number() }).parse, text)?.version ?? 0) > known;

/** The value is undefined if the file is missing or damaged. A newer file is neither, and must not be written over. */
export async function readStored<T>(
  store: Store,
  name: string,
  check: (value: unknown) => T,
  known = 1,
): Promise<{ value?: T; stamp?: string }> {
  const { text, stamp } = (await store.get(name)) ?? {};
  if (isNewer(text, known))
    throw new UserError(`${name} in ${store.location} was written by a newer tpu-fleet. Upgrade this one.`);
  return { value: parseJson(check, text), stamp };
}
