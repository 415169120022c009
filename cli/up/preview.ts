// `tpu-fleet up`, unconfirmed.

import { UserError } from "../../fleet/errors.ts";
import type { Intent } from "../../fleet/shipping.ts";
import { homeOf, projectName } from "../../stack/project.ts";
import { loginSettings } from "../../stack/resources.ts";
import { runUp } from "../../stack/run-program.ts";
import { readState } from "../../stack/state.ts";
import { withProgress } from "../shared/terminal.ts";
import { type Account, describeFailure } from "./account.ts";
import { preflightFirstRun } from "./preflight.ts";

export async function preview(stack: string, intent: Intent, account: Account): Promise<void> {
  await preflightFirstRun(stack, account.warn);
  const home = homeOf(await projectName(), stack).location;
  const how = { run: { kind: "up" }, isPreview: true, checkpoints: true } as const;
  const running = runUp({ ...how, ...account.listeners, stack, home, intent });
  const result = await withProgress(running, () => "waiting for Pulumi's preview");
  account.tell(result);
  if (result.outcome === "done" && result.failures.length === 0)
    return console.error("Nothing was changed. To do this, run again with --confirm.");
  const why = result.failures.slice(0, 20).map(describeFailure).join("\n");
  if (why.includes("Nothing was changed")) throw new UserError(why);
  throw new UserError(`${why}\nThe preview failed. Nothing was changed.${await storedLoginHint(stack)}`);
}

async function storedLoginHint(stack: string): Promise<string> {
  const state = await readState(stack).catch(() => undefined);
  const stored = loginSettings.find((key) => state?.providerSettings?.[key]);
  return stored
    ? ` A refresh signs in with the gcp:${stored} of the last up. If that no longer works, up --confirm gets past it.`
    : "";
}
