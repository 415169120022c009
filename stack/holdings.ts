import { z } from "zod";
import { projectFromEnvironment } from "../cloud/google.ts";
import { apiSpelling } from "../fleet/accelerators.ts";
import { ownerOf } from "../fleet/cloud.ts";
import { UserError } from "../fleet/errors.ts";
import { backendIdentity } from "./location.ts";
import { askPulumi } from "./pulumi.ts";
import type { StackState } from "./state.ts";

/** Where a stack's nodes may be, and the label that they carry. */
const holdingsSchema = z.object({
  project: z.string(),
  owner: z.string(),
  zones: z.array(z.string()),
  computeZones: z.array(z.string()).default([]),
});
export type Holdings = z.infer<typeof holdingsSchema>;

const configSchema = z.record(
  z.string(),
  z.object({ value: z.string().optional(), objectValue: z.unknown().optional() }),
);
const word = z.string().trim().toLowerCase();
const quotaSchema = z.record(
  z.string(),
  z.object({ zone: z.union([word, z.array(word)]), api: word.catch(""), acceleratorType: word.catch("") }),
);

/** By the pools as they are written, which need not pass every check. Undefined if they name no zones. */
export function zonesByApi(written: unknown): Pick<Holdings, "zones" | "computeZones"> | undefined {
  const quota = quotaSchema.safeParse(written).data;
  const zonesOf = (inCompute: boolean): string[] => {
    const pools = Object.values(quota ?? {}).filter(
      ({ api, acceleratorType }) =>
        inCompute === (api === "compute" || apiSpelling(acceleratorType).startsWith("tpu7x")),
    );
    return [...new Set(pools.flatMap(({ zone }) => zone))];
  };
  return quota && { zones: zonesOf(false), computeZones: zonesOf(true) };
}

/** What the state's sweep would look through. */
export const sweptBy = ({ sweep }: StackState): Holdings | undefined =>
  sweep ? holdingsSchema.parse(JSON.parse(sweep)) : undefined;

/** From the state; or from the config when the state is empty, since nodes can outlive it. */
export async function holdingsOf(state: StackState, stack: string): Promise<Holdings> {
  const swept = sweptBy(state);
  if (swept) return swept;
  const config = configSchema.parse(JSON.parse(await askPulumi(["config", "--json", "--stack", stack])));
  const project = config["gcp:project"]?.value ?? projectFromEnvironment();
  const zones = zonesByApi(config["tpu-fleet:quota"]?.objectValue);
  if (!project || !zones)
    throw new UserError("This stack has no fleet, and no gcp:project and tpu-fleet:quota to look for strays by.");

  const fullName = await askPulumi(["stack", "--show-name", "--fully-qualify-stack-names", "--stack", stack]);
  const [organization = "", pulumiProject = "", name = ""] = fullName.trim().split("/");
  const owner = ownerOf(await backendIdentity(), organization, pulumiProject, name);
  return { project, owner, ...zones };
}
