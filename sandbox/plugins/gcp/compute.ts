// What the stand-ins for Compute Engine's resources share.
import { setTimeout as sleep } from "node:timers/promises";
import * as z from "zod";
import { type Properties, pick } from "../properties.ts";
import type { Resource, Step } from "../resource.ts";
import { send } from "./api.ts";
import { type RestKind, restResource } from "./rest.ts";
import { type Settings, settingsFor } from "./settings.ts";

const DEFAULT_TIMEOUT_MS = 20 * 60_000;
const LONGEST_POLL_MS = 500;

const operationSchema = z.object({
  selfLink: z.string(),
  status: z.string(),
  error: z.object({ errors: z.array(z.object({ message: z.string() })) }).optional(),
});

type Operation = z.infer<typeof operationSchema>;
type Request = Parameters<typeof send>[1];

export const getCompute = async (settings: Settings, path: string): Promise<Properties> =>
  z.looseObject({}).parse(await send(settingsFor(settings, "COMPUTE"), { method: "GET", path }));

/** Makes a call, and waits for its operation. Giving up cancels nothing. */
export async function changeCompute(settings: Settings, request: Request, step: Step): Promise<void> {
  await finishCompute(settings, await beginCompute(settings, request, step), step);
}

export async function beginCompute(
  settings: Settings,
  request: Request,
  { timeoutMs = DEFAULT_TIMEOUT_MS }: Step,
): Promise<Operation> {
  return operationSchema.parse(await send(settingsFor(settings, "COMPUTE"), { ...request, timeoutMs }));
}

export async function finishCompute(
  settings: Settings,
  begun: Operation,
  { timeoutMs = DEFAULT_TIMEOUT_MS }: Step,
): Promise<void> {
  const deadlineMs = Date.now() + timeoutMs;
  let operation = begun;
  for (let waitMs = 10; operation.status !== "DONE"; waitMs = Math.min(waitMs * 2, LONGEST_POLL_MS)) {
    if (Date.now() > deadlineMs) throw new Error("timeout while waiting for state to become 'DONE'");
    await sleep(waitMs);
    operation = operationSchema.parse(await getCompute(settings, operation.selfLink.replace(/^.*?(?=projects\/)/, "")));
  }
  if (operation.error) throw new Error(operation.error.errors.map(({ message }) => message).join("\n"));
}

interface ComputeKind<Inputs> extends Pick<RestKind<Inputs>, "inputs" | "computed" | "updatable" | "imported"> {
  /** The collection's path within the project, such as `global/firewalls`. */
  collection(inputs: Inputs): string;
  body(inputs: Inputs): object;
  /** From the API's answer; by default its `selfLink`. */
  outputs?(item: Properties): Properties;
}

/** Its id is its path, and an update is a PATCH of the whole body. */
export function computeResource<Inputs extends { name: string; project?: string }>(
  settings: Settings,
  { collection, body, outputs = (item) => pick(item, ["selfLink"]), ...kind }: ComputeKind<Inputs>,
): Resource {
  return restResource({
    computed: ["selfLink"],
    ...kind,
    async create(inputs, step) {
      const path = `projects/${inputs.project ?? settings.project}/${collection(inputs)}`;
      await changeCompute(settings, { method: "POST", path, body: body(inputs) }, step);
      return `${path}/${inputs.name}`;
    },
    read: async (id) => outputs(await getCompute(settings, id)),
    update: (path, inputs, step) => changeCompute(settings, { method: "PATCH", path, body: body(inputs) }, step),
    remove: (path, _, step) => changeCompute(settings, { method: "DELETE", path }, step),
  });
}
