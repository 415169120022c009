import type { Google } from "../../cloud/google.ts";
import { heldPermissions } from "../../cloud/project.ts";
import { ApiError, refusal } from "../../fleet/errors.ts";
import { lackedRights, type Rights } from "../../fleet/setup/rights.ts";

/** Names all that are lacked at once, where a run would fail on the first. A preview goes on without them. */
export async function checkRights(google: Google, wanted: Rights, confirmed: boolean): Promise<void> {
  let held: string[];
  try {
    held = await heldPermissions(google, Object.values(wanted).flat());
  } catch (error) {
    // In a new project, the API that answers this is among those that are yet to be enabled.
    if (!(error instanceof ApiError && /has not been used|is disabled/.test(error.message))) throw error;
    return console.error(`warning: your rights could not be checked. ${error.message}`);
  }
  const lacked = lackedRights(wanted, held).map((line) => `in ${google.project}, ${line}`);
  if (confirmed && lacked.length > 0) throw refusal(lacked);
  for (const line of lacked) console.error(`missing: ${line}`);
}
