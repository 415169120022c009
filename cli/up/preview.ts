// `tpu-fleet up`, unconfirmed.

import { UserError } from "../../fleet/errors.ts";
import type { Intent } from "../../fleet/shipping.ts";
import { variablesOf } from "../../stack/intent.ts";
import { runPulumi } from "../../stack/pulumi.ts";
import { readableSlices } from "../../stack/refresh.ts";
import { loginSettings } from "../../stack/resources.ts";
import { readState } from "../../stack/state.ts";

export async function preview(stack: string, intent: Intent, refresh = true): Promise<void> {
  const args = [
    "preview",
    `--refresh=${refresh}`,
    "--parallel=1024",
    "--suppress-progress",
    "--suppress-outputs",
    "--stack",
    stack,
  ];
  if (!process.stdout.isTTY || process.env.NO_COLOR) args.push("--color=never");
  const { ok, stderr } = await runPulumi(args, { show: true, env: variablesOf(intent), deadlineMs: 30 * 60_000 });
  if (stderr) console.error(stderr);
  if (!ok && refresh && (await hasUnreadNodes(stack))) {
    console.error("A zone cannot be read, which can fail Pulumi's refresh. Trying again without one.");
    return preview(stack, intent, false);
  }
  if (!ok) throw new UserError(`The preview failed. Nothing was changed.${await storedLoginHint(stack)}`);
  console.error("Nothing was changed. To do this, run again with --confirm.");
}

async function hasUnreadNodes(stack: string): Promise<boolean> {
  const state = await readState(stack).catch(() => undefined);
  return Boolean(state && (await readableSlices(state)));
}

async function storedLoginHint(stack: string): Promise<string> {
  const state = await readState(stack).catch(() => undefined);
  const stored = loginSettings.find((key) => state?.providerSettings?.[key]);
  return stored
    ? ` A refresh signs in with the gcp:${stored} of the last up. If that no longer works, up --confirm gets past it.`
    : "";
}
