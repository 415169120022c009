import { z } from "zod";
import { projectFromEnvironment } from "../cloud/google.ts";
import { ownerOf } from "../fleet/cloud.ts";
import { UserError } from "../fleet/errors.ts";
import { backendIdentity } from "./location.ts";
import { askPulumi } from "./pulumi.ts";
import type { StackState } from "./state.ts";

/** Where a stack's nodes may be, and the label that they carry. */
const holdingsSchema = z.object({ project: z.string(), owner: z.string(), zones: z.array(z.string()) });
export type Holdings = z.infer<typeof holdingsSchema>;

const configSchema = z.record(
  z.string(),
  z.object({ value: z.string().optional(), objectValue: z.unknown().optional() }),
);
const quotaSchema = z.record(z.string(), z.object({ zone: z.union([z.string(), z.array(z.string())]) }));

/** From the state; or from the config when the state is empty, since nodes can outlive it. */
export async function holdingsOf(state: StackState, stack: string): Promise<Holdings> {
  if (state.sweep) return holdingsSchema.parse(JSON.parse(state.sweep));
  const config = configSchema.parse(JSON.parse(await askPulumi(["config", "--json", "--stack", stack])));
  const project = config["gcp:project"]?.value ?? projectFromEnvironment();
  const quota = quotaSchema.safeParse(config["tpu-fleet:quota"]?.objectValue).data;
  if (!project || !quota)
    throw new UserError("This stack has no fleet, and no gcp:project and tpu-fleet:quota to look for strays by.");

  const fullName = await askPulumi(["stack", "--show-name", "--fully-qualify-stack-names", "--stack", stack]);
  const [organization = "", pulumiProject = "", name = ""] = fullName.trim().split("/");
  const owner = ownerOf(await backendIdentity(), organization, pulumiProject, name);
  const zones = Object.values(quota).flatMap(({ zone }) => zone);
  return { project, owner, zones: [...new Set(zones.map((zone) => zone.trim().toLowerCase()))] };
}
