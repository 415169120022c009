// The Slices port. It sends each call about a node to the API of that node's pool.
import type { FailedCreate, Operation, Slices } from "../control/ports.ts";
import type { Api } from "../fleet/accelerators.ts";
import { apisOf, type FleetApis } from "../fleet/apis.ts";
import type { Located, QueuedRequest, TpuNode } from "../fleet/cloud.ts";
import type { Config } from "../fleet/config/schema.ts";
import type { Ledger } from "../fleet/ledger.ts";
import type { SliceApi, Workers } from "./api.ts";
import { ComputeApi } from "./compute/client.ts";
import type { Google } from "./google.ts";
import { TpuApi } from "./tpu-api/client.ts";

export class Router implements Slices, Workers {
  readonly google: Google;
  readonly tpu: TpuApi;
  readonly compute: ComputeApi;
  private apis: FleetApis;

  /** `desired` is the ledger's own, but for a run that brings an edit. */
  constructor(ledger: Ledger, { project, config } = ledger.desired) {
    this.tpu = new TpuApi(project);
    this.google = this.tpu.google;
    this.compute = new ComputeApi(this.google);
    this.apis = apisOf(config, ledger);
  }

  get project(): string {
    return this.google.project;
  }

  get answeredAt(): number | undefined {
    return this.google.answeredAt;
  }

  serve(config: Config, ledger: Ledger): void {
    this.apis = apisOf(config, ledger);
  }

  listNodes(zone: string, api: Api): Promise<TpuNode[]> {
    return this[api].listNodes(zone);
  }

  listFailedCreates(zone: string, api: Api): Promise<FailedCreate[]> {
    return this[api].listFailedCreates(zone);
  }

  listDeletes(zone: string, api: Api): Promise<Located[]> {
    return this[api].listDeletes(zone);
  }

  listRequests(zone: string): Promise<QueuedRequest[]> {
    return this.tpu.listRequests(zone);
  }

  getRequest(at: Located): Promise<QueuedRequest | undefined> {
    return this.tpu.getRequest(at);
  }

  deleteRequest(at: Located, force: boolean): Promise<Operation> {
    return this.tpu.deleteRequest(at, force);
  }

  getNode(at: Located): Promise<TpuNode | undefined> {
    return this.of(at).getNode(at);
  }

  deleteNode(at: Located): Promise<Operation> {
    return this.of(at).deleteNode(at);
  }

  patchNode(at: Located, fields: Pick<TpuNode, "labels" | "metadata">): Promise<void> {
    return this.of(at).patchNode(at, fields);
  }

  pulses(node: TpuNode): Promise<(string | undefined)[]> {
    return this.of(node).pulses(node);
  }

  hostKeys(node: TpuNode, worker?: number, wrong?: string): Promise<(string | undefined)[]> {
    return this.of(node).hostKeys(node, worker, wrong);
  }

  vmNames(node: TpuNode): Promise<(string | undefined)[]> {
    return this.of(node).vmNames(node);
  }

  private of({ name }: Located): SliceApi {
    return this[this.apis.ofNode(name)];
  }
}
