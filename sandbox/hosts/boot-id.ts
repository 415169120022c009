// Hosts share the machine's kernel, and so its boot id. Only root could mount another over it, so `cat` tells another.
import { randomUUID } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { quote } from "../../fleet/text.ts";

/** `folder` must come first on the host's PATH. */
export function renewBootId(folder: string): void {
  const file = join(folder, "boot_id");
  const cat = `#!/bin/sh
for word; do
  shift
  [ "$word" != /proc/sys/kernel/random/boot_id ] || word=${quote(file)}
  set -- "$@" "$word"
done
command -p cat "$@"
`;
  mkdirSync(folder, { recursive: true });
  writeFileSync(file, `${randomUUID()}\n`);
  writeFileSync(join(folder, "cat"), cat, { mode: 0o755 });
}
