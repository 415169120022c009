// As much of the Compute Engine API as tpu-fleet calls. Every network exists, and no firewall rule is enforced.
import { z } from "zod";
import type { Route } from "../http.ts";
import { Collection, named } from "./collection.ts";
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

  constructor(machines?: Machines) {
    this.instances = instanceCollection(this.operations, machines);
  }

  routes(): Route[] {
    const { operations, instances } = this;
    const firewalls = new Collection(operations, { collection: "firewalls", scope: "global", body: firewallBody });
    const routers = new Collection(operations, { collection: "routers", scope: "regions", body: routerBody });
    return [
      ...[operations, instances, firewalls, routers].flatMap((each) => each.routes()),
      firewalls.patchRoute(),
      routers.patchRoute(),
    ];
  }
}
