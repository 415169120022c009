// What `bootstrap` has given a fleet, read from the state of its stack, which anyone who can run `up` can read.
import { basename } from "node:path";
import { z } from "zod";
import type { Google } from "../cloud/google.ts";
import { ifForbidden, othersNats } from "../cloud/project.ts";
import { type FleetIdentity, setupName } from "../fleet/setup/names.ts";
import { isAmong, type Need, needsOf, type SetupConfig } from "../fleet/setup/needs.ts";
import { runPulumi } from "./pulumi.ts";
import { outputOf } from "./spawn.ts";

/** After a refresh, the provider may have put a link where a name was given. */
const lastPart = z
  .string()
  .default("")
  .transform((link) => basename(link));
const inputsSchema = z.object({
  project: lastPart,
  name: lastPart,
  role: lastPart,
  serviceAccountId: lastPart,
  bucket: lastPart,
  network: lastPart,
  region: lastPart,
  sourceRanges: z.array(z.string()).nullish(),
});
const resourceSchema = z.object({ type: z.string(), inputs: inputsSchema.prefault({}) });
const exportSchema = z.object({ deployment: z.object({ resources: z.array(resourceSchema).nullish() }).nullish() });
type Resource = z.infer<typeof resourceSchema>;

export async function readGiven({ pulumiProject, stack }: FleetIdentity, backend?: string): Promise<Need[]> {
  const args = ["stack", "export", "--stack", `organization/${pulumiProject}-setup/${stack}-bootstrap`];
  const result = await runPulumi(args, { env: backend ? { PULUMI_BACKEND_URL: backend } : {} });
  if (!result.ok && result.stderr.includes("no stack named")) return [];
  const resources = exportSchema.parse(JSON.parse(outputOf(args, result))).deployment?.resources ?? [];
  return resources.flatMap((resource) => [...givenBy(resource, resources)]);
}

function* givenBy({ type, inputs }: Resource, all: readonly Resource[]): Generator<Need> {
  const { network, region, role } = inputs;
  if (type.endsWith(":Account")) yield { kind: "project", name: inputs.project };
  if (role === "compute.instanceAdmin.v1") yield { kind: "compute" };
  if (role === "iap.tunnelResourceAccessor") yield { kind: "iap" };
  if (role === "iam.serviceAccountUser") yield { kind: "account", name: inputs.serviceAccountId };
  if (role === "storage.objectViewer") yield { kind: "bucket", name: inputs.bucket };
  if (type.endsWith(":Firewall")) yield { kind: "network", network };
  for (const from of inputs.sourceRanges ?? []) yield { kind: "ssh", network, from };
  const isItsNat = (other: Resource): boolean =>
    other.type.endsWith(":RouterNat") && other.inputs.name === inputs.name && other.inputs.region === region;
  if (type.endsWith(":Router") && all.some(isItsNat)) yield { kind: "nat", network, region };
}

/** Also the NATs that the config needs and others have made. Someone who may not list those is trusted to have them. */
export async function readAvailable(google: Google, fleet: FleetIdentity, config: SetupConfig): Promise<Need[]> {
  const given = await readGiven(fleet);
  const nats = needsOf(config, fleet.project).filter((need) => need.kind === "nat" && !isAmong(need, given));
  return [...given, ...(await othersNats(google, setupName(fleet), nats).catch(ifForbidden(nats)))];
}
