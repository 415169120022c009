// The two URLs that a watchdog calls. Both are secrets, so no error names them.

import type { Clock } from "../control/ports.ts";
import { tries } from "../control/retry.ts";
import { UserError } from "../fleet/errors.ts";

const timeoutMs = 10_000;
/** Discord takes 2,000 characters. */
const longestText = 1900;

/** Slack reads `text` and Discord reads `content`. In a code block, with no `@` that works, a job's words stay words. */
export function webhookBody(text: string): object {
  const plain = text
    .replace(/[^\P{Cc}\n]/gu, " ")
    .replaceAll("`", "'")
    .replaceAll("@", "@\u200b")
    .slice(0, longestText);
  const escaped = plain.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  const inBlock = (inner: string): string => `\`\`\`\n${inner}\n\`\`\``;
  return { text: inBlock(escaped), content: inBlock(plain), allowed_mentions: { parse: [] } };
}

/** Resolves to the status, or to why there was none. */
function call(url: string, request: RequestInit = {}): Promise<number | string> {
  return fetch(url, { ...request, signal: AbortSignal.timeout(timeoutMs) }).then(
    async ({ status, body }) => {
      await body?.cancel();
      return status;
    },
    (error: Error) => (error.cause as NodeJS.ErrnoException | undefined)?.code ?? error.name,
  );
}

function refuseUnlessOk(answer: number | string): void {
  if (typeof answer === "string") throw new UserError(`it did not answer (${answer})`);
  if (answer >= 300) throw new UserError(`it answered ${answer}`);
}

export async function postToWebhook(url: string, text: string, clock: Clock, signal?: AbortSignal): Promise<void> {
  const request = {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(webhookBody(text)),
  };
  let answer: number | string = "";
  for await (const _ of tries(clock, { firstMs: 1000, mostMs: 30_000, times: 7, signal })) {
    answer = await call(url, request);
    if (typeof answer === "number" && answer < 500 && answer !== 429) break;
  }
  refuseUnlessOk(answer);
}

export const ping = async (url: string): Promise<void> => refuseUnlessOk(await call(url));
