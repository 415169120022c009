// npm only warns of a Node that is too old, on which the code would fail much later.
import { readFileSync } from "node:fs";

const { engines } = JSON.parse(readFileSync(new URL("../package.json", import.meta.url), "utf8"));
const oldest = engines.node.replace(">=", "");
if (process.versions.node.localeCompare(oldest, "en", { numeric: true }) < 0) {
  console.error(`error: tpu-fleet needs Node ${oldest} or later, and ${process.execPath} is ${process.versions.node}.`);
  process.exit(1);
}
