// Changes to Cloud Storage, which fails a call now and then and expects it to be made again.
import { randomUUID } from "node:crypto";
import type { FileHandle } from "node:fs/promises";
import { systemClock } from "../../control/clock.ts";
import { tries } from "../../control/retry.ts";
import { ApiError } from "../../fleet/errors.ts";
import type { Google } from "../google.ts";

/** Google takes multiples of 256 KiB. */
export const pieceBytes = 8 << 20;
export const pieceMs = 10 * 60_000;
const incomplete = 308;

/** 429 is also what a second write of one name within a second gets. */
const mayPass = ({ status }: ApiError): boolean => !status || status === 408 || status === 429 || status >= 500;

/** A call that has failed may still have been carried out, so `call` must be safe to repeat. */
export async function persist<T>(call: (isRepeat: boolean) => Promise<T>, withinMs = 15_000): Promise<T> {
  let failure: unknown;
  for await (const count of tries(systemClock, { firstMs: 400, mostMs: 2000, times: 5, withinMs })) {
    try {
      return await call(count > 0);
    } catch (error) {
      if (!(error instanceof ApiError && mayPass(error))) throw error;
      failure = error;
    }
  }
  throw failure;
}

/** The request that sends an object's description and its content together. */
export function multipart(description: object, content: Buffer): { headers: Record<string, string>; data: Buffer } {
  const boundary = randomUUID();
  const head = (type: string): string => `--${boundary}\r\nContent-Type: ${type}\r\n\r\n`;
  const before = `${head("application/json")}${JSON.stringify(description)}\r\n${head("application/octet-stream")}`;
  return {
    headers: { "Content-Type": `multipart/related; boundary=${boundary}` },
    data: Buffer.concat([Buffer.from(before), content, Buffer.from(`\r\n--${boundary}--`)]),
  };
}

/** A failure costs one piece. Google ignores the bytes that it already has, so a piece is simply sent again. */
export async function sendInPieces(google: Google, url: string, name: string, file: FileHandle): Promise<void> {
  const [{ size }, params] = [await file.stat(), { uploadType: "resumable" }];
  const begun = await persist(() => google.send(url, { method: "POST", params, data: { name } }));
  const buffer = Buffer.alloc(pieceBytes);
  const sendFrom = async (first: number): Promise<number | undefined> => {
    const { bytesRead } = await file.read(buffer, 0, Math.min(pieceBytes, size - first), first);
    const headers = { "Content-Range": `bytes ${first}-${first + bytesRead - 1}/${size}` };
    const piece = { headers, data: buffer.subarray(0, bytesRead), timeoutMs: pieceMs, accepts: incomplete };
    const answer = await google.send(begun.headers.location ?? "", { method: "PUT", ...piece });
    if (answer.status !== incomplete) return undefined;
    // Google may keep less than it was sent.
    const next = Number(answer.headers.range?.split("-")[1]) + 1;
    if (next > first) return next;
    throw new ApiError(undefined, `Google kept none of a piece of ${name}`);
  };
  for (let next: number | undefined = 0; next !== undefined; ) {
    const first: number = next;
    next = await persist(() => sendFrom(first), 2 * pieceMs);
  }
}
