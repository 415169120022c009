import { messageOf } from "../../../fleet/errors.ts";
import type { Properties } from "../properties.ts";
import { type Found, HalfMade, type Resource, type Revision, type Step, type Stored } from "../resource.ts";
import { allowMissing, awaitOperation, send } from "./api.ts";
import { checkVm } from "./inputs.ts";
import {
  addressOf,
  importedInputs,
  mapOf,
  nodeId,
  parseNodeId,
  patchFor,
  refreshedInputs,
  toNode,
  toOutputs,
} from "./node.ts";
import { diffVm, planCreate, planUpdate, previewCreate } from "./plan.ts";
import type { Settings } from "./settings.ts";

const DEFAULT_TIMEOUT_MS = 20 * 60_000;

/** gcp.tpu.V2Vm. Its error messages are the real provider's, since callers have nothing else to go by. */
export function vmResource(settings: Settings): Resource {
  return {
    check: checkVm,
    diff: (revision) => diffVm(revision, settings),
    previewCreate: (inputs) => previewCreate(inputs, settings),
    previewUpdate: (revision) => planUpdate(revision, settings),
    create: (inputs, step) => create(settings, inputs, step).catch(reportIn(step)),
    read: (known, step) => read(settings, known).catch(reportIn(step)),
    update: (revision, step) => update(settings, revision, step).catch(reportIn(step)),
    delete: (stored, step) => remove(settings, stored, step).catch(reportIn(step)),
  };
}

/** Never looks at the node's state. If the operation fails or times out nothing is stored, though the node may yet come. */
async function create(settings: Settings, inputs: Properties, step: Step): Promise<Stored> {
  const { timeoutMs = DEFAULT_TIMEOUT_MS } = step;
  const planned = planCreate(inputs, settings);
  const address = addressOf({ project: settings.project, zone: settings.zone, ...planned });
  const operation = await send(settings, {
    method: "POST",
    path: `projects/${address.project}/locations/${address.zone}/nodes`,
    query: { nodeId: address.name },
    body: toNode(planned),
    timeoutMs,
  }).catch(failWith("Error creating Vm"));
  await awaitOperation(settings, operation, timeoutMs).catch(
    failWith("Error waiting to create Vm: Error waiting for Creating Vm"),
  );
  const id = nodeId(address);
  const outputs = await readBack(settings, id, planned).catch((error: unknown) => {
    throw new HalfMade(messageOf(error), { id, outputs: planned });
  });
  return { id, outputs };
}

/** A dead node is still a node. Only a 404 drops it from state. */
async function read(settings: Settings, known: Found): Promise<Found | undefined> {
  const id = nodeId(parseNodeId(known.id, settings));
  const outputs = await fetchOutputs(settings, id, known.outputs);
  if (!outputs) return undefined;
  const isImport = Object.keys(known.outputs).length === 0;
  return { id, outputs, inputs: isImport ? importedInputs(outputs) : refreshedInputs(known.inputs, outputs) };
}

async function update(settings: Settings, revision: Revision, step: Step): Promise<Properties> {
  const { timeoutMs = DEFAULT_TIMEOUT_MS } = step;
  const { id, outputs } = revision;
  const planned = planUpdate(revision, settings);
  const { mask, body } = patchFor(outputs, planned);
  if (mask.length > 0) {
    const request = { method: "PATCH", path: id, query: { updateMask: mask.join(",") }, body, timeoutMs } as const;
    const operation = await send(settings, request).catch(failWith(`Error updating Vm "${id}"`));
    await awaitOperation(settings, operation, timeoutMs).catch(failWith("Error waiting for Updating Vm"));
  }
  return readBack(settings, id, planned);
}

async function remove(settings: Settings, { id, outputs }: Stored, step: Step): Promise<void> {
  const { timeoutMs = DEFAULT_TIMEOUT_MS } = step;
  if (outputs.deletionPolicy === "ABANDON") return;
  if (outputs.deletionPolicy === "PREVENT") {
    throw new Error('cannot destroy TpuV2Vm without setting deletion_policy="DELETE"');
  }
  const operation = await send(settings, { method: "DELETE", path: id, timeoutMs })
    .catch(allowMissing)
    .catch(failWith("Error when reading or editing Vm"));
  if (operation) await awaitOperation(settings, operation, timeoutMs).catch(failWith("Error waiting for Deleting Vm"));
}

async function fetchOutputs(settings: Settings, id: string, known: Properties): Promise<Properties | undefined> {
  const node = await send(settings, { method: "GET", path: id })
    .catch(allowMissing)
    .catch(failWith(`Error when reading or editing TpuV2Vm "${id}"`));
  return node === undefined ? undefined : toOutputs(mapOf(node), parseNodeId(id, settings), known);
}

async function readBack(settings: Settings, id: string, planned: Properties): Promise<Properties> {
  const outputs = await fetchOutputs(settings, id, planned);
  if (!outputs) throw new Error(`TpuV2Vm "${id}" was gone by the time it was read back`);
  return outputs;
}

function failWith(prefix: string): (error: unknown) => never {
  return (error) => {
    throw new Error(`${prefix}: ${messageOf(error)}`);
  };
}

/** The Terraform bridge logs each error, and then reports it again as a list, even of one. */
function reportIn(step: Step | undefined): (error: unknown) => never {
  return (error) => {
    step?.log(
      "error",
      `  sdk-v2/provider2.go:571: sdk.helper_schema: ${messageOf(error)}: provider=google-beta@10.1.0`,
    );
    const list = `1 error occurred:\n\t* ${messageOf(error)}\n\n`;
    throw error instanceof HalfMade ? new HalfMade(list, error.stored) : new Error(list);
  };
}
