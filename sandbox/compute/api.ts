// As much of the Compute Engine API as tpu-fleet calls. Every network exists, and no firewall rule is enforced.
import { z } from "zod";
import { withHttpCode } from "../cloud/errors.ts";
import type { Nodes } from "../cloud/nodes.ts";
import type { Conditions } from "../conditions.ts";
import type { Route } from "../http.ts";
import { Collection, named } from "./collection.ts";
import { Groups } from "./groups.ts";
import { type InstanceBody, instanceCollection, type Machines } from "./instances.ts";
import { ComputeOperations } from "./operations.ts";

const firewallBody = named.extend({
  network: z.string(),
  allowed: z.array(z.object({ IPProtocol: z.string(), ports: z.array(z.string()).optional() })).min(1),
});
const routerBody = named.extend({ network: z.string(), nats: z.array(named).optional() });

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
    const firewalls = new Collection(operations, { collection: "firewalls", scope: "global", body: firewallBody });
    const routers = new Collection(operations, { collection: "routers", scope: "regions", body: routerBody });
    const routes = [
      ...[operations, instances, groups, firewalls, routers].flatMap((each) => each.routes()),
      firewalls.patchRoute(),
      routers.patchRoute(),
    ];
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
