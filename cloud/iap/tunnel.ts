// A TCP stream through IAP's relay. It outlives the WebSockets that carry it, and loses and repeats nothing.
import { Duplex } from "node:stream";
import type { WebSocket } from "ws";
import { systemClock } from "../../control/clock.ts";
import { tries } from "../../control/retry.ts";
import { messageOf } from "../../fleet/errors.ts";
import { ackFrame, dataFrame, type Frame, mostFrameBytes, parseFrame } from "./frames.ts";
import { closeCodes, outage, refusalAtClose, refusalAtHandshake, TunnelError, unreached } from "./refusals.ts";

export interface Resumption {
  readonly session: string;
  readonly received: number;
}

/** Begins a WebSocket to the relay, with a token that is good now. */
export type Dial = (resumption?: Resumption) => Promise<WebSocket>;

/** A writer waits while this much is unacknowledged, since all of it is kept to be sent again. */
export const windowBytes = 2 << 20;
/** As gcloud does. */
const ackAfter = { bytes: 2 * mostFrameBytes, ms: 2000 };
/** By then SSH's own keep-alive has given up. */
const resumeWithinMs = 60_000;
const farewellMs = 1000;
const hostHungUp: readonly number[] = [closeCodes.normal, closeCodes.writeFailed, closeCodes.readFailed];

export class Tunnel extends Duplex {
  /** Absent while the tunnel is being resumed. */
  private socket?: WebSocket;
  private session = "";
  private received = 0;
  private receivedAtAck = 0;
  private ackTimer?: NodeJS.Timeout;
  private sent = 0;
  private acknowledged = 0;
  /** The bytes from `acknowledged` to `sent`. */
  private readonly unacknowledged: Buffer[] = [];
  private releaseWriter?: () => void;

  private constructor(
    private readonly dial: Dial,
    private readonly timeoutMs: number,
  ) {
    super({ allowHalfOpen: false });
  }

  static async open(dial: Dial, timeoutMs: number): Promise<Tunnel> {
    // It may fail before its user listens, who then finds it closed.
    const tunnel = new Tunnel(dial, timeoutMs).on("error", () => {});
    await tunnel.attach();
    return tunnel;
  }

  override _write(chunk: Buffer, _: BufferEncoding, done: () => void): void {
    for (let at = 0; at < chunk.length; at += mostFrameBytes) {
      // A copy, since the writer may use its buffer again.
      const piece = Buffer.from(chunk.subarray(at, at + mostFrameBytes));
      this.unacknowledged.push(piece);
      this.socket?.send(dataFrame(piece));
    }
    this.sent += chunk.length;
    if (this.hasRoom) done();
    else this.releaseWriter = done;
  }

  override _read(): void {
    this.socket?.resume();
  }

  /** The protocol has no half-close. */
  override _final(done: () => void): void {
    this.hangUp();
    this.push(null);
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.hangUp();
    done(error);
  }

  private get hasRoom(): boolean {
    return this.sent - this.acknowledged < windowBytes;
  }

  private get isOver(): boolean {
    return this.destroyed || this.writableFinished;
  }

  /** Resolves once the relay has said that a new WebSocket carries the stream. */
  private async attach(resumption?: Resumption): Promise<void> {
    const socket = await this.dial(resumption);
    return new Promise((resolve, reject) => {
      const fail = (error: TunnelError): void => {
        clearTimeout(timer);
        reject(error);
        if (this.socket === socket) this.destroy(error);
        socket.terminate();
      };
      // Once the relay has accepted a new session, it is the host that it waits for.
      const late = (): void =>
        fail((socket.readyState === socket.OPEN && !resumption ? unreached : outage)("timed out"));
      const timer = setTimeout(late, this.timeoutMs);
      socket.on("unexpected-response", (_, { statusCode = 0 }) => fail(refusalAtHandshake(statusCode)));
      socket.on("error", (error) => reject(outage(error.message)));
      socket.on("close", (code, reason) => {
        if (this.socket === socket) this.onClose(code, String(reason));
        else fail(refusalAtClose(code, String(reason)));
      });
      socket.on("message", (message: Buffer) => {
        try {
          const frame = parseFrame(message);
          if (frame?.kind === "connected" || frame?.kind === "resumed") {
            clearTimeout(timer);
            this.socket = socket;
            resolve();
          }
          if (frame && this.socket === socket) this.onFrame(frame);
        } catch (error) {
          fail(new TunnelError("blocked", `IAP's answer makes no sense: ${messageOf(error)}`));
        }
      });
    });
  }

  private onFrame(frame: Frame): void {
    if (this.isOver) this.hangUp();
    else if (frame.kind === "connected") this.session = frame.session;
    else if (frame.kind === "data") this.receive(frame.bytes);
    else {
      this.forgetUpTo(frame.count);
      if (frame.kind === "resumed") for (const piece of this.unacknowledged) this.socket?.send(dataFrame(piece));
      const release = this.hasRoom ? this.releaseWriter : undefined;
      if (release) this.releaseWriter = undefined;
      release?.();
    }
  }

  private receive(bytes: Buffer): void {
    this.received += bytes.length;
    if (this.received - this.receivedAtAck >= ackAfter.bytes) this.acknowledge();
    else this.ackTimer ??= setTimeout(() => this.acknowledge(), ackAfter.ms).unref();
    if (!this.push(bytes)) this.socket?.pause();
  }

  private acknowledge(): void {
    clearTimeout(this.ackTimer);
    this.ackTimer = undefined;
    this.receivedAtAck = this.received;
    this.socket?.send(ackFrame(this.received));
  }

  private forgetUpTo(count: number): void {
    if (count < this.acknowledged || count > this.sent)
      throw new RangeError(`it counts ${count} of ${this.sent} bytes`);
    while (this.acknowledged < count) {
      const piece = this.unacknowledged.shift() as Buffer;
      const taken = Math.min(piece.length, count - this.acknowledged);
      if (taken < piece.length) this.unacknowledged.unshift(piece.subarray(taken));
      this.acknowledged += taken;
    }
  }

  private onClose(code: number, reason: string): void {
    this.socket = undefined;
    const refusal = refusalAtClose(code, reason);
    if (hostHungUp.includes(code)) this.push(null);
    else if (refusal.isPassing) this.reattach().catch((error: Error) => this.destroy(error));
    else this.destroy(refusal);
  }

  private async reattach(): Promise<void> {
    let failure: unknown;
    for await (const _ of tries(systemClock, { firstMs: 100, mostMs: 2000, withinMs: resumeWithinMs })) {
      if (this.isOver) return;
      try {
        return await this.attach({ session: this.session, received: this.received });
      } catch (error) {
        failure = error;
        if (!(error instanceof TunnelError && error.isPassing)) break;
      }
    }
    throw failure;
  }

  /** Politely, or the relay would hold the host's end open for us to resume. */
  private hangUp(): void {
    const { socket } = this;
    if (!socket) return;
    this.socket = undefined;
    socket.resume();
    socket.close(closeCodes.normal);
    setTimeout(() => socket.terminate(), farewellMs).unref();
  }
}
