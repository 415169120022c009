// The relay's protocol, as gcloud speaks it: one frame in each binary message, big-endian, led by a 16-bit tag.

export const subprotocol = "relay.tunnel.cloudproxy.app";
export const mostFrameBytes = 16_384;

const tags = { connected: 1, resumed: 2, data: 4, ack: 7 } as const;

export type Frame =
  | { readonly kind: "connected"; readonly session: string }
  | { readonly kind: "data"; readonly bytes: Buffer }
  /** `count` is all the data that the relay has had from us. */
  | { readonly kind: "resumed" | "ack"; readonly count: number };

/** Undefined for a tag that we have no use for. Throws if the message is cut short. */
export function parseFrame(message: Buffer): Frame | undefined {
  const count = (): number => Number(message.readBigUInt64BE(2));
  const bytes = (): Buffer => {
    const end = 6 + message.readUInt32BE(2);
    if (end > message.length) throw new RangeError("a frame is shorter than it says");
    return message.subarray(6, end);
  };
  switch (message.readUInt16BE(0)) {
    case tags.connected:
      return { kind: "connected", session: bytes().toString() };
    case tags.resumed:
      return { kind: "resumed", count: count() };
    case tags.data:
      return { kind: "data", bytes: bytes() };
    case tags.ack:
      return { kind: "ack", count: count() };
    default:
      return undefined;
  }
}

export function dataFrame(bytes: Buffer): Buffer {
  const head = Buffer.alloc(6);
  head.writeUInt32BE(bytes.length, head.writeUInt16BE(tags.data));
  return Buffer.concat([head, bytes]);
}

export function ackFrame(count: number): Buffer {
  const frame = Buffer.alloc(10);
  frame.writeBigUInt64BE(BigInt(count), frame.writeUInt16BE(tags.ack));
  return frame;
}
