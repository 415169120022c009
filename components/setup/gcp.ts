// Loaded only when a set-up component is made: every repair loads this package, and would wait 0.1 s for them.
import { createRequire } from "node:module";

interface Services {
  compute: typeof import("@pulumi/gcp/compute/index.js");
  projects: typeof import("@pulumi/gcp/projects/index.js");
  secretmanager: typeof import("@pulumi/gcp/secretmanager/index.js");
  serviceaccount: typeof import("@pulumi/gcp/serviceaccount/index.js");
  storage: typeof import("@pulumi/gcp/storage/index.js");
}

export const gcp = <Name extends keyof Services>(service: Name): Services[Name] =>
  createRequire(import.meta.url)(`@pulumi/gcp/${service}/index.js`);
