import { createHash } from "node:crypto";
import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { withHttpCode } from "../cloud/errors.ts";
import { PROJECT_NUMBER } from "../cloud/spec.ts";
import { urlOf } from "../http.ts";
import type { Host } from "./host.ts";

const ROOT = "/computeMetadata/v1/";
const LONGEST_WAIT_S = 24 * 3600;
/** Of one VM's guest attributes: reads and writes together, from the VM or through either API. */
const QUERY_LIMITS = [
  { most: 10, withinMs: 60_000 },
  { most: 3, withinMs: 1000 },
];
const ATTRIBUTES = "instance/guest-attributes/";
const LARGEST_VALUE = 256 * 1024;

interface Attribute {
  namespace: string;
  key: string;
  value: string;
}

/** One host's metadata server. */
export class MetadataServer {
  /** How many queries of its guest attributes were over the limit. */
  refusedQueries = 0;
  private readonly notices = new Set<"preemption" | "maintenance">();
  private readonly waiting = new Set<() => void>();
  /** By `NAMESPACE/KEY`. */
  private readonly written = new Map<string, string>();
  private queries: number[] = [];
  private http?: Server;

  constructor(private readonly host: Host) {}

  accept(socket: Socket): void {
    this.http ??= createServer((request, response) => this.answer(request, response));
    this.http.emit("connection", socket);
  }

  announce(notice: "preemption" | "maintenance"): void {
    this.notices.add(notice);
    this.changed();
  }

  clearNotices(): void {
    this.notices.clear();
    this.changed();
  }

  guestAttributes(): Attribute[] {
    return [...this.written].map(([path, value]) => {
      const [namespace = "", key = ""] = path.split("/");
      return { namespace, key, value };
    });
  }

  /** What either API answers with. */
  queryAttributes(): Attribute[] {
    if (!this.admitQuery()) throw withHttpCode(429, "Rate limit exceeded for queries of a VM's guest attributes.");
    return this.published();
  }

  changed(): void {
    for (const check of this.waiting) check();
  }

  private admitQuery(): boolean {
    const since = (ms: number): number[] => this.queries.filter((at) => at > Date.now() - ms);
    const isWithin = QUERY_LIMITS.every(({ most, withinMs }) => since(withinMs).length < most);
    if (isWithin) this.queries = [...since(60_000), Date.now()];
    else this.refusedQueries++;
    return isWithin;
  }

  private published(): Attribute[] {
    return this.host.site.conditions.settings.agentPublishes ? this.host.guestAttributes() : this.guestAttributes();
  }

  private answer(request: IncomingMessage, response: ServerResponse): void {
    const { pathname, searchParams: query } = urlOf(request);
    const path = pathname.slice(ROOT.length).replace(/^(instance\/service-accounts)\/[^/]+(@|%40)[^/]+/, "$1/default");
    const read = (): string | undefined =>
      pathname.startsWith(ROOT) ? this.read(path, query.has("recursive")) : undefined;
    const reply = (): void => {
      const value = read();
      send(response, value === undefined ? 404 : 200, value ?? "Not Found\n");
    };
    const first = read();
    if (pathname === "/") send(response, 200, "computeMetadata/\n");
    else if (request.headers["metadata-flavor"] !== "Google")
      send(response, 403, "Missing Metadata-Flavor:Google header.\n");
    else if (path.startsWith(ATTRIBUTES) && !this.admitQuery()) send(response, 429, "Too Many Requests\n");
    else if (request.method === "PUT") this.write(path, request, response);
    else if (first === undefined || query.get("wait_for_change")?.toLowerCase() !== "true") reply();
    else {
      const known = query.get("last_etag") || etagOf(first);
      this.wait(response, Number(query.get("timeout_sec")), () => etagOf(read() ?? "") !== known, reply);
    }
  }

  private write(path: string, request: IncomingMessage, response: ServerResponse): void {
    const name = /^instance\/guest-attributes\/([\w-]+\/[\w-]+)$/.exec(path)?.[1];
    let value = "";
    request.on("data", (chunk) => {
      if (value.length <= LARGEST_VALUE) value += chunk;
    });
    request.on("end", () => {
      if (!name || value.length > LARGEST_VALUE) return send(response, 400, "Bad Request\n");
      this.written.set(name, value);
      send(response, 200, value);
    });
  }

  private wait(response: ServerResponse, seconds: number, hasChanged: () => boolean, reply: () => void): void {
    const check = (): void => {
      if (hasChanged()) reply();
    };
    const timer = seconds > 0 ? setTimeout(reply, Math.min(seconds, LONGEST_WAIT_S) * 1000) : undefined;
    this.waiting.add(check);
    response.once("close", () => {
      this.waiting.delete(check);
      clearTimeout(timer);
    });
    check();
  }

  /** A value, or for a folder the names in it, or with `recursive` its values as JSON. */
  private read(path: string, recursive: boolean): string | undefined {
    const values = this.values();
    if (values.has(path)) return values.get(path);
    const folder = path.replace(/([^/])$/, "$1/");
    const below = [...values].flatMap(([key, value]) =>
      key.startsWith(folder) ? [[key.slice(folder.length), value] as const] : [],
    );
    if (below.length === 0) return undefined;
    if (recursive) return JSON.stringify(Object.fromEntries(below.filter(([key]) => !/\/|^token$/.test(key))));
    return [...new Set(below.map(([key]) => `${key.replace(/\/.*/, "/")}\n`))].join("");
  }

  private values(): Map<string, string> {
    const { node, site, instanceName, internalIp = "" } = this.host;
    const { project, zone, fields } = node.spec;
    const token = {
      access_token: site.iam.tokenOf(fields.serviceAccount.email),
      expires_in: 3599,
      token_type: "Bearer",
    };
    const attributes = Object.entries({ ...fields.metadata, ...placeAttributes(this.host) });
    return new Map([
      ["project/project-id", project],
      ["project/numeric-project-id", PROJECT_NUMBER],
      ["instance/name", instanceName],
      ["instance/hostname", `${instanceName}.${zone}.c.${project}.internal`],
      ["instance/zone", `projects/${PROJECT_NUMBER}/zones/${zone}`],
      ["instance/network-interfaces/0/ip", internalIp],
      ["instance/preempted", this.notices.has("preemption") ? "TRUE" : "FALSE"],
      ["instance/maintenance-event", this.notices.has("maintenance") ? "TERMINATE_ON_HOST_MAINTENANCE" : "NONE"],
      ["instance/service-accounts/default/email", fields.serviceAccount.email],
      ["instance/service-accounts/default/scopes", (fields.serviceAccount.scope ?? []).join("\n")],
      ["instance/service-accounts/default/token", JSON.stringify(token)],
      ...this.published().map(({ namespace, key, value }): [string, string] => [
        `${ATTRIBUTES}${namespace}/${key}`,
        value,
      ]),
      ...attributes.map(([key, value]): [string, string] => [`instance/attributes/${key}`, value]),
    ]);
  }
}

/** What JAX, PyTorch/XLA and Ray read to find their place in the slice. */
export function placeAttributes({ node, worker }: Host): Record<string, string> {
  const { name, zone, shape, vmNames } = node.spec;
  const chipBounds = { 1: [1, 1, 1], 8: [2, 4, 1] }[shape.chipsPerWorker] ?? [2, 2, 1];
  const sides = shape.config.topology.split("x").map(Number);
  const hostBounds = chipBounds.map((chips, axis) => (sides[axis] ?? 1) / chips);
  // Compute Engine has other names for some, and lacks others.
  const prefix = vmNames ? "TPU_" : "";
  const tpuEnv = {
    [`${prefix}ACCELERATOR_TYPE`]: shape.acceleratorType,
    CHIPS_PER_HOST_BOUNDS: chipBounds,
    HOST_BOUNDS: hostBounds,
    NODE_ID: vmNames ? "0" : name,
    TOPOLOGY: shape.config.topology,
    TPU_CHIPS_PER_PROCESS_BOUNDS: chipBounds,
    TPU_PROCESS_BOUNDS: hostBounds,
    [`${prefix}WORKER_ID`]: worker,
    ZONE: zone,
  };
  return {
    "accelerator-type": shape.acceleratorType,
    "agent-worker-number": String(worker),
    ...(!vmNames && { "instance-id": name }),
    "tpu-env": Object.entries(tpuEnv)
      .map(([key, value]) => `${key}: '${value}'\n`)
      .join(""),
    "worker-network-endpoints": node.hosts
      .map((host) => (vmNames ? host.instanceName : `${host.instanceName}:${host.worker}:${host.internalIp}`))
      .join(","),
  };
}

function etagOf(value: string): string {
  return createHash("sha256").update(value).digest("hex").slice(0, 16);
}

function send(response: ServerResponse, status: number, body: string): void {
  if (response.headersSent) return;
  const type = body.startsWith("{") ? "application/json" : "application/text";
  response
    .writeHead(status, {
      "Metadata-Flavor": "Google",
      "Content-Type": type,
      "Content-Length": Buffer.byteLength(body),
      ETag: etagOf(body),
    })
    .end(body);
}
