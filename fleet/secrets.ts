import type { Desired } from "./ledger.ts";

/**
 * Hides each secret, and each line of one that has several. Very short ones would only shred the text.
 * The longest go first: to hide a user's name inside a URL would leave the rest of that URL showing.
 */
export function mask(text: string, secrets: readonly string[]): string {
  return secrets
    .flatMap((secret) => [secret, ...secret.split("\n").map((line) => line.trim())])
    .filter((secret) => secret.length >= 4)
    .sort((a, b) => b.length - a.length)
    .reduce((masked, secret) => masked.replaceAll(secret, "[secret]"), text);
}

/** For any text from a host or from Pulumi that we show or store. */
export function withoutSecrets(text: string, { config, secrets }: Desired): string {
  const logins = Object.values(config.registries).flatMap(({ password }) => password ?? []);
  const { webhook = "", ping = "" } = config.watchdog;
  return mask(text, [...secrets, ...Object.values(config.secrets), ...logins, webhook, ping]);
}
