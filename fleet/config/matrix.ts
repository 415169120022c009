// The `matrix` of a role.
import { z } from "zod";
import { mostPoints, sizeOf } from "../matrix.ts";
import { list, map, textOrEmpty } from "./fields.ts";

const grid = map(
  /^(?!FLEET_)[A-Za-z_]\w*$/,
  "name a variable with letters, digits and _; FLEET_ names are set by the fleet",
  list(textOrEmpty).refine((values) => values.length > 0, "give it at least one value, or remove it"),
).refine((variables) => Object.keys(variables).length > 0, "name a variable and its values, as in LR: [0.1, 0.01]");

export const matrix = list(grid).check(
  z.superRefine((grids, context) => {
    const [size, most] = [sizeOf(grids), mostPoints].map((n) => n.toLocaleString("en-US"));
    if (grids.length === 0) context.addIssue("give it at least one point, or remove it");
    if (sizeOf(grids) > mostPoints)
      context.addIssue(`its ${size} points are past the limit of ${most}; use fewer values`);
  }),
);
