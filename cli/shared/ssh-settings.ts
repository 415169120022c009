// Pieces of an ssh_config file.

export const inConfig = (path: string): string => `"${path.replaceAll("%", "%%")}"`;

export const stanza = (pattern: string, settings: readonly string[]): string =>
  `Host ${pattern}\n${settings.map((line) => `  ${line}\n`).join("")}`;

/** Accepts the host keys in that file and no others, and notices a host that has died. */
export const checkedStrictly = (knownHostsFile: string): string[] => [
  `UserKnownHostsFile ${inConfig(knownHostsFile)}`,
  "GlobalKnownHostsFile /dev/null",
  "StrictHostKeyChecking yes",
  "CheckHostIP no",
  "UpdateHostKeys no",
  "ServerAliveInterval 15",
];
