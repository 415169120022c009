import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, test } from "vitest";
import { packageRoot } from "../../host/package-root.ts";

test("lines that arrive just as reads time out are each heard once, and none gets into another file's read", () => {
  const script = `source "$0"
    exec {events}<> <(:)
    perl -e '$| = 1; for (1 .. 2000) { print "exit $_\\n"; select undef, undef, undef, rand 0.002 } print "end\\n"' >&"$events" &
    until [[ \${heard-} == *end ]] || ((SECONDS > 60)); do
      ! read_fifo "$events" 0.001 || echo "$heard"
      read -r other <"$0"
      [[ $other == '# What'* ]] || echo "leaked: $other"
    done`;
  const heard = execFileSync("bash", ["-c", script, join(packageRoot, "host/base.sh")], { encoding: "utf8" });
  expect(heard).toBe(`${Array.from({ length: 2000 }, (_, i) => `exit ${i + 1}\n`).join("")}end\n`);
});
