// Identity-Aware Proxy's relay, which joins WebSockets to the hosts' SSH port.
import { type IncomingMessage, STATUS_CODES } from "node:http";
import { connect } from "node:net";
import type { Duplex } from "node:stream";
import { type WebSocket, WebSocketServer } from "ws";
import type { Conditions } from "../conditions.ts";
import type { Host } from "../hosts/host.ts";
import { urlOf } from "../http.ts";
import type { Iam } from "../project/iam.ts";
import { Session } from "./session.ts";

const SUBPROTOCOL = "relay.tunnel.cloudproxy.app";
const ROLE = "roles/iap.tunnelResourceAccessor";

const bearerOf = ({ headers }: IncomingMessage): string => headers.authorization?.replace(/^Bearer /, "") ?? "";

/** The targets of the fault `iap`. The first three last, and the others strike the open tunnels once. */
export const IAP_FAULTS = ["firewall", "role", "outage", "drop", "token"];

export class IapRelay {
  private readonly sessions = new Map<string, Session>();
  private readonly server = new WebSocketServer({ noServer: true, handleProtocols: () => SUBPROTOCOL });

  constructor(
    private readonly conditions: Conditions,
    private readonly hosts: () => Host[],
    private readonly iam: Iam,
    private readonly count: (kind: string) => void,
  ) {
    conditions.on("iap", (fault: string) => {
      for (const session of this.sessions.values()) {
        if (fault === "drop" || fault === "outage") session.interrupt();
        else if (fault === "token") session.interrupt(4004, "reauthentication required");
        else if (fault === "role") session.end(4033, "not authorized");
        else session.end(4010, "destination read failed");
      }
    });
  }

  upgrade(request: IncomingMessage, socket: Duplex, head: Buffer): void {
    const { pathname, searchParams: query } = urlOf(request);
    const verb = /^\/v4\/(connect|reconnect)$/.exec(pathname)?.[1];
    this.count(verb ? `iap.${verb}` : "unknown");
    const status = verb ? this.refusalOf(request) : 404;
    socket.on("error", () => {});
    if (status) socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\nContent-Length: 0\r\n\r\n`);
    else
      this.server.handleUpgrade(request, socket, head, (client) => {
        client.on("error", () => {});
        if (this.conditions.has("iap", "role") || this.lacksRole(request, query.get("project")))
          client.close(4033, "not authorized");
        else if (verb === "connect") this.connect(client, query);
        else this.reconnect(client, query);
      });
  }

  private refusalOf(request: IncomingMessage): number | undefined {
    const { headers } = request;
    if (this.conditions.has("iap", "outage")) return 503;
    if (headers["sec-websocket-protocol"] !== SUBPROTOCOL || headers.origin !== "bot:iap-tunneler") return 400;
    const token = bearerOf(request);
    return token === this.iam.userToken || this.iam.accountWith(token) ? undefined : 401;
  }

  /** A reconnect names no project: its session's id is its right. */
  private lacksRole(request: IncomingMessage, project: string | null): boolean {
    const account = this.iam.accountWith(bearerOf(request));
    if (!account || !project) return false;
    return !this.iam.bindingsOf(account, `projects/${project}`).some(({ role }) => role === ROLE);
  }

  private connect(client: WebSocket, query: URLSearchParams): void {
    const [project, zone, instance] = ["project", "zone", "instance"].map((name) => query.get(name));
    const host = this.hosts().find(
      ({ instanceName, node: { spec } }) => instanceName === instance && spec.zone === zone && spec.project === project,
    );
    const unreached = (): void => client.close(4003, "failed to connect to backend");
    if (!host?.internalIp || query.get("interface") !== "nic0") client.close(4047, "Failed to lookup instance");
    else if (query.get("port") !== "22" || this.conditions.has("iap", "firewall")) unreached();
    else {
      const socket = connect({ host: host.internalIp, port: host.site.ports.ssh, noDelay: true });
      socket.on("error", unreached).once("connect", () => {
        socket.off("error", unreached).on("error", () => {});
        if (client.readyState !== client.OPEN) return socket.destroy();
        const session = new Session(host.node.spec.zone, socket, client);
        this.sessions.set(session.id, session);
        return socket.once("close", () => this.sessions.delete(session.id));
      });
    }
  }

  private reconnect(client: WebSocket, query: URLSearchParams): void {
    const session = this.sessions.get(query.get("sid") ?? "");
    if (session?.zone === query.get("zone")) session.resume(client, Number(query.get("ack") ?? Number.NaN));
    else client.close(4001, "unknown session");
  }
}
