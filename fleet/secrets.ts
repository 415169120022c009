import type { Desired } from "./ledger.ts";
import { memo } from "./memo.ts";

const formerSecretsKept = 200;
/** Anything shorter would only shred the text. */
const shortest = 4;
/** A highlighter puts colours inside a secret, and quoting puts backslashes. host/pump.pl looks past the same. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: A colour code begins with one.
const decoration = /\x1b\[[\d;]*[mK]|\\/g;
const decorationOrCharacter = new RegExp(`${decoration.source}|(.)`, "gs");

export type HasSecrets = Pick<Desired, "config" | "secrets" | "formerSecrets">;

function currentSecrets({ config, secrets }: HasSecrets): string[] {
  const logins = Object.values(config.registries).flatMap(({ password, key }) => [
    password,
    key?.startsWith("gs://") ? undefined : key,
  ]);
  const { webhook, ping } = config.watchdog;
  return [...secrets, ...Object.values(config.secrets), ...logins, webhook, ping].flatMap((each) => each || []);
}

/** All that the fleet has or has had, the latest first. */
export const secretsOf = (desired: HasSecrets): string[] =>
  memo(desired, "secrets", () => [...new Set([...currentSecrets(desired), ...(desired.formerSecrets ?? [])])]);

/** A value that has left the config is still in files and results, and may still be valid. */
export function formerSecretsOf(next: HasSecrets, before: HasSecrets | undefined): string[] | undefined {
  const current = new Set(currentSecrets(next));
  const former = before ? secretsOf(before).filter((each) => !current.has(each)) : [];
  return former.length > 0 ? former.slice(0, formerSecretsKept) : undefined;
}

const linesOf = (secrets: readonly string[]): string[] =>
  secrets.flatMap((secret) => secret.split("\n").map((line) => line.trim())).filter(({ length }) => length >= shortest);

/** Hides each line of each secret. */
export const mask = (text: string, secrets: readonly string[]): string => hide(text, linesOf(secrets));

/** As `mask`, for a log that need not be valid UTF-8. Every other byte stays as it is. */
export function maskBytes(bytes: Buffer, secrets: readonly string[]): Buffer {
  const asBytes = linesOf(secrets).map((line) => Buffer.from(line).toString("latin1"));
  return Buffer.from(hide(bytes.toString("latin1"), asBytes), "latin1");
}

/** The longest go first: to hide a user's name inside a URL would leave the rest of that URL showing. */
function hide(text: string, secrets: readonly string[]): string {
  const plain = text.replace(decoration, "");
  return secrets
    .filter((secret) => text.includes(secret) || plain.includes(secret.replace(decoration, "")))
    .sort((a, b) => b.length - a.length)
    .reduce(
      (masked, secret) => masked.replaceAll(secret, "[secret]").replace(/.+/g, (line) => hideDecorated(line, secret)),
      text,
    );
}

function hideDecorated(line: string, secret: string): string {
  const [plain, sought] = [line.replace(decoration, ""), secret.replace(decoration, "")];
  if (plain === line || sought.length < shortest || !plain.includes(sought)) return line;
  const places = [...line.matchAll(decorationOrCharacter)].flatMap((found) => (found[1] ? found.index : []));
  let masked = line;
  for (let end = plain.length; plain.slice(0, end).includes(sought); ) {
    end = plain.lastIndexOf(sought, end - sought.length);
    masked = `${masked.slice(0, places[end])}[secret]${masked.slice((places[end + sought.length - 1] ?? 0) + 1)}`;
  }
  return masked;
}

/** For any text from a host or from Pulumi that we show or store. */
export const withoutSecrets = (text: string, desired: HasSecrets): string => mask(text, secretsOf(desired));
