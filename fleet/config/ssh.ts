// The keys that say how hosts are reached.
import * as field from "./fields.ts";

const { flag, oneOf, script, section, whole } = field;
const port = whole(1, 65_535);

const login = field.matching(/^[a-z_][\w.-]{0,31}$/i, "a login name such as alice");
const privateKey = script.refine(
  (text) => text.includes("PRIVATE KEY-----"),
  "give the private key's text: pulumi config set --secret --path KEY < FILE",
);

const bastion = section({
  host: field.matching(/^\w[\w.:-]*$/, "a host name or address").describe("Its name or address."),
  hostKey: field
    .matching(/^\S+ AAAA\S+( .*)?$/, "its public host key, such as the line in /etc/ssh/ssh_host_ed25519_key.pub")
    .describe("Its public host key: `ssh-ed25519 AAAA...`."),
  port: port.prefault(22).describe("Its SSH port."),
  user: login.optional().describe("The login there; by default `ssh.user`."),
  privateKey: privateKey.optional().describe("The key for it, as a secret; by default the fleet's."),
});

export const ssh = section({
  user: login.prefault("fleet").describe("The login on the hosts. It cannot change while slices exist."),
  privateKey: privateKey.optional().describe("Your own key, as a secret, without a passphrase; by default a new one."),
  address: oneOf(["external", "internal"])
    .optional()
    .describe("Which address to dial; by default the external one, unless there is none or there is a bastion."),
  bastion: bastion.optional().describe("A jump host."),
  iap: flag
    .optional()
    .describe("Reach hosts through [Identity-Aware Proxy](ssh.md#iap), so that they need no external address."),
});
