// The Cloud TPU REST API, v2 and v2alpha1.
import { z } from "zod";
import type { ComputeApi } from "../compute/api.ts";
import type { Conditions } from "../conditions.ts";
import { type Call, type Route, readJson } from "../http.ts";
import { ApiError, badRequest, badTpuRequest, notFound, notUpdatable } from "./errors.ts";
import { CreateRate, checkAccess, checkQuota } from "./limits.ts";
import type { Nodes, TpuNode } from "./nodes.ts";
import { EMPTY, type Operation, Operations, type Result } from "./operations.ts";
import { type Queue, queuedResource, requestBody } from "./queue.ts";
import { type Location, mutableFields, type NodeSpec, nodeBody, nodeSpec, parseBody, pathOf, ZONE } from "./spec.ts";
import { nodeJson, operationJson, page, queuedResourceJson } from "./wire.ts";

export interface Cloud {
  conditions: Conditions;
  nodes: Nodes;
  queue: Queue;
  compute: ComputeApi;
}

interface TpuCall {
  location: Location;
  version: string;
  /** The full name of the resource asked for, or for a collection what its members' names begin with. */
  path: string;
  query: URLSearchParams;
  body: unknown;
}

const guestAttributesBody = z.object({ queryPath: z.string().default(""), workerIds: z.array(z.string()).default([]) });

export class TpuApi {
  private readonly operations = new Operations();
  private readonly createRate = new CreateRate();

  constructor(private readonly cloud: Cloud) {}

  routes(): Route[] {
    const { nodes, queue } = this.cloud;
    return [
      route("POST", "nodes", "create", (call) => this.createNode(call)),
      route("GET", "nodes", "list", (call) => this.listNodes(call)),
      route("GET", "nodes", "get", (call) => this.getNode(call)),
      route("PATCH", "nodes", "patch", (call) => this.patchNode(call)),
      route("DELETE", "nodes", "delete", (call) => this.deleteNode(call)),
      route("POST", "nodes", "getGuestAttributes", ({ path, body }) => guestAttributes(nodes.get(path), body)),
      route("POST", "queuedResources", "create", (call) => this.createRequest(call)),
      route("GET", "queuedResources", "list", ({ path, query }) =>
        page("queuedResources", within(queue.byPath, path), query, queuedResourceJson),
      ),
      route("GET", "queuedResources", "get", ({ path }) => queuedResourceJson(queue.get(path))),
      route("DELETE", "queuedResources", "delete", (call) => this.deleteRequest(call)),
      route("GET", "operations", "list", ({ path, query, version }) =>
        page("operations", within(this.operations.byPath, path), query, (one) => operationJson(one, version)),
      ),
      route("GET", "operations", "get", ({ path, version }) => {
        const operation = this.operations.byPath.get(path);
        if (!operation) throw notFound(path);
        return operationJson(operation, version);
      }),
      {
        // `gcloud ... ssh` looks for keys in the project's metadata first.
        kind: "compute.projects.get",
        method: "GET",
        path: /^\/compute\/v1\/projects\/(?<project>[^/]+)$/,
        handle: ({ params }) => ({ kind: "compute#project", name: params.project, commonInstanceMetadata: {} }),
      },
    ];
  }

  private createNode(call: TpuCall): Promise<object> {
    const { conditions, nodes } = this.cloud;
    const spec = nodeSpec(call.location, call.query.get("nodeId") ?? "", parseBody(nodeBody, call.body));
    checkAccess(conditions.settings, spec);
    this.createRate.admit(conditions.settings, spec.project, Date.now());
    nodes.checkFree(spec);
    checkQuota(conditions.settings, [spec], this.holdingQuota(), "node");
    const work = nodes.create(spec).then(async (node): Promise<Result> => {
      await conditions.over("open-operation", spec.name);
      return { type: "Node", message: nodeJson(node) };
    });
    const { createMs, refusalMs, teardownMs, operationLagMs } = conditions.settings;
    const isRefused = nodes.byPath.get(call.path + spec.name)?.hosts.length === 0;
    const slow =
      createMs > 0 ||
      (isRefused && refusalMs + teardownMs + operationLagMs > 0) ||
      conditions.has("stuck-creating", spec.name) ||
      conditions.has("open-operation", spec.name);
    return this.operate(call, "create", call.path + spec.name, work, slow);
  }

  private getNode({ path }: TpuCall): object {
    const { conditions, nodes } = this.cloud;
    const node = nodes.get(path);
    const { failedReads } = conditions.settings;
    if (failedReads === 0) return nodeJson(node);
    conditions.configure({ failedReads: failedReads - 1 });
    throw new ApiError("PERMISSION_DENIED", `Permission 'tpu.nodes.get' denied on '${path}'`);
  }

  private listNodes({ location, path, query }: TpuCall): object {
    const { conditions, nodes } = this.cloud;
    // The zone `-` stands for all.
    const isAll = location.zone === "-";
    const unreachable = conditions.targets("unreachable").filter((zone) => isAll || zone === location.zone);
    if (unreachable.length > 0) return { unreachable };
    const all = within(nodes.byPath, isAll ? `projects/${location.project}/` : path);
    const listed = all.filter((node) => !conditions.has("unlisted", node.spec.name));
    return page("nodes", listed, query, nodeJson);
  }

  private patchNode(call: TpuCall): Promise<object> {
    const node = this.cloud.nodes.get(call.path);
    const changes = parseBody(mutableFields, call.body);
    const fields = (call.query.get("updateMask") ?? "").split(",").map((name) => {
      const field = mutableFields.keyof().safeParse(name === "data_disks" ? "dataDisks" : name).data;
      if (!field) throw badTpuRequest(`the update mask may not hold "${name}"`);
      return field;
    });
    if (node.state !== "READY") throw notUpdatable(node.state);
    for (const field of fields) Object.assign(node.spec.fields, { [field]: changes[field] });
    for (const host of node.hosts) host.metadata.changed();
    return this.operate(call, "update", node.path, Promise.resolve({ type: "Node", message: nodeJson(node) }));
  }

  private async deleteNode(call: TpuCall): Promise<object> {
    const { nodes } = this.cloud;
    const node = nodes.get(call.path);
    nodes.checkDeletable(node);
    await nodes.halt(node);
    // Another delete may have come meanwhile.
    nodes.checkDeletable(node);
    const work = nodes.delete(node).then(() => EMPTY);
    return this.operate(call, "delete", node.path, work, this.slowToDelete([node.spec]));
  }

  private createRequest(call: TpuCall): Promise<object> {
    const { conditions, queue } = this.cloud;
    const name = call.query.get("queuedResourceId") ?? "";
    const request = queuedResource(call.location, name, parseBody(requestBody, call.body));
    if (call.version === "v2" && request.body.provisioningModel)
      throw badRequest('Invalid JSON payload received. Unknown name "provisioningModel": Cannot find field.');
    for (const spec of request.specs) checkAccess(conditions.settings, spec);
    queue.checkFree(request);
    checkQuota(conditions.settings, request.specs, this.holdingQuota(), "queue");
    // The operation ends with the request still waiting, however soon it is served.
    const accepted: Result = { type: "QueuedResource", message: queuedResourceJson(request) };
    queue.add(request);
    return this.operate(call, "create", request.path, Promise.resolve(accepted));
  }

  private deleteRequest(call: TpuCall): Promise<object> {
    const { queue } = this.cloud;
    const request = queue.get(call.path);
    queue.checkDeletable(request, call.query.get("force")?.toLowerCase() === "true");
    const work = queue.delete(request).then(() => EMPTY);
    return this.operate(call, "delete", request.path, work, this.slowToDelete(request.specs));
  }

  /** A dead node holds quota until it is deleted, and so does a request in any state. */
  private holdingQuota(): NodeSpec[] {
    const { nodes, queue } = this.cloud;
    const direct = [...nodes.byPath.values()]
      .filter((node) => !node.queuedResource && !node.spec.vmNames)
      .map((node) => node.spec);
    return [...direct, ...[...queue.byPath.values()].flatMap((request) => request.specs)];
  }

  private slowToDelete(specs: NodeSpec[]): boolean {
    const { conditions } = this.cloud;
    return conditions.settings.deleteMs > 0 || conditions.has("stuck-deleting", ...specs.map((spec) => spec.name));
  }

  /** As on Google, the first answer never says `done`. Unless the work is slow, the first poll will. */
  private async operate(
    { location, version }: TpuCall,
    verb: Operation["verb"],
    target: string,
    work: Promise<Result>,
    slow = false,
  ): Promise<object> {
    const started = operationJson(this.operations.start(location, verb, target, work), version);
    if (!slow) await Promise.allSettled([work]);
    return started;
  }
}

function within<T extends { path: string }>(store: Map<string, T>, prefix: string): T[] {
  return [...store.values()].filter((item) => item.path.startsWith(prefix));
}

function guestAttributes(node: TpuNode, body: unknown): object {
  const { queryPath, workerIds } = parseBody(guestAttributesBody, body);
  if (node.state !== "READY") throw badTpuRequest(`guest attributes are not available while in state ${node.state}`);
  const asked = workerIds.filter(Boolean);
  const hosts = asked.length === 0 ? node.hosts : asked.map((id) => node.hosts[Number(id)]);
  return {
    guestAttributes: hosts.map((host) => {
      if (!host) throw badTpuRequest(`the worker ids [${asked}] are not all in the node`);
      const items = host.metadata
        .queryAttributes()
        .filter(({ namespace, key }) => `${namespace}/${key}`.startsWith(queryPath));
      return { queryPath: queryPath || undefined, queryValue: items.length > 0 ? { items } : {} };
    }),
  };
}

function route(method: string, collection: string, verb: string, handle: (call: TpuCall) => unknown): Route {
  const item = verb === "create" || verb === "list" ? "" : "/(?<name>[^/:]+)";
  const suffix = verb === "getGuestAttributes" ? `:${verb}` : "";
  const parent = "(?<version>v2|v2alpha1)/projects/(?<project>[^/]+)/locations/(?<zone>[^/]+)";
  return {
    kind: `${collection}.${verb}`,
    method,
    path: new RegExp(`^/${parent}/${collection}${item}${suffix}$`),
    async handle({ request, query, params: { version = "", project = "", zone = "", name = "" } }: Call) {
      if (!ZONE.test(zone) && !(zone === "-" && collection === "nodes" && verb === "list"))
        throw new ApiError("PERMISSION_DENIED", `Permission denied on 'locations/${zone}' (or it may not exist).`);
      const location = { project, zone };
      return handle({
        location,
        version,
        path: pathOf(location, collection, name),
        query,
        body: await readJson(request),
      });
    },
  };
}
