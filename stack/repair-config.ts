// Pulumi sets the provider up from the stack's file, and the watchdog's own may be old, half edited or absent.
import { basename } from "node:path";
import { isMap, isScalar, parseDocument } from "yaml";
import { isRecord } from "../fleet/collections.ts";
import { configFiles } from "./config-files.ts";
import { projectRoot } from "./project.ts";
import { loginSettings } from "./resources.ts";

type Settings = Readonly<Record<string, unknown>>;

/** Each machine has its own login and its own way to Google, and the last two are not config. */
const notCarried = [...loginSettings, "tpuV2CustomEndpoint", "version", "pluginDownloadURL"];

/** The text of a stack's file, with the `gcp:*` settings that the provider last had in place of its own, if it can be read. */
export function withProviderSettings(text: string, settings: Settings): string | undefined {
  const file = parseDocument(text);
  if (file.errors.length > 0) return undefined;
  if (!isMap(file.get("config"))) file.set("config", file.createNode({}));
  const config = file.get("config");
  if (!isMap(config)) return undefined;
  // A secret must not be written out, so the file's own stays.
  const isSecret = (value: unknown): boolean => isRecord(value) && "plaintext" in value;
  const isCarried = (key: string): boolean =>
    !notCarried.includes(key) && !key.startsWith("__") && !isSecret(settings[key]);
  config.items = config.items.filter(({ key }) => {
    const name = /^gcp:(.*)/.exec(String(isScalar(key) ? key.value : key))?.[1];
    return name === undefined || !isCarried(name);
  });
  for (const [key, value] of Object.entries(settings))
    if (isCarried(key)) config.set(`gcp:${key}`, typeof value === "string" ? value : JSON.stringify(value));
  return file.toString({ lineWidth: 0 });
}

/** The text of the stack's file on this machine. */
export function readStackFile(stack: string): string {
  const root = projectRoot();
  return configFiles(root, basename(stack)).stack.text;
}

/** The last `up`'s stack file, with this machine's login. */
export function repairConfig(local: string, stored: string | undefined, settings: Settings): string | undefined {
  const [file, own] = [parseDocument(stored || local), parseDocument(local)];
  if (file.errors.length > 0) return undefined;
  for (const path of isMap(file.get("config")) ? notCarried.map((key) => ["config", `gcp:${key}`]) : []) {
    if (own.hasIn(path)) file.setIn(path, own.getIn(path));
    else if (own.errors.length === 0) file.deleteIn(path);
  }
  return withProviderSettings(file.toString({ lineWidth: 0 }), settings);
}
