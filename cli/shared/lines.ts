// Turns a host's output into lines that are safe to show.
import { StringDecoder } from "node:string_decoder";
import type { Desired } from "../../fleet/ledger.ts";
import { mask, secretsOf } from "../../fleet/secrets.ts";
import { asDrawn } from "../../host/terminal-text.ts";

const longestLine = 1 << 20;

export function safeLines(text: string, secrets: readonly string[]): string[] {
  if (!text) return [];
  return mask(asDrawn(text.replace(/\n$/, "")), secrets).split("\n");
}

/** Holds a line back until it is whole, since a secret or an escape code can be cut anywhere in transit. */
export class Lines {
  private readonly decoder = new StringDecoder("utf8");
  private rest = "";

  constructor(
    private readonly desired: Desired,
    private readonly onLines: (lines: string[]) => unknown,
  ) {}

  /** Returns what `onLines` does, which may be a promise that holds the host back. */
  readonly push = (chunk: Buffer): unknown => {
    const text = this.rest + this.decoder.write(chunk);
    const whole = text.length > longestLine ? text.length : text.lastIndexOf("\n") + 1;
    this.rest = text.slice(whole);
    return whole > 0 ? this.onLines(safeLines(text.slice(0, whole), secretsOf(this.desired))) : undefined;
  };

  end(): void {
    const text = this.rest + this.decoder.end();
    this.rest = "";
    if (text) this.onLines(safeLines(text, secretsOf(this.desired)));
  }
}
