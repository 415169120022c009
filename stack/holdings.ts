import { z } from "zod";
import { projectFromEnvironment } from "../cloud/google.ts";
import type { Store } from "../control/ports.ts";
import { plannedZones } from "../control/stored-plan.ts";
import { apiSpelling } from "../fleet/accelerators.ts";
import { ownerOf } from "../fleet/cloud.ts";
import { UserError } from "../fleet/errors.ts";
import { nextLaunchName } from "./launch-name.ts";
import { backendIdentity } from "./location.ts";
import { projectName } from "./project.ts";
import { askPulumi } from "./pulumi.ts";
import type { StackState, Sweep } from "./state.ts";

/** Where a stack's nodes may be, and the label that they carry. */
export type Holdings = Omit<Sweep, "stack">;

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

export const configOf = async (stack: string): Promise<z.infer<typeof configSchema>> =>
  configSchema.parse(JSON.parse(await askPulumi(["config", "--json", "--stack", stack])));

export async function ownerByName(stack: string, launchName: string): Promise<string> {
  const fullName = await askPulumi(["stack", "--show-name", "--fully-qualify-stack-names", "--stack", stack]);
  const [organization = "", pulumiProject = ""] = fullName.trim().split("/");
  return ownerOf(await backendIdentity(), organization, pulumiProject, launchName);
}

/** The plans name zones too: a run that was killed may have created nodes in one that the state has not heard of. */
export async function holdingsOf({ sweep }: StackState, stack: string, store: Store): Promise<Holdings> {
  const holdings = sweep ?? (await configuredHoldings(stack));
  const all = [holdings, ...(await plannedZones(store))];
  const every = (api: "zones" | "computeZones"): string[] => [...new Set(all.flatMap((each) => each[api]))];
  return { ...holdings, zones: every("zones"), computeZones: every("computeZones") };
}

/** For a state that is empty, since nodes can outlive it. */
async function configuredHoldings(stack: string): Promise<Holdings> {
  const config = await configOf(stack);
  const project = config["gcp:project"]?.value ?? projectFromEnvironment();
  const zones = zonesByApi(config["tpu-fleet:quota"]?.objectValue);
  if (!project || !zones)
    throw new UserError("This stack has no fleet, and no gcp:project and tpu-fleet:quota to look for strays by.");
  const owner = await ownerByName(stack, await nextLaunchName(await projectName(), stack));
  return { project, owner, names: [], ...zones };
}
