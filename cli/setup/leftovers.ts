// What a killed or failed run has made and the state does not hold. Names are fixed, so Google can be asked for each.
import { z } from "zod";
import type { Google } from "../../cloud/google.ts";
import { ifForbidden, rootOf } from "../../cloud/project.ts";
import { deleteSecret, deleteVms } from "../../cloud/watchdog-vm.ts";
import { parseJson } from "../../fleet/collections.ts";
import { emailOf } from "../../fleet/setup/names.ts";

const text = z.string().default("");
const inputsSchema = z.object({ name: text, accountId: text, region: text, secretId: text });
type Inputs = z.infer<typeof inputsSchema>;
const resourceSchema = z.object({ type: z.string(), inputs: inputsSchema.prefault({}) });
const previewSchema = z.object({
  steps: z.array(z.object({ op: z.string(), urn: z.string(), newState: resourceSchema.optional() })).default([]),
});

const namesSchema = z.array(z.object({ name: z.string() })).default([]);
const foundSchema = z.object({ items: namesSchema, nats: namesSchema });
/** By `TYPE::NAME`, the id by which to import a resource. */
type Imports = Record<string, string>;

/**
 * Clears the way for what `pulumi preview --json` would create. The watchdog's VM and secret hold nothing that is not
 * made again, so they are deleted. A running fleet may depend on anything else, so that is to be imported.
 */
export async function reclaim(google: Google, preview: string): Promise<Imports> {
  const imports: Imports = {};
  for (const { op, urn, newState } of parseJson(previewSchema.parse, preview)?.steps ?? []) {
    if (!newState || !op.startsWith("create")) continue;
    const { type, inputs } = newState;
    if (type.endsWith(":Instance")) await deleteVms(google, inputs.name);
    else if (type.endsWith(":Secret")) await deleteSecret(google, inputs.secretId);
    else if (op === "create") {
      // An API that is not enabled yet answers 403, and holds nothing.
      const id = await importId(google, type, inputs).catch(ifForbidden(undefined));
      if (id) imports[`${type}::${urn.split("::").at(-1)}`] = id;
    }
  }
  return imports;
}

/** Undefined if it does not exist. Enabling an API or adding a grant can simply be repeated. */
async function importId(google: Google, type: string, inputs: Inputs): Promise<string | undefined> {
  const { project } = google;
  const { name, region, accountId } = inputs;
  const ifAt = async (root: string, id: string): Promise<string | undefined> =>
    (await google.find(root + id)) === undefined ? undefined : id;
  const isListed = async (url: string, list: "items" | "nats"): Promise<boolean> =>
    foundSchema.parse((await google.find(url)) ?? {})[list].some((each) => each.name === name);
  const router = `projects/${project}/regions/${region}/routers/${name}`;

  switch (type.split(":").at(-1)) {
    case "Account":
      return ifAt(rootOf("IAM"), `projects/${project}/serviceAccounts/${emailOf(accountId, project)}`);
    case "Bucket": {
      // Buckets' names are global, and a stranger's must never be given the fleet's code.
      const query = new URLSearchParams({ project, prefix: name });
      return (await isListed(`${rootOf("STORAGE")}b?${query}`, "items")) ? name : undefined;
    }
    case "Firewall":
      return ifAt(rootOf("COMPUTE"), `projects/${project}/global/firewalls/${name}`);
    case "Router":
      return ifAt(rootOf("COMPUTE"), router);
    case "RouterNat":
      return (await isListed(rootOf("COMPUTE") + router, "nats")) ? `${router}/${name}` : undefined;
    default:
      return undefined;
  }
}
