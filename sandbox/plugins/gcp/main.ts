import { serveProvider } from "../provider.ts";
import { grantResources } from "./grants.ts";
import { groupResources } from "./groups.ts";
import { networkResources } from "./network.ts";
import { projectResources } from "./project.ts";
import { readSettings } from "./settings.ts";
import { vmResource } from "./vm.ts";

serveProvider((config) => {
  const settings = readSettings(config, process.env);
  return {
    "gcp:tpu/v2Vm:V2Vm": vmResource(settings),
    ...projectResources(settings),
    ...grantResources(settings),
    ...networkResources(settings),
    ...groupResources(settings),
  };
});
