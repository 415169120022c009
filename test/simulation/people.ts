// What people do to a stack, as faults.

import type { ConfigInput } from "../../fleet/config/schema.ts";
import type { Ledger } from "../../fleet/ledger.ts";
import { type Fault, faults, up } from "./faults.ts";
import type { FleetText } from "./fleets.ts";
import { minute, second, type Task } from "./model/clock.ts";
import type { World } from "./model/world.ts";

/** Whether every host can be asked what it runs, and no one is running Pulumi. */
const isQuiet = ({ stack, cloud, cutOff }: World): boolean =>
  Boolean(stack.ledger) &&
  !stack.run &&
  !cutOff &&
  !cloud.error &&
  cloud.unreachable.size === 0 &&
  [...cloud.nodes.values()].every(
    ({ seen, machines }) => seen.phase === "up" && machines.every(({ reachable }) => reachable),
  );

/** With the config that the stack last had, and not an edit that has since failed. */
const upAgain = (world: World, { desired }: Ledger): Task<unknown> => world.up(desired.written as ConfigInput);

const isUndoing = new WeakSet<World>();

export const deeds: Record<string, Fault> = {
  up,
  "up during a repair": async (stage) => {
    const lost = faults.preempt?.(stage);
    await stage.world.clock.advance(stage.world.dice.span(second, 3 * minute));
    return `${up(stage)}, after losing ${lost}`;
  },
  "up, killed": (stage) => {
    const { clock, dice, stack } = stage.world;
    clock.after(dice.span(2 * second, 60 * second), () => stack.run?.kill());
    return up(stage);
  },
  "up, with no watchdog, after a wipe": async (stage) => {
    const { world } = stage;
    world.killWatchdog();
    const wiped = faults.wipe?.(stage);
    await world.clock.advance(world.dice.span(second, 3 * minute));
    world.clock.after(2 * minute, () => world.startWatchdog());
    return `${up(stage)}, after wiping ${wiped}`;
  },
  "a bad edit, undone": async (stage) => {
    const { world } = stage;
    const { ledger } = world.stack;
    const fleet = structuredClone(ledger?.desired.written as FleetText | undefined);
    const role = world.dice.pick(Object.values(fleet?.deployments.main?.roles ?? {}));
    // One at a time, or each would be undone to the other.
    // Nor near a grant's end, after which the up that would undo it is refused.
    if (!ledger || !fleet || !role || isUndoing.has(world) || stage.fleet.limits?.expires) return undefined;
    isUndoing.add(world);
    const key = world.dice.chance(0.5) ? "setup" : "image";
    role[key] = key === "setup" && world.dice.chance(0.5) ? "wrong, after sleep 60" : "wrong";
    const bad = world.up(fleet);
    await world.clock.advance(world.dice.span(10 * second, 10 * minute));
    // Until that has taken, since it may meet a fault.
    const undo = function* () {
      yield bad;
      while (JSON.stringify(world.stack.ledger?.desired.written).includes("wrong") || world.stack.run) {
        if (world.referee.grantHasEnded()) break;
        yield upAgain(world, ledger);
        yield minute;
      }
      isUndoing.delete(world);
    };
    world.clock.spawn(undo());
    return `a wrong ${key} for ${role.command}`;
  },
  "an old state is imported": async (stage) => {
    const { world } = stage;
    const [{ ledger }, restore] = [world.stack, world.stack.checkpoint()];
    if (!ledger || !isQuiet(world)) return undefined;
    const lost = faults.preempt?.(stage);
    await world.clock.advance(10 * minute);
    if (!isQuiet(world) || world.stack.ledger?.desired !== ledger.desired) return undefined;
    world.stack.overwrite(ledger, restore);
    if (world.dice.chance(0.5)) upAgain(world, ledger);
    await world.clock.advance(5 * minute);
    return `from before ${lost} was lost`;
  },
  "the state is lost": async ({ world, fleet }) => {
    const { ledger } = world.stack;
    // Once a grant has ended, up is refused.
    if (!ledger || !isQuiet(world) || fleet.limits?.expires) return undefined;
    world.stack.overwrite();
    upAgain(world, ledger);
    await world.clock.advance(5 * minute);
    return "and recovered with up";
  },
};
