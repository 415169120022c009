// The types and names of the fleet's resources. Changing one would replace what users have.
import { commandName } from "../fleet/applied.ts";

export const types = {
  fleet: "tpu-fleet:index:Fleet",
  slice: "tpu-fleet:index:TpuSlice",
  host: "tpu-fleet:index:Host",
  request: "tpu-fleet:index:QueuedRequest",
  records: "tpu-fleet:index:Records",
  ledger: "tpu-fleet:index:Ledger",
  published: "tpu-fleet:index:Published",
  vm: "gcp:tpu/v2Vm:V2Vm",
  group: "gcp:compute/instanceGroupManager:InstanceGroupManager",
  template: "gcp:compute/instanceTemplate:InstanceTemplate",
  policy: "gcp:compute/resourcePolicy:ResourcePolicy",
  provider: "pulumi:providers:gcp",
  remote: "command:remote:Command",
  local: "command:local:Command",
} as const;

/** What stands for a slice's node, in either API. */
export const nodeTypes: readonly string[] = [types.vm, types.group];
/** What a group is made from. They are named `SLICE.VERSION`. */
export const partTypes: readonly string[] = [types.template, types.policy];

export const sweepUrnEnd = `${types.fleet}$${types.local}::sweep`;
const underOurComponents = `${types.fleet}$tpu-fleet:`;

/** The provider's settings that say as whom it calls Google. */
export const loginSettings = [
  "accessToken",
  "credentials",
  "externalCredentials",
  "impersonateServiceAccount",
  "impersonateServiceAccountDelegates",
  "billingProject",
  "userProjectOverride",
];

export const isDefaultProvider = (urn: string): boolean => /::default(_[\d_]+)?$/.test(urn);

/** Whether the Fleet made it, which a user's own child of the Fleet is not. */
export const isInFleet = (urn: string): boolean => urn.includes(underOurComponents) || urn.endsWith(sweepUrnEnd);
/** The same, as URN patterns. */
export const fleetPatterns = [`**${underOurComponents}**`, `**${sweepUrnEnd}`];

interface RepairTarget {
  readonly slice: string;
  readonly pod: boolean;
  /** Whether Pulumi may touch the TPU itself. */
  readonly node: boolean;
}

/**
 * URN patterns for a repair. A healthy TPU is never among them, nor is its parent,
 * so whatever has become of the program's source, a repair cannot delete it.
 */
export function targetPatterns({ slice, pod, node }: RepairTarget): string[] {
  const hosts = pod ? `${slice}-w*` : slice;
  const onHosts = [`**$${types.host}::${hosts}`, `**$${types.host}$${types.remote}::${commandName(hosts, "*")}`];
  if (!node) return onHosts;
  const itself = [types.slice, `${types.slice}$gcp:*/*:*`, types.request, `${types.request}$${types.local}`];
  return [...onHosts, ...itself.map((type) => `**$${type}::${slice}`), `**$${types.slice}$gcp:compute/*:*::${slice}.*`];
}
