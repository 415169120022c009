// Every attempt to leave a network that has only loopback, even by a program that shrugs its failure off.
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";

const names = new Set<string>();
let unroutedBefore = 0;
let probesRoutes = false;

/** For a file whose program asks the kernel for a route that it sends nothing on. The kernel counts both alike. */
export function allowRouteProbes() {
  probesRoutes = true;
}

/** A resolver that notes each name, and answers that there is no such name. */
export async function startResolver() {
  const socket = createSocket("udp4").on("message", (query, { address, port }) => {
    const labels: string[] = [];
    let at = 12;
    for (; query[at]; at += query[at] + 1) labels.push(query.toString("latin1", at + 1, at + 1 + query[at]));
    // Such a name is loopback's own. gRPC, in Pulumi's engine, asks for records under it.
    if (labels.at(-1) !== "localhost") names.add(labels.join("."));
    const noSuchName = Buffer.from("81830001000000000000", "hex");
    socket.send(Buffer.concat([query.subarray(0, 2), noSuchName, query.subarray(12, at + 5)]), port, address);
  });
  await once(socket.bind(53, "127.0.0.1").unref(), "listening");
}

/** The kernel counts, for each namespace, what it had no route for. */
function unrouted() {
  const [titles, values] = readFileSync("/proc/net/snmp", "utf8")
    .split("\n")
    .map((line) => line.split(" "));
  const ipv6 = existsSync("/proc/net/snmp6") ? readFileSync("/proc/net/snmp6", "utf8") : "";
  return Number(values[titles.indexOf("OutNoRoutes")]) + Number(/^Ip6OutNoRoutes\s+(\d+)/m.exec(ipv6)?.[1] ?? 0);
}

/** Those since the last call. */
export function takeAttempts() {
  const attempts = [...names].map((name) => `looked up ${name}`);
  const count = unrouted();
  if (count !== unroutedBefore && !probesRoutes)
    attempts.push(`dialled an outside address (tries: ${count - unroutedBefore})`);
  names.clear();
  unroutedBefore = count;
  return attempts;
}
