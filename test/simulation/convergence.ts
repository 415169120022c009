// What a fleet must look like once faults have stopped.
import { layoutOf, poolNameOf } from "../../fleet/layout.ts";
import { type Role, rolesOf, servedReplica } from "../../fleet/roles.ts";
import { hour } from "./model/clock.ts";
import { workOf } from "./model/referee.ts";
import type { World } from "./model/world.ts";

/** Everything that is not as the last `up` asked. */
export function* shortfalls(world: World): Generator<string> {
  const { stack, referee, clock, cloud } = world;
  const { ledger } = stack;
  if (!ledger) return yield "there is no ledger";
  const { config } = ledger.desired;
  if (referee.grantHasEnded()) return yield* leftAfterGrant(world);
  const roles = rolesOf(config).filter(({ enabled }) => enabled);
  const named = (name: string | undefined): Role[] => roles.filter((role) => role.name === name);
  const isFinished = (replica: string): boolean =>
    replica in ledger.finished &&
    roles.some((role) => role.replicas.includes(replica) && referee.finishesOf(replica, role).length > 0);
  const isGivenUp = (role: Role, replica: string): boolean =>
    world.decision?.troubles.some((t) => t.kind === "gave-up" && t.replica === replica) === true &&
    (referee.failures.get(replica)?.length ?? 0) > role.restarts;
  const isStalled = (role: Role): boolean => role.replicas.some((replica) => isGivenUp(role, replica));

  const wanted = new Set<string>();
  const excused = new Set<string>();
  for (const role of roles) {
    if (named(role.alongside).some(({ replicas }) => replicas.every(isFinished))) continue;
    // Under `idle: release`, a replica that was given up on loses its slice, and its helpers go with it.
    const hasLostHost = (helper: string): boolean =>
      named(role.alongside).some((served) => {
        const replica = servedReplica(role, helper);
        return isGivenUp(served, replica) && replica in ledger.failed;
      });
    for (const replica of role.replicas.filter((each) => !isFinished(each) && !hasLostHost(each))) {
      wanted.add(replica);
      if (isGivenUp(role, replica) || role.needs.flatMap(named).some(isStalled)) excused.add(replica);
      if (excused.has(replica)) continue;
      const ranks = [...(referee.live.get(replica) ?? [])];
      const [job] = ranks;
      if (!job || ranks.length < job.spec.hosts.length) yield `${replica} is not running`;
      else if (workOf(job.spec) !== workOf(role)) yield `${replica} runs old work`;
      else if (ranks.some(({ hungAt }) => hungAt)) yield `${replica} is hung`;
    }
  }
  for (const [replica, ranks] of referee.live)
    if (ranks.size > 0 && !wanted.has(replica)) yield `${replica} runs, and should not`;

  const layout = layoutOf(config);
  const placed = new Set(Object.values(ledger.placements).flatMap(({ hosts }) => hosts));
  for (const { name, pool, hosts } of layout.values()) {
    const nodes = world.nodes().filter(({ seen }) => seen.name === name);
    // A flex-start spare is kept to its end, and not bought again.
    const isSpare = pool.idle === "keep" && (pool.capacity !== "flex-start" || nodes.length > 0);
    const needed = isSpare || hosts.some((host) => placed.has(host));
    if (nodes.length !== Number(needed)) yield `there are ${nodes.length} of ${name}`;
    for (const { seen, machines } of nodes) {
      if (seen.state !== "READY" || seen.capacity !== pool.capacity) yield `${name} is ${seen.state} ${seen.capacity}`;
      if (machines.some(({ hasRunner }) => !hasRunner)) yield `${name} is not set up`;
    }
  }
  for (const { seen } of world.nodes()) if (!layout.has(seen.name)) yield `${seen.name} has leaked`;
  for (const request of cloud.requests.values())
    if (!cloud.get(request)) yield `the request for ${request.name} has leaked`;
  const isIdle = wanted.size === 0 || Object.keys(ledger.placements).length === 0;
  for (const { replica = "", reason, kind } of world.decision?.troubles ?? [])
    if (!excused.has(replica) && !(kind === "no-work" && isIdle)) yield `the watchdog still reports: ${reason}`;
  if (world.decision?.expecting) yield "the watchdog still polls eagerly";
  if (stack.run || clock.now - stack.lastRunAt < hour) yield "Pulumi is still being run";
  if (clock.now - world.planWrittenAt < hour) yield "the plan is still being written";
}

function* leftAfterGrant(world: World): Generator<string> {
  const { stack, cloud, clock, decision } = world;
  const isTold = decision?.troubles.some(({ kind }) => kind === "protected");
  for (const { name } of [...world.nodes().map(({ seen }) => seen), ...cloud.requests.values()]) {
    if (!stack.ledger?.desired.config.quota[poolNameOf(name)]?.protect) yield `${name} has outlasted the grant`;
    else if (!isTold) yield `${name} is protected and bills, and no one is told`;
  }
  if (decision?.expecting) yield "the watchdog still polls eagerly";
  if (stack.run || clock.now - stack.lastRunAt < hour) yield "Pulumi is still being run";
}
