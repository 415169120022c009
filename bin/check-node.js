// npm only warns of a Node that is too old, and knows nothing of a faulty one. The code would fail much later.
import { readFileSync } from "node:fs";

const { engines } = JSON.parse(readFileSync(new URL("../package.json", import.meta.url), "utf8"));
const oldest = engines.node.replace(">=", "");
if (process.versions.node.localeCompare(oldest, "en", { numeric: true }) < 0) {
  console.error(`error: tpu-fleet needs Node ${oldest} or later, and ${process.execPath} is ${process.versions.node}.`);
  process.exit(1);
}

// With these, Google's client takes a whole answer for one that was cut off: https://github.com/nodejs/node/issues/63989
const mendedIn = { "22.23.0": "22.23.1", "24.17.0": "24.18.0", "26.3.1": "26.4.0" }[process.versions.node];
if (mendedIn) {
  console.error(
    `error: ${process.execPath} is Node ${process.versions.node}, on which calls to Google fail. Use ${mendedIn} or later.`,
  );
  process.exit(1);
}
