import { once } from "node:events";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { type Duplex, pipeline } from "node:stream";

/** While `use` runs, each connection to its port on 127.0.0.1 is joined to a new tunnel. All end when it does. */
export async function withRelay<T>(openTunnel: () => Promise<Duplex>, use: (port: number) => Promise<T>): Promise<T> {
  const sockets = new Set<Socket>();
  const server = createServer({ noDelay: true }, (socket) => {
    sockets.add(socket.on("error", () => {}));
    openTunnel().then(
      (tunnel) => pipeline(socket, tunnel, socket, () => tunnel.destroy()),
      () => socket.destroy(),
    );
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  try {
    return await use((server.address() as AddressInfo).port);
  } finally {
    server.close();
    for (const socket of sockets) socket.destroy();
  }
}
