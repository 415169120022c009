// As much of the Compute Engine API as tpu-fleet calls.
import { withHttpCode } from "../cloud/errors.ts";
import type { Nodes } from "../cloud/nodes.ts";
import type { Conditions } from "../conditions.ts";
import type { Route } from "../http.ts";
import type { Collection } from "./collection.ts";
import { Groups } from "./groups.ts";
import { type InstanceBody, instanceCollection, type Machines } from "./instances.ts";
import { networkRoutes } from "./networks.ts";
import { ComputeOperations } from "./operations.ts";

export class ComputeApi {
  readonly operations = new ComputeOperations();
  readonly instances: Collection<InstanceBody>;

  private readonly groups: Groups;

  constructor(
    nodes: Nodes,
    private readonly conditions: Conditions,
    machines?: Machines,
  ) {
    this.instances = instanceCollection(this.operations, machines, ({ name }) => !conditions.has("unlisted", name));
    this.groups = new Groups(this.operations, { nodes, conditions, instances: this.instances });
  }

  routes(): Route[] {
    const { operations, instances, groups } = this;
    const routes = [...[operations, instances, groups].flatMap((each) => each.routes()), ...networkRoutes(operations)];
    return routes.map((route) => ({
      ...route,
      handle: (call) => {
        const { place = "" } = call.params;
        if (this.conditions.has("unreachable", place)) throw withHttpCode(503, `The zone '${place}' is unavailable.`);
        groups.sync();
        return route.handle(call);
      },
    }));
  }
}
