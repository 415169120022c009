// The `matrix` of a role.
import { list, map, textOrEmpty } from "./fields.ts";

const grid = map(
  /^(?!FLEET_)[A-Za-z_]\w*$/,
  "name a variable with letters, digits and _; FLEET_ names are set by the fleet",
  list(textOrEmpty).refine((values) => values.length > 0, "give it at least one value, or remove it"),
).refine((variables) => Object.keys(variables).length > 0, "name a variable and its values, as in LR: [0.1, 0.01]");

export const matrix = list(grid).refine((grids) => grids.length > 0, "give it at least one point, or remove it");
