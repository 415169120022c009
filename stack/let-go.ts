// The end of a fleet, for `down` and for a destroy: every slice passes the gate, and those that it keeps stay.
import type { Estate } from "../cloud/estate.ts";
import { howToLetGo } from "../control/drain.ts";
import { type Manner, saveAll } from "../control/last-save.ts";
import type { Session } from "../control/session.ts";
import { UserError } from "../fleet/errors.ts";

/** Without a session there is no key to the hosts. Throws if a slice is kept, once the others are gone. */
export async function letGo(estate: Estate, session: Session | undefined, manner: Manner): Promise<void> {
  await estate.disownRetained();
  const saving = session && saveAll(session, (await estate.list()).nodes, manner);
  const kept = (await saving?.finally(() => session?.hosts.close())) ?? [];
  await estate.without(kept.map(({ node }) => node)).sweep(manner.say, manner.signal);
  if (kept.length === 0) return;
  const lines = kept.slice(0, 20).map(({ slice, why }) => `  ${slice} (${why})`);
  const next = `Run tpu-fleet down --confirm again; or ${howToLetGo} (for plain pulumi, TPU_FLEET_DISCARD_RESULTS=1).`;
  throw new UserError(
    ["These are kept, and still bill, because their outputs are not saved:", ...lines, next].join("\n"),
  );
}
