import { serveProvider } from "../provider.ts";
import { localCommand } from "./local.ts";
import { remoteCommand } from "./remote.ts";
import { withSecrets } from "./secrets.ts";

const resources = {
  "command:local:Command": withSecrets(localCommand),
  "command:remote:Command": withSecrets(remoteCommand),
};
serveProvider(() => resources, { acceptsSecrets: true });
