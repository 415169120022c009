import * as pulumi from "@pulumi/pulumi";
import { UserError } from "../fleet/errors.ts";

/** Longer than any run whose steps keep to their own limits. */
const deadlineMs = 3 * 3_600_000;

/**
 * Pulumi takes a program that ends early for one that wants less: it deletes all that was not yet declared, and
 * exits 0. Until `declare` is done, the timer keeps an idle process from ending, and the hook makes any exit a failure.
 */
export async function declareWholly<T>(declare: () => Promise<T>): Promise<T> {
  let hasThrown = false;
  const failExit = (code: number): void => {
    if (code !== 0 || (hasThrown && process.exitCode)) return;
    console.error("The program ended before the fleet was declared. Nothing is deleted.");
    process.exitCode ||= 1;
  };
  process.on("exit", failExit);
  const timer = setTimeout(() => {
    throw new pulumi.RunError("The fleet was not declared within 3 hours. Nothing is deleted.");
  }, deadlineMs);
  try {
    const declared = await declare();
    process.off("exit", failExit);
    return declared;
  } catch (error) {
    hasThrown = true;
    if (!(error instanceof UserError)) throw error;
    // The SDK shows even a RunError's stack if the program's own code has already run to its end.
    throw Object.assign(new pulumi.RunError(error.message), { stack: error.message });
  } finally {
    clearTimeout(timer);
  }
}
