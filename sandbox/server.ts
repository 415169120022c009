// The daemon's one HTTP server: Google's APIs, and under /sandbox/ its own controls.
import { createServer, type IncomingMessage, type Server, type ServerResponse, STATUS_CODES } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { Buckets } from "./cloud/buckets.ts";
import { ApiError, asApiError, withHttpCode } from "./cloud/errors.ts";
import type { TpuNode } from "./cloud/nodes.ts";
import { Objects } from "./cloud/objects.ts";
import { parseBody } from "./cloud/spec.ts";
import { storageRoutes } from "./cloud/storage.ts";
import { type Cloud, TpuApi } from "./cloud/tpu-api.ts";
import { injectFault } from "./faults.ts";
import type { Manifest } from "./folder.ts";
import type { Host } from "./hosts/host.ts";
import { type Route, readJson, sendJson, urlOf } from "./http.ts";
import { IapRelay } from "./iap/relay.ts";
import { checkRights } from "./project/access.ts";
import { projectRoutes } from "./project/api.ts";
import type { Iam } from "./project/iam.ts";
import { faultSchema, type NodeView, type QueuedResourceView, settingsSchema } from "./protocol.ts";

/** A call to Cloud Storage from the same region takes about this long. */
const STATE_LATENCY_MS = 30;

export function createApiServer(
  cloud: Cloud & { iam: Iam },
  { token, stateBucket }: Manifest,
  bucketsDir: string,
): Server {
  const counts: Record<string, number> = {};
  const count = (kind: string): void => {
    counts[kind] = (counts[kind] ?? 0) + 1;
  };
  const controls = controlRoutes(cloud, counts);
  const objects = new Objects(bucketsDir, ({ name }) => {
    if (/\.pulumi\/stacks\/.*\.json$/.test(name)) count("state writes");
  });
  const buckets = new Buckets();
  const routes = [
    ...controls,
    ...new TpuApi(cloud).routes(),
    ...cloud.compute.routes(),
    ...projectRoutes(cloud.iam, cloud.conditions),
    ...buckets.routes(),
    ...storageRoutes(objects, cloud.conditions),
  ];

  async function answer(request: IncomingMessage, response: ServerResponse): Promise<unknown> {
    const { pathname, searchParams: query } = urlOf(request);
    // Where a login would get its token. The sandbox's own needs none, so any that asks has expired.
    if (request.method === "POST" && pathname === "/token")
      return sendJson(response, 400, {
        error: "invalid_grant",
        error_description: "Token has been expired or revoked.",
      });
    const route = routes.find(({ method, path }) => method === request.method && path.test(pathname));
    if (!route) {
      count("unknown");
      throw new ApiError("UNIMPLEMENTED", `The sandbox does not serve ${request.method} ${pathname}`);
    }
    if (!controls.includes(route)) {
      count(route.kind);
      const status = cloud.conditions.targets("api").at(-1);
      if (status) throw withHttpCode(Number(status), STATUS_CODES[status] ?? "Error");
    }
    const groups = Object.entries(route.path.exec(pathname)?.groups ?? {});
    const params = Object.fromEntries(groups.map(([name, value]) => [name, decodeURIComponent(value)]));
    // Pulumi sends an emulator no token, so the name of the state's bucket is the secret.
    const isState = (stateBucket !== undefined && params.bucket === stateBucket) || buckets.isForState(params.bucket);
    if (isState) await sleep(STATE_LATENCY_MS);
    const call = { request, response, query, params };
    const bearer = request.headers.authorization?.replace(/^Bearer /, "") ?? "";
    const account = cloud.iam.accountWith(bearer);
    if (account) await checkRights(cloud.iam, account, route.kind, call);
    else if (!isState && bearer !== token)
      throw new ApiError("UNAUTHENTICATED", "Request had invalid authentication credentials.");
    return route.handle(call);
  }

  // Clients give up idle connections long before this, so none is closed under a request.
  const server = createServer({ keepAliveTimeout: 600_000 }, async (request, response) => {
    try {
      const body = await answer(request, response);
      if (!response.headersSent) sendJson(response, 200, body);
    } catch (error) {
      const { httpCode, body } = asApiError(error);
      if (!response.headersSent) sendJson(response, httpCode, body);
    }
  });
  const hosts = (): Host[] => [...cloud.nodes.byPath.values()].flatMap((node) => node.hosts);
  const relay = new IapRelay(cloud.conditions, hosts, cloud.iam, count);
  server.on("upgrade", (request, socket, head) => relay.upgrade(request, socket, head));
  // It is also the proxy of clients that cannot be pointed at it otherwise, and lets nothing through.
  return server.on("connect", (_, socket) => {
    count("refused");
    socket.on("error", () => {}).end("HTTP/1.1 403 The sandbox does not reach the internet\r\n\r\n");
  });
}

function controlRoutes(cloud: Cloud, counts: Record<string, number>): Route[] {
  const controls: Record<string, (body: unknown) => unknown> = {
    fault(body) {
      const { kind, target } = parseBody(faultSchema, body);
      return injectFault(cloud, kind, target);
    },
    configure: (body) => cloud.conditions.configure(settingsSchema.partial().parse(body)),
    nodes: () => [...cloud.nodes.byPath.values()].map(nodeView),
    queuedResources: (): QueuedResourceView[] =>
      [...cloud.queue.byPath.values()].map(({ name, project, zone, state }) => ({ name, project, zone, state })),
    requestCounts: () => counts,
  };
  return Object.entries(controls).map(([kind, control]) => ({
    kind,
    method: "POST",
    path: new RegExp(`^/sandbox/${kind}$`),
    handle: async ({ request }) => control(await readJson(request)),
  }));
}

function nodeView({ spec, id, state, queuedResource, hosts }: TpuNode): NodeView {
  const { name, project, zone, shape, fields } = spec;
  return {
    name,
    project,
    zone,
    id,
    state,
    acceleratorType: shape.acceleratorType,
    labels: fields.labels ?? {},
    metadata: fields.metadata ?? {},
    queuedResource,
    hosts: hosts.map(({ name, home, internalIp, externalIp, key, metadata }) => ({
      name,
      home,
      internalIp,
      externalIp,
      hostKey: key.public,
      privateHostKey: key.private,
      refusedQueries: metadata.refusedQueries,
    })),
  };
}
