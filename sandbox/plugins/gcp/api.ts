import { setTimeout as sleep } from "node:timers/promises";
import * as z from "zod";
import { messageOf } from "../../../fleet/errors.ts";
import { tokenOf } from "./credentials.ts";
import type { Settings } from "./settings.ts";

/** How long a GET is retried. `customTimeouts` does not reach it. */
const READ_TIMEOUT_MS = 5 * 60_000;
const GRACE_MS = 30_000;
const FIRST_RETRY_MS = 500;
const LONGEST_RETRY_MS = 10_000;
const RETRIED_STATUSES = [429, 500, 502, 503];
const RETRIED_SOCKET_ERRORS = ["ECONNRESET", "EPIPE", "UND_ERR_SOCKET", "UND_ERR_CONNECT_TIMEOUT"];

const errorReply = z.object({ error: z.object({ message: z.string() }) });
const operationSchema = z.object({
  name: z.string().optional(),
  done: z.boolean().default(false),
  error: z.object({ code: z.number().default(0), message: z.string().default("") }).optional(),
});

export class ApiError extends Error {
  constructor(
    message: string,
    readonly retryable: boolean,
    readonly status?: number,
  ) {
    super(message);
  }
}

interface Request {
  readonly method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  readonly path: string;
  readonly query?: Record<string, string>;
  readonly body?: unknown;
  readonly timeoutMs?: number;
}

/**
 * Retries what may pass, even a POST and even a quota refusal, at two levels: each try goes on for `requestTimeout`, and
 * tries go on until the timeout. One that is under way then has a grace. If none has ended by that, the reason is lost.
 */
export async function send(settings: Settings, request: Request): Promise<unknown> {
  const { timeoutMs = READ_TIMEOUT_MS } = request;
  const deadlineMs = Date.now() + timeoutMs;
  const graceEndMs = deadlineMs + GRACE_MS;
  const firstTryEndMs = Date.now() + settings.requestTimeoutMs;
  const tryOnce = (): Promise<unknown> =>
    retry(Math.min(Date.now() + settings.requestTimeoutMs, graceEndMs), () => sendOnce(settings, request));
  return retry(deadlineMs, tryOnce).catch((error: unknown) => {
    if (!isRetryable(error) || firstTryEndMs <= graceEndMs) throw error;
    throw new Error(`timeout while waiting for state to become 'success' (timeout: ${goDuration(timeoutMs)})`);
  });
}

const isRetryable = (error: unknown): boolean => error instanceof ApiError && error.retryable;

/** Throws the last error at the deadline. */
async function retry(deadlineMs: number, attempt: () => Promise<unknown>): Promise<unknown> {
  for (let waitMs = FIRST_RETRY_MS; ; waitMs = Math.min(waitMs * 2, LONGEST_RETRY_MS)) {
    try {
      return await attempt();
    } catch (error) {
      if (!isRetryable(error) || !(await pause(waitMs, deadlineMs))) throw error;
    }
  }
}

/** For `.catch`: a 404 becomes undefined. */
export function allowMissing(error: unknown): undefined {
  if (!(error instanceof ApiError && error.status === 404)) throw error;
}

/** Polls at once, then at the poll interval. Giving up cancels nothing. */
export async function awaitOperation(settings: Settings, reply: unknown, timeoutMs: number): Promise<void> {
  const deadlineMs = Date.now() + timeoutMs;
  let operation = operationSchema.parse(reply);
  for (let polls = 0; operation.name && !operation.done; polls++) {
    if (polls > 0 && !(await pause(settings.pollIntervalMs, deadlineMs))) {
      throw new Error(
        "timeout while waiting for state to become 'done: true' " +
          `(last state: 'done: false', timeout: ${goDuration(timeoutMs)})`,
      );
    }
    const poll = { method: "GET", path: operation.name, timeoutMs: deadlineMs - Date.now() } as const;
    operation = operationSchema.parse((await send(settings, poll).catch(allowMissing)) ?? operation);
  }
  if (operation.error) throw new Error(`Error code ${operation.error.code}, message: ${operation.error.message}`);
}

/** Waits, though not past the deadline, and says whether there is time left. */
async function pause(waitMs: number, deadlineMs: number): Promise<boolean> {
  const leftMs = Math.max(deadlineMs - Date.now(), 0);
  await sleep(Math.min(waitMs, leftMs));
  return waitMs < leftMs;
}

async function sendOnce(settings: Settings, { method, path, query, body }: Request): Promise<unknown> {
  const url = `${settings.endpoint}${path}?${new URLSearchParams({ alt: "json", ...query })}`;
  const token = await tokenOf(settings);
  let response: Response;
  let text: string;
  try {
    response = await fetch(url, {
      method,
      headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
      body: JSON.stringify(body),
      // A redirect could lead off this machine.
      redirect: "manual",
      signal: AbortSignal.timeout(Math.ceil(settings.requestTimeoutMs)),
    });
    text = await response.text();
  } catch (error) {
    const { name, cause } = error as Error & { cause?: NodeJS.ErrnoException };
    const retryable = name === "TimeoutError" || RETRIED_SOCKET_ERRORS.includes(cause?.code ?? "");
    throw new ApiError(`${method} "${url}": ${messageOf(cause ?? error)}`, retryable);
  }
  if (response.ok) return JSON.parse(text || "{}");
  const { status } = response;
  const retryable = RETRIED_STATUSES.includes(status) || (status === 409 && text.includes("operationInProgress"));
  throw new ApiError(describeRefusal(status, text), retryable, status);
}

function describeRefusal(status: number, text: string): string {
  try {
    return `googleapi: Error ${status}: ${errorReply.parse(JSON.parse(text)).error.message}`;
  } catch {
    return `googleapi: got HTTP response code ${status} with body: ${text}`;
  }
}

function goDuration(ms: number): string {
  const [hours, minutes] = [Math.floor(ms / 3_600_000), Math.floor(ms / 60_000) % 60];
  return `${hours ? `${hours}h` : ""}${hours || minutes ? `${minutes}m` : ""}${(ms % 60_000) / 1000}s`;
}
