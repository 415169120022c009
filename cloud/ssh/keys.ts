import ssh2 from "ssh2";
import { UserError } from "../../fleet/errors.ts";

export function generatePrivateKey(): string {
  // About one in 256 of ssh2's keys is written wrongly and cannot be read back.
  for (let tries = 0; tries < 20; tries++) {
    const key = ssh2.utils.generateKeyPairSync("ed25519").private;
    if (!(ssh2.utils.parseKey(key) instanceof Error)) return key;
  }
  throw new Error("No usable SSH key could be generated");
}

/** In the form that authorized_keys uses. `setting` names where the key came from. */
export function publicKeyOf(privateKey: string, setting = "tpu-fleet:ssh.privateKey"): string {
  const key = ssh2.utils.parseKey(privateKey);
  if (key instanceof Error || !key?.isPrivateKey())
    throw new UserError(`${setting} cannot be read: give an OpenSSH private key that has no passphrase`);
  return `${key.type} ${key.getPublicSSH().toString("base64")}`;
}
