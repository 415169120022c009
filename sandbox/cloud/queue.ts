import { z } from "zod";
import { ApiError, alreadyExists, asApiError, badTpuRequest, notFound, type RpcStatus } from "./errors.ts";
import type { Nodes, TpuNode } from "./nodes.ts";
import { type Location, type NodeSpec, nodeBody, nodeSpec, pathOf } from "./spec.ts";

const multislice = z.object({ nodeCount: z.number().int().min(2).max(256), nodeIdPrefix: z.string().optional() });

export const requestBody = z.object({
  tpu: z.object({
    nodeSpec: z
      .array(
        z.object({
          parent: z.string(),
          nodeId: z.string().optional(),
          multisliceParams: multislice.optional(),
          multiNodeParams: multislice.optional(),
          node: nodeBody,
        }),
      )
      .min(1),
  }),
  spot: z.object({}).optional(),
  guaranteed: z.looseObject({}).optional(),
  queueingPolicy: z.looseObject({}).optional(),
  reservationName: z
    .string()
    .regex(/^projects\/[^/]+\/(locations|zones)\/[^/]+\/reservations\/[^/]+$/)
    .optional(),
  provisioningModel: z.enum(["STANDARD", "SPOT", "RESERVATION_BOUND", "FLEX_START"]).optional(),
  runDuration: z.object({ maxRunDuration: z.string().regex(/^\d+(\.\d+)?s$/) }).optional(),
});
type RequestBody = z.infer<typeof requestBody>;

type Initiator = "USER" | "SERVICE";
type State = "WAITING_FOR_RESOURCES" | "PROVISIONING" | "ACTIVE" | "SUSPENDING" | "SUSPENDED" | "FAILED" | "DELETING";

export interface QueuedResource extends Location {
  readonly name: string;
  readonly path: string;
  readonly createTime: string;
  readonly body: RequestBody;
  readonly specs: NodeSpec[];
  state: State;
  initiator?: Initiator;
  error?: RpcStatus;
}

const DELETABLE = ["ACCEPTED", "WAITING_FOR_RESOURCES", "SUSPENDED", "FAILED"];

export function queuedResource(location: Location, name: string, body: RequestBody): QueuedResource {
  if (!/^[A-Za-z0-9_.~+%-]+$/.test(name)) throw badTpuRequest(`the queued resource id "${name}" is not valid`);
  if (body.spot && body.guaranteed) throw badTpuRequest("only one of spot and guaranteed may be set");
  const runMs = flexRunMs(body);
  const specs = body.tpu.nodeSpec.flatMap(({ nodeId, node, multisliceParams, multiNodeParams }) => {
    const many = multisliceParams ?? multiNodeParams;
    const names = many
      ? Array.from({ length: many.nodeCount }, (_, index) => `${many.nodeIdPrefix ?? name}-${index}`)
      : [nodeId ?? name];
    // The request's tier decides, whatever the node's own scheduling says.
    const schedulingConfig = { spot: Boolean(body.spot), reserved: Boolean(body.guaranteed || body.reservationName) };
    return names.map((each) => ({ ...nodeSpec(location, each, { ...node, schedulingConfig }), runMs }));
  });
  const path = pathOf(location, "queuedResources", name);
  return { ...location, name, path, createTime: new Date().toISOString(), body, specs, state: "WAITING_FOR_RESOURCES" };
}

function flexRunMs({
  provisioningModel,
  runDuration,
  spot,
  guaranteed,
  reservationName,
}: RequestBody): number | undefined {
  if (provisioningModel !== "FLEX_START") return undefined;
  if (spot || guaranteed || reservationName) throw badTpuRequest("FLEX_START can be neither spot nor reserved");
  const seconds = Number.parseFloat(runDuration?.maxRunDuration ?? "");
  if (!(seconds > 0 && seconds <= 7 * 86_400))
    throw badTpuRequest("FLEX_START needs a max_run_duration of up to 7 days");
  return seconds * 1000;
}

/** The life of queued resources. Each runs at most once, and stays until it is deleted. */
export class Queue {
  readonly byPath = new Map<string, QueuedResource>();

  constructor(private readonly nodes: Nodes) {
    nodes.on("freed", () => this.advance());
    nodes.on("lost", (node: TpuNode, initiator: Initiator) => {
      const request = this.byPath.get(node.queuedResource ?? "");
      if (request?.state === "ACTIVE") this.suspend(request, initiator).catch(console.error);
    });
  }

  get(path: string): QueuedResource {
    const request = this.byPath.get(path);
    if (!request) throw notFound(path);
    return request;
  }

  checkFree(request: QueuedResource): void {
    if (this.byPath.has(request.path)) throw alreadyExists(request.path);
    for (const spec of request.specs) this.nodes.checkFree(spec);
  }

  add(request: QueuedResource): void {
    this.byPath.set(request.path, request);
    this.advance();
  }

  /** Gives whatever capacity there is to the requests that have waited longest. */
  advance(): void {
    for (const request of this.byPath.values())
      if (request.state === "WAITING_FOR_RESOURCES" && this.nodes.hasRoom(request.zone, request.specs.length))
        this.provision(request).catch(console.error);
  }

  checkDeletable({ state }: QueuedResource, force: boolean): void {
    if (DELETABLE.includes(state) || (force && state === "ACTIVE")) return;
    throw new ApiError(
      "FAILED_PRECONDITION",
      `DeleteQueuedResource is not supported when state is ${state} (must be one of [${DELETABLE.join(" ")}])`,
    );
  }

  async delete(request: QueuedResource): Promise<void> {
    request.state = "DELETING";
    await this.release(request);
    this.byPath.delete(request.path);
  }

  async fail(request: QueuedResource, error: ApiError): Promise<void> {
    request.state = "FAILED";
    request.error = error.rpcStatus;
    await Promise.all(this.nodesOf(request).map((node) => this.nodes.vanish(node)));
  }

  private async provision(request: QueuedResource): Promise<void> {
    request.state = "PROVISIONING";
    try {
      await Promise.all(request.specs.map((spec) => this.nodes.create(spec, request.path)));
      if (request.state === "PROVISIONING") request.state = "ACTIVE";
    } catch (error) {
      if (request.state === "PROVISIONING") await this.fail(request, asApiError(error));
    }
  }

  private async suspend(request: QueuedResource, initiator: Initiator): Promise<void> {
    request.state = "SUSPENDING";
    request.initiator = initiator;
    await this.release(request);
    if (request.state === "SUSPENDING") request.state = "SUSPENDED";
  }

  private async release(request: QueuedResource): Promise<void> {
    const owned = this.nodesOf(request);
    await Promise.all(owned.map((node) => this.nodes.halt(node)));
    await Promise.all(owned.map((node) => this.nodes.delete(node)));
  }

  private nodesOf(request: QueuedResource): TpuNode[] {
    return request.specs
      .flatMap((spec) => this.nodes.byPath.get(pathOf(spec, "nodes", spec.name)) ?? [])
      .filter((node) => node.queuedResource === request.path);
  }
}
