// A fleet as the command line reaches it: its stack, its cloud and its hosts.
import { Dialer, type Target } from "../cloud/dialer.ts";
import { TpuApi } from "../cloud/tpu.ts";
import { type Cloud, lastSeenNodes, ownerLabel } from "../fleet/cloud.ts";
import { digest } from "../fleet/collections.ts";
import { UserError } from "../fleet/errors.ts";
import { layoutOf, nodePrefix } from "../fleet/layout.ts";
import type { Ledger, Order } from "../fleet/ledger.ts";
import { readState, type StackState } from "../stack/state.ts";
import { Journal } from "./journal.ts";

export class Session {
  readonly api: TpuApi;
  readonly dialer: Dialer;
  readonly journal: Journal;

  /** It takes over the token, the host keys and the bastion's connection of an `earlier` session on the same fleet. */
  constructor(
    readonly state: StackState,
    readonly ledger: Ledger,
    earlier?: Session,
  ) {
    const { order } = ledger;
    const access = ({ config, privateKey, project }: Order): string => digest([config.ssh, privateKey, project]);
    const same = earlier && access(earlier.ledger.order) === access(order) ? earlier : undefined;
    if (!same) earlier?.dialer.close();
    this.api = same?.api ?? new TpuApi(order.project);
    this.dialer = same?.dialer ?? new Dialer(this.api, order, state.hostKeys);
    this.journal = earlier?.journal ?? new Journal(state.pulumiProject ?? "", ledger.stack);
  }

  /** Without a name, the selected stack. */
  static async open(stack: string | undefined): Promise<Session> {
    return Session.of(await readState(stack));
  }

  static of(state: StackState): Session {
    if (!state.ledger) throw new UserError("This stack has no fleet. Launch one with: tpu-fleet up --confirm");
    return new Session(state, state.ledger);
  }

  /** Every host of our slices that are READY, in fleet order. */
  targets(cloud: Cloud): Target[] {
    const { order, owner, slices } = this.ledger;
    const ready = [...cloud.nodes, ...lastSeenNodes(cloud)].filter(
      ({ state, labels }) => state === "READY" && labels[ownerLabel] === owner,
    );
    const nodes = new Map(ready.map((node) => [`${node.zone}/${node.name}`, node]));
    return [...layoutOf(order.config).values()].flatMap(({ name, hosts }) => {
      const node = nodes.get(`${slices[name]?.zone}/${nodePrefix(order.config)}${name}`);
      return node ? hosts.slice(0, node.workers.length).map((host) => ({ host, node })) : [];
    });
  }
}
