import { readFileSync } from "node:fs";
import { join } from "node:path";
import { packageRoot } from "../../host/package-root.ts";

/** A file of templates/, with each `__KEY__` replaced by its value as a YAML string. */
export function template(file: string, values: Readonly<Record<string, string>> = {}): string {
  const text = readFileSync(join(packageRoot, "templates", file), "utf8");
  return text.replace(/__([A-Z]+)__/g, (_, key: string) => JSON.stringify(values[key.toLowerCase()]));
}
