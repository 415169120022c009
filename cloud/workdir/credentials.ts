// Tells a file that is a credential from one that only mentions some.
import { readFileSync, statSync } from "node:fs";
import { resolve } from "node:path";
import type { Entry } from "./walk.ts";

const dotenv = /(^|\/)(\.envrc|[^/]*\.env|\.env\.(?!example$|sample$|template$|dist$)[^/]+)$/;
const credentialName =
  /(^|\/)(\.(netrc|pypirc|pgpass|boto|s3cfg|git-credentials)|\.ssh\/.*|\.aws\/credentials|\.docker\/config\.json|\.kube\/config|\.config\/gcloud\/.*|\.?huggingface\/(stored_)?tokens?|kaggle\.json|id_(rsa|dsa|ecdsa|ed25519)|[^/]+\.p12)$/;
/** A file that is a key, as against source code that mentions one. */
const credentialText =
  /^\s*(\{.*"(private_key"\s*:\s*"-----BEGIN|refresh_token"\s*:\s*"[^"])|(-----BEGIN.*)?-----BEGIN [A-Z ]*PRIVATE KEY)/s;
const assignment = /^(?:export\s+)?\w+=(["']?)(.*?)\1(?:\s+#.*)?$/;

/** Values by which a file is known for a credential, whatever its name. */
export interface Credentials {
  readonly passphrases?: readonly string[];
  readonly secrets?: readonly string[];
}

/** Of the stack, by either of Pulumi's variables. Pulumi reads the file from the project's folder. */
export function passphrasesIn(project: string): string[] {
  const { PULUMI_CONFIG_PASSPHRASE: given = "", PULUMI_CONFIG_PASSPHRASE_FILE: name = "" } = process.env;
  const file = resolve(project, name);
  const stored = statSync(file, { throwIfNoEntry: false })?.isFile() ? readFileSync(file, "utf8") : "";
  return [given.trim(), stored.trim()].filter(Boolean);
}

export const isDotenv = (path: string): boolean => dotenv.test(path);

export const isNamedAsCredentials = ({ path, status }: Entry): boolean =>
  credentialName.test(path) || (isDotenv(path) && status !== "tracked");

/** The passphrase opens every other secret, so it stays behind even if git tracks it. */
export function holdsCredentials({ status }: Entry, text: string, known: Credentials): boolean {
  const { passphrases = [], secrets = [] } = known;
  const values = [...passphrases, ...(status === "tracked" ? [] : secrets)].map((each) => each.trim());
  if (credentialText.test(text)) return true;
  if (!values.some((each) => each && text.includes(each))) return false;
  const lines = text.split("\n").map((line) => line.trim());
  const setsPassphrase = (line: string): boolean =>
    passphrases.some((each) =>
      /PASSPHRASE["']?\s*[=:](.*\W)?$/i.test(line.slice(0, Math.max(0, line.lastIndexOf(each)))),
    );
  // A script that does more than set variables is the job's code.
  const assigned = lines.filter((line) => line && !line.startsWith("#")).map((line) => assignment.exec(line)?.[2]);
  const setsSecret = !assigned.includes(undefined) && values.some((each) => each && assigned.includes(each));
  return (text.trim() !== "" && values.includes(text.trim())) || lines.some(setsPassphrase) || setsSecret;
}

/** A shorter value may well be in a file by chance. */
export const quotesSecret = (text: string, { passphrases = [], secrets = [] }: Credentials): boolean =>
  [...passphrases, ...secrets].some((each) => each.length >= 12 && text.includes(each));

/** What `pulumi stack export --show-secrets` writes. It has the fleet's SSH key, and is larger than other credentials. */
export const isOpenState = (text: string): boolean =>
  /"4dabf18193072939515e22adb298388d":\s*"\w+",\s*"plaintext"/.test(text);
