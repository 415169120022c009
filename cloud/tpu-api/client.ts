import { z } from "zod";
import { systemClock } from "../../control/clock.ts";
import type { FailedCreate, Operation, Slices } from "../../control/ports.ts";
import { tries } from "../../control/retry.ts";
import { type Located, locationOf, nodePath, type QueuedRequest, type TpuNode } from "../../fleet/cloud.ts";
import { ApiError } from "../../fleet/errors.ts";
import { Google } from "../google.ts";
import { type Attributes, GuestAttributes, hostKeyBut, type Wish } from "../guest-attributes.ts";
import { reasonOf } from "./reasons.ts";
import { attributesSchema, nodeSchema, operationSchema, pageSchema, requestSchema } from "./wire.ts";

const mostPages = 200;

/** The Cloud TPU API, at the endpoint that Pulumi's provider uses. */
export class TpuApi implements Slices {
  readonly google: Google;
  private readonly attributes = new GuestAttributes();
  private readonly base = process.env.GOOGLE_TPU_V2_CUSTOM_ENDPOINT || "https://tpu.googleapis.com/v2alpha1/";

  constructor(readonly project: string) {
    this.google = new Google(project);
  }

  get answeredAt(): number | undefined {
    return this.google.answeredAt;
  }

  listNodes(zone: string): Promise<TpuNode[]> {
    return this.list(zone, "nodes", nodeSchema);
  }

  listRequests(zone: string): Promise<QueuedRequest[]> {
    return this.list(zone, "queuedResources", requestSchema);
  }

  async listFailedCreates(zone: string): Promise<FailedCreate[]> {
    return (await this.list(zone, "operations", operationSchema)).flatMap(({ error, metadata }) =>
      error && metadata?.verb === "create"
        ? { ...locationOf(metadata.target), at: metadata.endTime, reason: reasonOf(error.message) }
        : [],
    );
  }

  async listDeletes(zone: string): Promise<Located[]> {
    return (await this.list(zone, "operations", operationSchema)).flatMap(({ done, metadata }) =>
      !done && metadata?.verb === "delete" ? locationOf(metadata.target) : [],
    );
  }

  async getNode(at: Located): Promise<TpuNode | undefined> {
    return nodeSchema.optional().parse(await this.google.find(this.nodeUrl(at)));
  }

  async getRequest(at: Located): Promise<QueuedRequest | undefined> {
    return requestSchema.optional().parse(await this.google.find(this.requestUrl(at)));
  }

  /** Of one worker, or of all in order. An entry is undefined until that worker has published its key. */
  async hostKeys(node: TpuNode, worker?: number, wrong?: string): Promise<(string | undefined)[]> {
    return (await this.published(node, hostKeyBut(wrong), worker)).map(({ hostKey }) => hostKey);
  }

  /** Compute Engine's name for each worker's VM. An entry is undefined until that worker has published it. */
  async vmNames(node: TpuNode): Promise<(string | undefined)[]> {
    const names = (await this.published(node, ({ vmName }) => vmName !== undefined)).map(({ vmName }) => vmName);
    // The entries do not say whose they are, so a short list cannot be trusted to be in step.
    return names.length === node.workers.length ? names : [];
  }

  async pulses(node: TpuNode): Promise<(string | undefined)[]> {
    try {
      // With no wish, since an earlier answer would make a live host's pulse seem to stand still.
      const pulses = (await this.published(node)).map(({ pulse }) => pulse);
      if (pulses.length === node.workers.length) return pulses;
      throw new ApiError(undefined, `Google answered for ${pulses.length} of ${node.workers.length} workers`);
    } catch (error) {
      // Where a policy forbids guest attributes, no host has one.
      if (error instanceof ApiError && /guest attributes.{0,40}disabled/i.test(error.message)) return [];
      throw error;
    }
  }

  async patchNode(at: Located, fields: Pick<TpuNode, "labels" | "metadata">): Promise<void> {
    const params = { updateMask: "labels,metadata" };
    await this.finish(
      this.operation(await this.google.call(this.nodeUrl(at), { method: "PATCH", params, data: fields })),
    );
  }

  async createRequest({ zone, name }: Located, data: unknown): Promise<void> {
    const request = { method: "POST", params: { queuedResourceId: name }, data } as const;
    await this.finish(this.operation(await this.google.call(this.zoneUrl(zone, "queuedResources"), request)));
  }

  async deleteNode(at: Located): Promise<Operation> {
    return this.operation(await this.google.find(this.nodeUrl(at), { method: "DELETE" }));
  }

  async deleteRequest(at: Located, force: boolean): Promise<Operation> {
    const params = { force: force ? "true" : undefined };
    return this.operation(await this.google.find(this.requestUrl(at), { method: "DELETE", params }));
  }

  async finish(operation: Operation): Promise<void> {
    if (!(await operation.end(20 * 60_000)))
      throw new ApiError(undefined, "An operation did not end within 20 minutes");
  }

  private published(node: TpuNode, wish?: Wish, worker?: number): Promise<Attributes[]> {
    // With no path, since one that a worker lacks may fail the whole call.
    const data = { workerIds: worker === undefined ? undefined : [String(worker)] };
    const request = { method: "POST", data, timeoutMs: 10_000 } as const;
    const ask = async (): Promise<Attributes[]> =>
      attributesSchema.parse((await this.google.find(`${this.nodeUrl(node)}:getGuestAttributes`, request)) ?? {});
    return this.attributes.read(`${node.id}-${worker ?? "all"}`, ask, wish);
  }

  /** With no answer, there was nothing to act on. */
  private operation(answer: unknown): Operation {
    let { name, done, error } = operationSchema.parse(answer ?? {});
    const end = async (withinMs: number): Promise<boolean> => {
      for await (const count of tries(systemClock, { firstMs: 50, mostMs: 3000, withinMs })) {
        if (count > 0) ({ name, done, error } = operationSchema.parse(await this.google.call(this.base + name)));
        // It failed inside an answer that was itself a success.
        if (error) throw new ApiError(200, error.message);
        if (done || !name) return true;
      }
      return false;
    };
    return { end };
  }

  /** The whole list or an error, never a part: what a part leaves out would look deleted. */
  private async list<T>(zone: string, collection: string, item: z.ZodType<T>): Promise<T[]> {
    const items: T[] = [];
    let pageToken: string | undefined;
    for (let pages = 0; pages < mostPages; pages++) {
      const params = { pageSize: "1000", pageToken };
      const page = pageSchema.parse(await this.google.call(this.zoneUrl(zone, collection), { params }));
      if (page.unreachable.length > 0)
        throw new ApiError(undefined, `Google could not reach ${page.unreachable.join(", ")}`);
      items.push(
        ...z
          .array(z.unknown())
          .default([])
          .parse(page[collection])
          .map((each) => item.parse(each)),
      );
      pageToken = page.nextPageToken;
      if (!pageToken) return items;
    }
    throw new ApiError(undefined, `The list of ${collection} in ${zone} did not end within ${mostPages} pages`);
  }

  private zoneUrl(zone: string, collection: string): string {
    return `${this.base}projects/${this.project}/locations/${zone}/${collection}`;
  }

  private nodeUrl(at: Located): string {
    return this.base + nodePath(this.project, at);
  }

  private requestUrl({ zone, name }: Located): string {
    return `${this.zoneUrl(zone, "queuedResources")}/${name}`;
  }
}
