// A slice's template and policy. They cost nothing and hold nothing, but are in the way of a namesake.
import pLimit from "p-limit";
import { regionOf } from "../../fleet/accelerators.ts";
import { readOwner } from "./mark.ts";
import { type ComputeRest, finish } from "./rest.ts";
import { groupSchema, partSchema } from "./wire.ts";

export const templates = "global/instanceTemplates";
export const policiesIn = (zone: string): string => `regions/${regionOf(zone)}/resourcePolicies`;

export class Parts {
  constructor(private readonly rest: ComputeRest) {}

  async delete(path: string): Promise<void> {
    await finish(await this.rest.delete(path));
  }

  /** All of this owner's, but for those of a group that is still there. */
  async sweep(owner: string, zones: readonly string[]): Promise<void> {
    const groups = await Promise.all(
      zones.map((zone) => this.rest.list(`zones/${zone}/instanceGroupManagers`, groupSchema)),
    );
    // A slice's template and policy have one name.
    const inUse = new Set(groups.flat().map(({ template }) => template));
    for (const collection of new Set([templates, ...zones.map(policiesIn)])) {
      const parts = await this.rest.list(collection, partSchema);
      const due = parts.filter(({ name, description }) => readOwner(description) === owner && !inUse.has(name));
      await pLimit(16).map(due, ({ name }) => this.delete(`${collection}/${name}`));
    }
  }
}
