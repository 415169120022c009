// The one way to read guest attributes. Google allows a VM 10 queries a minute, its own writes among them, and past
// that may drop a write, even its host key's. So all processes on a machine share their readings, through files.
import { homedir } from "node:os";
import { join } from "node:path";
import { z } from "zod";
import { systemClock } from "../control/clock.ts";
import { tries } from "../control/retry.ts";
import { parseJson } from "../fleet/collections.ts";
import { ApiError } from "../fleet/errors.ts";
import { FolderStore } from "./storage/folder.ts";

/** Three reads a minute, and a quick second one after a lull, leave room for another machine and for the pulse. */
const gapMs = 20_000;
const quickGapMs = 1000;
const keptMs = 10 * 60_000;

const text = z.string().optional();
const attributesSchema = z.object({ hostKey: text, vmName: text, worker: text, pulse: text });
/** Each is undefined until the VM has published it. */
export type Attributes = z.infer<typeof attributesSchema>;

/** One VM's answer, in either API. Only an ed25519 key will do: with RSA, the Command provider asks for SHA-1. */
export const vmAnswerSchema = z
  .object({
    queryValue: z
      .object({ items: z.array(z.object({ namespace: text, key: z.string(), value: text })).default([]) })
      .prefault({}),
  })
  .transform(({ queryValue: { items } }): Attributes => {
    const find = (key: string, namespace?: string): string | undefined =>
      items.find((item) => item.key === key && (!namespace || item.namespace === namespace))?.value || undefined;
    const key = find("ssh-ed25519");
    const [worker, pulse] = [find("worker", "tpu-fleet"), find("pulse", "tpu-fleet")];
    return { hostKey: key && `ssh-ed25519 ${key}`, vmName: find("hostname"), worker, pulse };
  });

/** With neither an answer nor a failure, it is still being made. */
const readingSchema = z.object({
  at: z.number(),
  nextAt: z.number(),
  answer: z.array(attributesSchema).optional(),
  failure: z.object({ status: z.number().optional(), message: z.string() }).optional(),
});
type Reading = z.infer<typeof readingSchema>;

/** Whether a VM's last answer has what is wanted. */
export type Wish = (vm: Attributes) => boolean;

/** `wrong` is a key that the host has been seen not to have. */
export const hostKeyBut =
  (wrong?: string): Wish =>
  ({ hostKey }) =>
    hostKey !== undefined && hostKey !== wrong;

function sharedFolder(): string {
  const { TPU_FLEET_HOME: home, XDG_CACHE_HOME: cache } = process.env;
  return join(home || join(cache || join(homedir(), ".cache"), "tpu-fleet"), "guest-attributes");
}

export class GuestAttributes {
  private readonly files = new FolderStore(sharedFolder(), false);
  /** They hold the pace on a disk that cannot be written. */
  private readonly own = new Map<string, Reading>();
  private sweptAt = 0;

  /**
   * A recent answer does if it meets the wish. Otherwise Google is asked, or if that is too soon, the answer stands.
   * With no wish, only a new answer does, and its turn is waited for. `id` names the VMs that `ask` reads.
   */
  async read(id: string, ask: () => Promise<Attributes[]>, wish?: Wish): Promise<Attributes[]> {
    const began = Date.now();
    for await (const _ of tries(systemClock, { firstMs: 10, mostMs: 250, withinMs: 3 * gapMs })) {
      const file = await this.files.get(id).catch(() => undefined);
      const [shared, own, now] = [parseJson(readingSchema.parse, file?.text), this.own.get(id), Date.now()];
      // A clock that has stepped back leaves readings in the future.
      const [last] = [own, shared].flatMap((one) => (one && one.at <= now ? one : [])).sort((a, b) => b.at - a.at);
      if (wish && last?.answer?.every(wish) && now - last.at < gapMs) return last.answer;
      const stands = last && (last.at > began || (wish && last.nextAt - now > quickGapMs));
      if (stands && last.answer) return last.answer;
      if (stands && last.failure) throw new ApiError(last.failure.status, last.failure.message);
      if (last && now < last.nextAt) continue;
      const turn = { at: now, nextAt: now + (last && now - last.at < 3 * gapMs ? gapMs : quickGapMs) };
      const isOurs = await this.files.putIfUnchanged(id, JSON.stringify(turn), file?.stamp).catch(() => true);
      if (isOurs) return this.take(id, turn, ask);
    }
    throw new ApiError(429, "No turn came to read guest attributes, of which Google allows few");
  }

  private async take(id: string, turn: Reading, ask: () => Promise<Attributes[]>): Promise<Attributes[]> {
    const keep = async (outcome: Pick<Reading, "answer" | "failure">): Promise<void> => {
      const reading = { at: Date.now(), nextAt: Date.now() + turn.nextAt - turn.at, ...outcome };
      this.own.set(id, reading);
      await Promise.allSettled([this.files.put(id, JSON.stringify(reading)), this.sweep()]);
    };
    try {
      const answer = await ask();
      await keep({ answer });
      return answer;
    } catch (error) {
      if (error instanceof ApiError) await keep({ failure: { status: error.status, message: error.message } });
      throw error;
    }
  }

  private async sweep(): Promise<void> {
    const before = Date.now() - keptMs;
    if (this.sweptAt > before) return;
    this.sweptAt = Date.now();
    for (const [id, { at }] of this.own) if (at < before) this.own.delete(id);
    for (const { name, writtenAt } of await this.files.list(""))
      if (writtenAt < before && name !== ".gitignore") await this.files.remove(name);
  }
}
