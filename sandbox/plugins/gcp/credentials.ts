import * as z from "zod";
import type { Settings } from "./settings.ts";

/** The token that was configured, or else that of the VM that this runs on. */
export async function tokenOf({ accessToken, metadataHost }: Settings): Promise<string> {
  if (accessToken) return accessToken;
  const url = `http://${metadataHost}/computeMetadata/v1/instance/service-accounts/default/token`;
  const response = await fetch(url, { headers: { "Metadata-Flavor": "Google" }, signal: AbortSignal.timeout(10_000) });
  if (!response.ok) throw new Error("no credentials: set GOOGLE_OAUTH_ACCESS_TOKEN or gcp:accessToken");
  return z.object({ access_token: z.string() }).parse(await response.json()).access_token;
}
