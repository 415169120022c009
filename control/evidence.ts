// What is kept of a job before it is stopped or its slice is lost. Nothing here fails, as it must hold nothing up.

import type { Target } from "../fleet/host-status.ts";
import { withoutSecrets } from "../fleet/secrets.ts";
import type { Session } from "./session.ts";

type Needs = Pick<Session, "clock" | "hosts" | "journal" | "ledger">;

/** Runs `onError`, and saves and returns what that printed and the end of the log. */
export async function saveEvidence(
  { clock, hosts, journal, ledger }: Needs,
  target: Target,
  replica: string,
  why: string,
): Promise<{ log?: string; diagnosis?: string }> {
  const found = await hosts.evidence(target, replica).catch(() => undefined);
  if (!found) return {};
  const [log, diagnosis] = [found.log, found.onError].map((text) => withoutSecrets(text, ledger.desired));
  const text = [why, ...(diagnosis ? ["--- onError", diagnosis] : []), "--- log", log, ""].join("\n");
  await journal.saveEvidence({ at: clock.now(), host: target.host, replica }, text);
  return { log, diagnosis };
}
