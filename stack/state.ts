// Reads what the fleet needs to know out of the stack's state.
import { z } from "zod";
import { Google } from "../cloud/google.ts";
import { hostKeyId } from "../cloud/ssh/dialer.ts";
import type { FleetState } from "../control/ports.ts";
import { readPlan } from "../control/stored-plan.ts";
import { groupBy, isRecord } from "../fleet/collections.ts";
import type { Guard, Guards } from "../fleet/guards.ts";
import { ledgerVersion, openLedger } from "../fleet/ledger.ts";
import { publishedSchema } from "../fleet/published.ts";
import { findBackend } from "./location.ts";
import { migrate, type OldState } from "./migrations.ts";
import { exportState } from "./pulumi.ts";
import { isDefaultProvider, isInFleet, nodeTypes, partTypes, sweepUrnEnd, types } from "./resources.ts";
import { storeOf } from "./store.ts";

const properties = z.record(z.string(), z.unknown());
const exportSchema = z.object({
  deployment: z
    .object({
      resources: z
        .array(
          z.object({
            urn: z.string(),
            type: z.string(),
            id: z.string().optional(),
            parent: z.string().optional(),
            provider: z.string().optional(),
            delete: z.boolean().optional(),
            pendingReplacement: z.boolean().optional(),
            protect: z.boolean().optional(),
            retainOnDelete: z.boolean().optional(),
            inputs: properties.optional(),
            outputs: properties.optional(),
          }),
        )
        .nullish(),
      pending_operations: z.array(z.unknown()).nullish(),
    })
    .nullish(),
});

/** The input of the Commands that a destroy deletes, so stored states hold it. Only the sweep's has the lists. */
export const sweepSchema = z.object({
  project: z.string(),
  owner: z.string(),
  /** `ORGANIZATION/PROJECT/LAUNCH-NAME`. */
  stack: z.string(),
  zones: z.array(z.string()).default([]),
  computeZones: z.array(z.string()).default([]),
  names: z.array(z.string()).default([]),
});
export type Sweep = z.infer<typeof sweepSchema>;

/** A template or a policy of a slice's. */
export interface Part {
  readonly type: string;
  readonly version: string;
}

export interface StackState extends FleetState {
  readonly pulumiProject?: string;
  readonly fleetUrn?: string;
  /** The input of the sweep's Command, which outlasts the ledger in a destroy. */
  readonly sweep?: Sweep;
  /** More than one while it is being replaced. */
  readonly sweeps: number;
  /** The URN of the provider that its TPUs were made with. */
  readonly providerUrn?: string;
  /** The `gcp:*` config of the last run that used the default provider. */
  readonly providerSettings?: Readonly<Record<string, unknown>>;
  readonly guards: Guards;
  /** The URNs of the fleet's resources that have `protect`, for which Pulumi refuses a destroy. */
  readonly protectedUrns: readonly string[];
  /** The slices whose node has `protect` although its component has not, as `pulumi state protect` leaves it. */
  readonly protectedByHand: ReadonlySet<string>;
  /** The slices whose node has `retainOnDelete`, with or without `protect`. */
  readonly retained: ReadonlySet<string>;
  /** By slice. */
  readonly parts: ReadonlyMap<string, readonly Part[]>;
  /** The names of the Commands that a destroy deletes before the sweep. */
  readonly hooks: ReadonlySet<string>;
  /** Paths of nodes whose replacement was begun and not finished. */
  readonly halfReplaced: readonly string[];
  /** The program has resources of its own, beside the fleet. */
  readonly hasNeighbours: boolean;
  /** A run was cut short, and left marks that would trip up the next. */
  readonly needsMending: boolean;
}

export async function readState(stack: string | undefined): Promise<StackState> {
  const [exported] = await Promise.all([exportState(stack), findBackend()]);
  return openState(exported);
}

/** The state, with the Store's plan in place of its own copy. */
export async function openState(exported: string): Promise<StackState> {
  const { old, ...state } = parseState(exported);
  const { ledger: copy, pulumiProject = "" } = state;
  if (!copy) return state;
  const store = await storeOf(pulumiProject, copy, new Google(copy.desired.project));
  return { ...state, ledger: await readPlan(store, old ? await migrate(old, store) : copy) };
}

type Deployment = z.infer<typeof exportSchema>["deployment"];

function sweepOf(deployment: Deployment): Sweep | undefined {
  const stdin = deployment?.resources?.find((each) => each.urn.endsWith(sweepUrnEnd) && !each.delete)?.inputs?.stdin;
  return typeof stdin === "string" ? sweepSchema.parse(JSON.parse(stdin)) : undefined;
}

export const sweepIn = (exported: string): Sweep | undefined =>
  sweepOf(exportSchema.parse(JSON.parse(exported)).deployment);

export function parseState(exported: string): StackState & { readonly old?: OldState } {
  const { deployment } = exportSchema.parse(JSON.parse(exported));
  const resources = (deployment?.resources ?? []).filter((resource) => !resource.delete);
  const ofType = (type: string): typeof resources => resources.filter((resource) => resource.type === type);
  const nameOf = (urn: string): string => urn.slice(urn.lastIndexOf("::") + 2);

  const [commands, hostKeys, outputs] = [
    new Map<string, string>(),
    new Map<string, string>(),
    new Map<string, string>(),
  ];
  for (const { urn, inputs, outputs: printed } of ofType(types.remote).filter(({ urn }) => urn.includes(types.host))) {
    const [[host = "", step], node] = [nameOf(urn).split("."), String(reveal(inputs?.triggers))];
    commands.set(nameOf(urn), node);
    if (step !== "init") continue;
    const connection = reveal(inputs?.connection);
    if (isRecord(connection)) hostKeys.set(hostKeyId(node, host), String(reveal(connection.hostKey)));
    outputs.set(host, String(reveal(printed?.stdout)));
  }

  const inSlices = (some: readonly string[]): typeof resources =>
    resources.filter(({ type, urn }) => some.includes(type) && urn.includes(types.slice));
  // A group's id is not spelt as a node's path is.
  const vms = inSlices(nodeTypes).map(({ id, ...vm }) => ({
    ...vm,
    id: id?.replace(/\/zones\/([^/]+)\/\w+/, "/locations/$1/nodes"),
  }));
  const parts = inSlices(partTypes).map(({ type, urn }) => {
    const [slice = "", version = ""] = nameOf(urn).split(".");
    return { slice, type, version };
  });
  const copy = Object.entries(ofType(types.ledger)[0]?.outputs ?? {}).map(([key, value]) => [key, reveal(value)]);
  const stored = Object.fromEntries(copy);
  const ledger = stored.version === undefined ? undefined : openLedger(stored);
  const needsMigrating = stored.version < ledgerVersion;
  const halfReplaced = vms.filter((vm) => vm.pendingReplacement).flatMap(({ id }) => id ?? []);
  const protectedUrns = resources.filter(({ urn, protect }) => protect && isInFleet(urn)).map(({ urn }) => urn);
  const isProtected = new Set<string | undefined>(protectedUrns);
  const guards = new Map<string, Guard>();
  for (const { id = "", protect, parent, retainOnDelete } of vms) {
    if (protect || isProtected.has(parent)) guards.set(id, "protect");
    else if (retainOnDelete) guards.set(id, "retainOnDelete");
  }
  const byHand = vms.filter(({ protect, parent }) => protect && !isProtected.has(parent));
  const hasNeighbours = resources.some(({ urn, type }) => !/^(pulumi|tpu-fleet):/.test(type) && !isInFleet(urn));
  return {
    ledger,
    needsMigrating,
    old: needsMigrating ? { stored, outputs } : undefined,
    stack: resources[0]?.urn.split("::")[0]?.replace("urn:pulumi:", ""),
    pulumiProject: resources[0]?.urn.split("::")[1],
    // A run that has renamed the Fleet has put the new one in the state by the time that it reads this.
    fleetUrn: ofType(types.slice)[0]?.parent ?? ofType(types.fleet)[0]?.urn,
    sweep: sweepOf(deployment),
    sweeps: (deployment?.resources ?? []).filter(({ urn }) => urn.endsWith(sweepUrnEnd)).length,
    providerUrn: vms[0]?.provider?.replace(/::[^:]*$/, ""),
    providerSettings: ofType(types.provider).findLast(({ urn }) => isDefaultProvider(urn))?.inputs,
    protectedByHand: new Set(byHand.map(({ urn }) => nameOf(urn))),
    retained: new Set(vms.flatMap(({ urn, retainOnDelete }) => (retainOnDelete ? nameOf(urn) : []))),
    hooks: new Set(ofType(types.local).flatMap(({ urn }) => (urn.includes(types.records) ? nameOf(urn) : []))),
    nodes: new Set(vms.flatMap(({ id }) => id ?? [])),
    slices: new Set(ofType(types.slice).map(({ urn }) => nameOf(urn))),
    parts: groupBy(parts, ({ slice }) => slice),
    hasNeighbours,
    published: hasNeighbours
      ? ofType(types.published).flatMap(({ outputs }) => publishedSchema.safeParse(outputs).data ?? [])
      : [],
    needsMending: halfReplaced.length > 0 || Boolean(deployment?.pending_operations?.length),
    guards,
    protectedUrns,
    commands,
    hostKeys,
    halfReplaced,
  };
}

/** An exported secret is a wrapper that holds its value as JSON. */
function reveal(value: unknown): unknown {
  return isRecord(value) && typeof value.plaintext === "string" ? JSON.parse(value.plaintext) : value;
}
