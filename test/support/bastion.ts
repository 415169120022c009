import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import ssh2 from "ssh2";
import { admits, generateKeyPair } from "../../sandbox/hosts/keys.ts";

/** A jump host with a user and a key of its own. Whatever port it is asked for, it dials `hostsPort`. */
export async function startBastion(hostsPort: number, keyType: "ed25519" | "rsa" = "ed25519") {
  const hostKey = keyType === "rsa" ? ssh2.utils.generateKeyPairSync("rsa", { bits: 2048 }) : generateKeyPair();
  const userKey = generateKeyPair();
  const sockets = new Set<Socket>();
  const seen = { logins: 0, tunnels: 0, dialled: [] as string[] };
  const rules = { forwarding: true };

  const ssh = new ssh2.Server({ hostKeys: [hostKey.private] }, (client) => {
    client.on("error", () => {});
    client.on("ready", () => seen.logins++);
    client.on("authentication", (attempt) =>
      attempt.method === "publickey" && admits(`jump:${userKey.public}`, attempt)
        ? attempt.accept()
        : // Go's client tries only the methods that are listed.
          attempt.reject(["publickey"]),
    );
    // With no listener, ssh2 answers as OpenSSH does under `AllowTcpForwarding no`.
    if (!rules.forwarding) return;
    client.on("tcpip", (accept, reject, { destIP }) => {
      seen.dialled.push(destIP);
      if (!destIP.startsWith("127.")) return reject();
      const target = connect({ host: destIP, port: hostsPort, noDelay: true }).on("error", reject);
      sockets.add(target);
      target.once("connect", () => {
        const channel = accept();
        seen.tunnels++;
        target.once("close", () => seen.tunnels--);
        channel.on("error", () => target.destroy()).on("close", () => target.destroy());
        channel.pipe(target).pipe(channel);
      });
    });
  });
  const listener = createServer({ noDelay: true }, (socket) => {
    sockets.add(socket);
    ssh.injectSocket(socket);
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  const { port } = listener.address() as AddressInfo;
  const hangUp = () => {
    for (const socket of sockets) socket.destroy();
  };
  return {
    /** For `ssh.bastion`. */
    config: { host: "127.0.0.1", port, user: "jump", hostKey: hostKey.public, privateKey: userKey.private },
    seen,
    rules,
    hangUp,
    stop() {
      listener.close();
      hangUp();
    },
  };
}

export type Bastion = Awaited<ReturnType<typeof startBastion>>;
