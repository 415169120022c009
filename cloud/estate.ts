// All that a stack may have in the cloud, found by its label. It needs no ledger, which a destroy deletes first.
import { disown } from "../control/removal.ts";
import { type Located, locationOf, nodePath } from "../fleet/cloud.ts";
import type { SliceApi } from "./api.ts";
import { ComputeApi } from "./compute/client.ts";
import { listOwned, type Owned, type SweepScope, sweep } from "./sweep.ts";
import { TpuApi } from "./tpu-api/client.ts";

export interface EstateScope extends SweepScope {
  readonly project: string;
  /** `zones` are those of the TPU API. */
  readonly computeZones?: readonly string[];
}

export class Estate {
  private readonly compute: ComputeApi;
  private readonly apis: [SliceApi, SweepScope][];

  constructor(private readonly scope: EstateScope) {
    const tpu = new TpuApi(scope.project);
    this.compute = new ComputeApi(tpu.google);
    this.apis = [
      [tpu, scope],
      [this.compute, { ...scope, zones: scope.computeZones ?? [] }],
    ];
  }

  /** The same, as if those nodes were protected. */
  without(nodes: readonly Located[]): Estate {
    const { project, guards = [] } = this.scope;
    const spared = nodes.map((node) => [nodePath(project, node), "protect"] as const);
    return new Estate({ ...this.scope, guards: new Map([...guards, ...spared]) });
  }

  async list(): Promise<Owned> {
    const all = await Promise.all(this.apis.map(([api, scope]) => listOwned(api, scope)));
    return {
      nodes: all.flatMap(({ nodes }) => nodes),
      requests: all.flatMap(({ requests }) => requests),
      others: all.flatMap(({ others }) => others),
      unread: all.flatMap(({ unread }) => unread),
    };
  }

  /** Takes the label off the nodes that have `retainOnDelete`. Once Pulumi has forgotten them, nothing else would tell. */
  async disownRetained(): Promise<void> {
    const { owner, guards } = this.scope;
    const retained = [...(guards ?? [])].flatMap(([path, guard]) =>
      guard === "retainOnDelete" ? locationOf(path) : [],
    );
    for (const [api, { zones }] of this.apis)
      for (const at of retained.filter(({ zone }) => zones.includes(zone))) {
        const node = await api.getNode(at);
        if (node) await disown(api, node, owner);
      }
  }

  /** An API that is in trouble does not keep the other's TPUs billing. */
  async sweep(say: (line: string) => void, signal?: AbortSignal): Promise<void> {
    const { owner, computeZones = [] } = this.scope;
    const results = await Promise.allSettled(this.apis.map(([api, scope]) => sweep(api, scope, say, signal)));
    for (const result of results) if (result.status === "rejected") throw result.reason;
    if (computeZones.length > 0) await this.compute.parts.sweep(owner, computeZones);
  }
}
