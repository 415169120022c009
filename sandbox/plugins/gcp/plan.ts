import {
  changesBetween,
  filterEntries,
  isObject,
  omit,
  type Path,
  type Properties,
  parsePath,
  pick,
  UNKNOWN,
  unknowns,
  valueAt,
} from "../properties.ts";
import type { Diff, Revision } from "../resource.ts";
import { FIXED_INPUTS, INPUTS, isAutoNamed } from "./inputs.ts";
import { ATTRIBUTION_LABEL, mapOf, REPORTED, withoutZeros } from "./node.ts";
import type { Settings } from "./settings.ts";

type LabelSettings = Pick<Settings, "defaultLabels" | "addsAttributionLabel">;

const PLANNED = [...INPUTS, "effectiveLabels", "pulumiLabels"];
/** Leaving one of these out accepts whatever the node has. */
const SERVER_FILLED = ["project", "zone", "acceleratorType", "acceleratorConfig", "cidrBlock"];
const SERVER_FILLED_BLOCKS = ["networkConfig", "serviceAccount"];
const PUBSUB_SCOPE = "https://www.googleapis.com/auth/pubsub";

/** The outputs that a new node should have, as far as its inputs decide them. */
export function planCreate(inputs: Properties, settings: LabelSettings): Properties {
  const planned = plan({}, inputs, settings, settings.addsAttributionLabel);
  return planned.acceleratorConfig ? planned : { acceleratorType: "v2-8", ...planned };
}

export function previewCreate(inputs: Properties, settings: LabelSettings): Properties {
  return {
    ...unknowns([...SERVER_FILLED, ...SERVER_FILLED_BLOCKS, ...REPORTED, "networkEndpoints"]),
    ...planCreate(inputs, settings),
  };
}

/** The outputs that an existing node should have. */
export function planUpdate({ outputs, news, ignoreChanges }: Revision, settings: LabelSettings): Properties {
  const keepIgnored = (properties: Properties): Properties =>
    ignoreChanges
      .map(parsePath)
      .reduce((kept, path) => withValue(kept, path, valueAt(outputs, path)) as Properties, properties);
  const attributed = settings.addsAttributionLabel && ATTRIBUTION_LABEL in mapOf(outputs.effectiveLabels);
  return { ...omit(outputs, PLANNED), ...keepIgnored(plan(outputs, keepIgnored(news), settings, attributed)) };
}

/** Compares with the stored outputs, not the old inputs, so whatever the server respells is a change. */
export function diffVm(revision: Revision, settings: LabelSettings): Diff {
  const comparable = (outputs: Properties): Properties => withoutZeros(pick(outputs, PLANNED));
  const changes = changesBetween(comparable(revision.outputs), comparable(planUpdate(revision, settings))).map(
    (change) => ({ ...change, replaces: FIXED_INPUTS.includes(String(change.path[0])) }),
  );
  return { changes, deleteBeforeReplace: changes.some((change) => change.replaces) && !isAutoNamed(revision.news) };
}

function plan(old: Properties, news: Properties, settings: LabelSettings, attributed: boolean): Properties {
  const wanted = withoutZeros(pick(news, INPUTS));
  const planned: Properties = {
    deletionPolicy: "DELETE",
    ...pick(old, [...SERVER_FILLED, ...SERVER_FILLED_BLOCKS]),
    ...wanted,
    ...planLabels(old, wanted.labels, {
      ...(attributed && { [ATTRIBUTION_LABEL]: "true" }),
      ...settings.defaultLabels,
    }),
  };
  const { networkConfig, networkConfigs, serviceAccount, dataDisks } = wanted;
  if (networkConfig) planned.networkConfig = planNetwork(old.networkConfig, networkConfig);
  if (Array.isArray(networkConfigs)) {
    planned.networkConfigs = networkConfigs.map((one, i) => planNetwork(valueAt(old, ["networkConfigs", i]), one));
  }
  if (isObject(serviceAccount)) planned.serviceAccount = planServiceAccount(mapOf(old.serviceAccount), serviceAccount);
  if (Array.isArray(dataDisks)) {
    planned.dataDisks = dataDisks.map((disk) => (isObject(disk) ? { mode: "READ_WRITE", ...disk } : disk));
  }
  return planned;
}

/** Labels that someone else put on the node stay. Those that the program once set, and no longer does, go. */
function planLabels(old: Properties, labels: unknown, defaults: Properties): Properties {
  if (labels === UNKNOWN) return unknowns(["pulumiLabels", "effectiveLabels"]);
  const pulumiLabels = { ...defaults, ...mapOf(labels) };
  const foreign = omit(mapOf(old.effectiveLabels), Object.keys(mapOf(old.pulumiLabels)));
  return { pulumiLabels, effectiveLabels: { ...foreign, ...pulumiLabels } };
}

function planNetwork(old: unknown, wanted: unknown): unknown {
  return isObject(wanted) ? { ...pick(mapOf(old), ["network", "subnetwork"]), ...wanted } : wanted;
}

function planServiceAccount(old: Properties, wanted: Properties): Properties {
  const ownScopes = ({ scopes }: Properties): unknown =>
    Array.isArray(scopes) ? scopes.filter((scope) => scope !== PUBSUB_SCOPE) : scopes;
  const sameScopes = old.scopes !== undefined && changesBetween(ownScopes(old), ownScopes(wanted)).length === 0;
  return { ...old, ...(sameScopes ? omit(wanted, ["scopes"]) : wanted) };
}

function withValue(parent: unknown, [key, ...rest]: Path, value: unknown): unknown {
  if (key === undefined) return value;
  if (parent === undefined && value === undefined) return undefined;
  const child = withValue(valueAt(parent, [key]), rest, value);
  if (typeof key === "string") return filterEntries({ ...mapOf(parent), [key]: child }, (_, one) => one !== undefined);
  return Object.assign(Array.isArray(parent) ? [...parent] : [], { [key]: child }).filter((one) => one !== undefined);
}
