// One tunnel at the relay: a connection to a host, and whichever WebSocket carries it just now.
import { randomUUID } from "node:crypto";
import type { Socket } from "node:net";
import type { WebSocket } from "ws";

const [CONNECTED, RESUMED, DATA, ACK] = [1, 2, 4, 7];
const MOST_FRAME_BYTES = 16_384;
const WINDOW_BYTES = 1 << 20;
const RESUMABLE_MS = 60_000;

function withBytes(tag: number, bytes: Buffer): Buffer {
  const frame = Buffer.concat([Buffer.alloc(6), bytes]);
  frame.writeUInt32BE(bytes.length, frame.writeUInt16BE(tag));
  return frame;
}

function withCount(tag: number, count: number): Buffer {
  const frame = Buffer.alloc(10);
  frame.writeBigUInt64BE(BigInt(count), frame.writeUInt16BE(tag));
  return frame;
}

export class Session {
  readonly id = randomUUID();
  private client?: WebSocket;
  private received = 0;
  private confirmed = 0;
  /** What the host has said since the first `confirmed` bytes. */
  private kept: Buffer[] = [];
  private keptBytes = 0;
  private expiry?: NodeJS.Timeout;

  constructor(
    readonly zone: string,
    private readonly host: Socket,
    client: WebSocket,
  ) {
    this.adopt(client, withBytes(CONNECTED, Buffer.from(this.id)));
    host.on("data", (chunk: Buffer) => {
      this.kept.push(chunk);
      this.keptBytes += chunk.length;
      if (this.keptBytes >= WINDOW_BYTES) host.pause();
      this.send(chunk);
    });
    host.on("drain", () => this.client?.resume());
    host.on("close", (failed) => (failed ? this.end(4010, "destination read failed") : this.end(1000)));
  }

  resume(client: WebSocket, ack: number): void {
    this.interrupt();
    if (!this.confirm(ack)) client.close(4005, "bad ack");
    else {
      this.adopt(client, withCount(RESUMED, this.received));
      for (const chunk of this.kept) this.send(chunk);
    }
  }

  /** Takes the WebSocket away and keeps the session. With no code the line is cut, with whatever is on it. */
  interrupt(code?: number, reason?: string): void {
    const { client } = this;
    this.client = undefined;
    client?.resume();
    if (code) client?.close(code, reason);
    else client?.terminate();
    this.expiry ??= setTimeout(() => this.host.destroy(), RESUMABLE_MS);
  }

  end(code?: number, reason?: string): void {
    this.interrupt(code, reason);
    clearTimeout(this.expiry);
    this.host.destroySoon();
  }

  private adopt(client: WebSocket, greeting: Buffer): void {
    clearTimeout(this.expiry);
    this.expiry = undefined;
    this.client = client;
    client.on("message", (frame: Buffer) => this.client === client && this.take(frame));
    client.on("close", (code) => this.client === client && (code === 1006 ? this.interrupt() : this.end()));
    client.send(greeting);
  }

  private take(frame: Buffer): void {
    const tag = frame.length >= 6 ? frame.readUInt16BE(0) : undefined;
    if (tag === ACK && frame.length === 10) {
      if (!this.confirm(Number(frame.readBigUInt64BE(2)))) this.end(4005, "bad ack");
    } else if (tag === DATA && frame.readUInt32BE(2) === frame.length - 6 && frame.length - 6 <= MOST_FRAME_BYTES) {
      this.received += frame.length - 6;
      if (!this.host.write(frame.subarray(6))) this.client?.pause();
      this.client?.send(withCount(ACK, this.received));
    } else this.end(4008, "bad frame");
  }

  private send(chunk: Buffer): void {
    for (let at = 0; at < chunk.length; at += MOST_FRAME_BYTES)
      this.client?.send(withBytes(DATA, chunk.subarray(at, at + MOST_FRAME_BYTES)));
  }

  /** Whether the client can have had that many bytes. */
  private confirm(count: number): boolean {
    let more = count - this.confirmed;
    if (!(more >= 0 && more <= this.keptBytes)) return false;
    this.confirmed = count;
    this.keptBytes -= more;
    this.kept = this.kept.flatMap((chunk) => {
      const rest = chunk.subarray(more);
      more = Math.max(0, more - chunk.length);
      return rest.length > 0 ? [rest] : [];
    });
    if (this.keptBytes < WINDOW_BYTES) this.host.resume();
    return true;
  }
}
