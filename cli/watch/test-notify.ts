import { messageOf, UserError } from "../../fleet/errors.ts";
import { notify } from "../../watchdog/notify.ts";
import { ping, postToWebhook } from "../../watchdog/webhook.ts";
import { openFleet } from "../shared/open-fleet.ts";
import { exitCodes } from "../shared/options.ts";

/** Sends a trial through each way of telling someone that the last `up` has set. */
export async function testNotify(stack: string): Promise<void> {
  const { ledger, clock } = await openFleet(stack);
  const settings = ledger.desired.config.watchdog;
  const message = "This is a trial of tpu-fleet watch --test-notify. Nothing is wrong.";
  const incident = {
    version: 1,
    at: clock.now(),
    kind: "trial",
    incident: true,
    message,
    stack,
  } as const;
  const ways = {
    webhook: (url: string) =>
      postToWebhook(url, `tpu-fleet, stack ${stack}\n\n${message}`, clock, AbortSignal.timeout(5000)),
    ping,
    notify: (command: string) => notify(command, incident),
  };
  const keys = (["webhook", "ping", "notify"] as const).filter((key) => settings[key]);
  if (keys.length === 0)
    throw new UserError(
      "The last up set no way to tell anyone. Run pulumi config set --secret --path tpu-fleet:watchdog.webhook, and then up.",
    );
  for (const key of keys) {
    const failure = await ways[key](settings[key] ?? "").catch(messageOf);
    console.log(`watchdog.${key}: ${failure ? `failed, because ${failure}` : "sent"}`);
    if (failure) process.exitCode = exitCodes.failed;
  }
}
