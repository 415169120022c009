// Leaves out what a host's login prints before our command begins, as a ~/.bashrc may.
import type { HostCall } from "../../host/protocol.ts";

const OPENING = "tpu-fleet-begins";

/** For the login shell: what follows it is ours. */
export const markOpening = `echo ${OPENING}`;

/** For a local shell: copies its input from there on. `read` takes no byte past the line's end. */
export const skipGreeting = `while read -r line; do case $line in *${OPENING}) exec cat ;; esac; done`;

/** The call to make, and what to do with its output. */
export function withoutGreeting(
  call: HostCall,
  onStdout: (chunk: Buffer) => unknown,
): { call: HostCall; onStdout: (chunk: Buffer) => unknown } {
  const line = `${OPENING}\n`;
  let greeting: Buffer | undefined = Buffer.alloc(0);
  return {
    call: { ...call, command: `${markOpening}; ${call.command}` },
    onStdout(chunk) {
      if (!greeting) return onStdout(chunk);
      const heard: Buffer = Buffer.concat([greeting, chunk]);
      const at = heard.indexOf(line);
      greeting = at < 0 ? heard.subarray(-line.length) : undefined;
      return at < 0 ? undefined : onStdout(heard.subarray(at + line.length));
    },
  };
}
