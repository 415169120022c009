// Google tells a VM its worker number, and may not show it to anyone else. So each VM passes its own on.
import type { Vm } from "./wire.ts";

/** After a restart the attribute is the old one, until the script has run again. */
const bootMs = 10 * 60_000;
/** Google allows ten reads a minute of a VM's attributes. */
const gapMs = 20_000;
const mostRemembered = 50_000;

export class WorkerNumbers {
  private readonly known = new Map<string, { number: string; readAt: number }>();

  async of(
    { id, startedAt = 0 }: Vm,
    now: number,
    read: () => Promise<string | undefined>,
  ): Promise<string | undefined> {
    const last = this.known.get(id);
    if (last && (last.readAt > startedAt + bootMs || now < last.readAt + gapMs)) return last.number;
    const number = await read();
    if (this.known.size > mostRemembered) this.known.clear();
    if (number !== undefined) this.known.set(id, { number, readAt: now });
    return number;
  }
}
