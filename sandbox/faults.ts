import { badRequest, internalError } from "./cloud/errors.ts";
import type { TpuNode } from "./cloud/nodes.ts";
import { ZONE } from "./cloud/spec.ts";
import type { Cloud } from "./cloud/tpu-api.ts";
import type { FaultKind } from "./fault-kinds.ts";
import type { Host } from "./hosts/host.ts";
import { IAP_FAULTS } from "./iap/relay.ts";

/** Resolves once the fault has taken effect. */
export async function injectFault(cloud: Cloud, kind: FaultKind, target: string | undefined): Promise<void> {
  const { conditions, nodes, queue } = cloud;
  const all = [...nodes.byPath.values()];
  if (kind === "clear") {
    conditions.clear(target);
    const hosts = all.flatMap((node) => node.hosts).filter((host) => !target || isNamed(host, target));
    await Promise.all(hosts.map((host) => host.clearFaults()));
    return;
  }
  if (!target) throw badRequest(`the fault ${kind} needs a target`);

  switch (kind) {
    case "preempt":
    case "terminate":
      return nodes.kill(
        findNode(all, target, "CREATING", "READY", "REPAIRING"),
        kind === "preempt" ? "PREEMPTED" : "TERMINATED",
      );
    case "shutdown":
      return nodes.shutDown(findNode(all, target, "READY"));
    case "vanish":
      return nodes.vanish(findNode(all, target));
    case "maintenance":
      return nodes.maintain(findNode(all, target, "READY"));
    case "notice":
    case "maintenance-notice":
      for (const host of findHosts(all, target))
        host.metadata.announce(kind === "notice" ? "preemption" : "maintenance");
      return;
    case "silence":
      for (const host of findHosts(all, target)) host.silence();
      return;
    case "freeze":
      await Promise.all(findHosts(all, target).map((host) => host.freeze()));
      return;
    case "unhealthy":
      return nodes.sicken(findNode(all, target, "READY"));
    case "reboot":
    case "wipe":
      await Promise.all(findHosts(all, target).flatMap((host) => [host.stop({ wipe: kind === "wipe" }), host.start()]));
      return;
    case "fail-request": {
      const request = [...queue.byPath.values()].find(({ name }) => name === target);
      if (!request) throw badRequest(`the sandbox has no queued resource named "${target}"`);
      return queue.fail(request, internalError());
    }
    case "api":
      if (!/^[45]\d\d$/.test(target)) throw badRequest(`"${target}" is not an HTTP error status; try 503`);
      return conditions.begin(kind, target);
    case "iap":
      if (!IAP_FAULTS.includes(target)) throw badRequest(`"${target}" is not one of ${IAP_FAULTS.join(", ")}`);
      conditions.begin(kind, target);
      conditions.emit("iap", target);
      return;
    case "stockout":
    case "unreachable":
      if (!ZONE.test(target)) throw badRequest(`"${target}" is not a zone; try one such as europe-west4-a`);
      return conditions.begin(kind, target);
    default:
      return conditions.begin(kind, target);
  }
}

function isNamed(host: Host, target: string): boolean {
  return host.name === target || host.node.spec.name === target;
}

/** The node with that name or that host, which must be in one of the `states` if any are given. */
function findNode(all: TpuNode[], target: string, ...states: TpuNode["state"][]): TpuNode {
  const named = all.filter(({ spec, hosts }) => spec.name === target || hosts.some((host) => host.name === target));
  // A slice that moves to another zone leaves a dead namesake for a while.
  const fitting = named.filter(({ state }) => states.length === 0 || states.includes(state));
  const [node, rival] = fitting;
  if (node && rival) throw badRequest(`"${target}" could be ${fitting.map(({ path }) => path).join(" or ")}`);
  if (node) return node;
  if (named[0])
    throw badRequest(`${named[0].spec.name} is ${named[0].state}; this fault needs it ${states.join(" or ")}`);
  const names = all.map(({ spec }) => spec.name);
  const known = names.length > 10 ? `${names.slice(0, 10).join(", ")} and ${names.length - 10} more` : names.join(", ");
  throw badRequest(`the sandbox has no slice or host named "${target}"; it has ${known || "none yet"}`);
}

/** One host, or all of a slice's. */
function findHosts(all: TpuNode[], target: string): Host[] {
  return findNode(all, target, "READY").hosts.filter((host) => isNamed(host, target));
}
