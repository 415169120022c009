import { messageOf } from "../../fleet/errors.ts";
import { secretsOf } from "../../fleet/secrets.ts";
import { readState } from "../../stack/state.ts";

/** For a command that needs no fleet. What it reads was masked when it was saved, by what was then known. */
export async function knownSecrets(stack: string): Promise<readonly string[]> {
  try {
    const { ledger } = await readState(stack);
    return ledger ? secretsOf(ledger.desired) : [];
  } catch (error) {
    console.error(`warning: only the secrets that were known when this was saved are masked: ${messageOf(error)}`);
    return [];
  }
}
