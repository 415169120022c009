// An event log that the watchdog writes, as it tends a model fleet through preemptions and a stockout.
import { range } from "../../fleet/collections.ts";
import type { FleetEvent } from "../../fleet/events.ts";
import { hour, minute, second } from "../simulation/model/clock.ts";
import { Dice } from "../simulation/model/dice.ts";
import { World } from "../simulation/model/world.ts";

const [europe, america] = ["europe-west4-a", "us-central1-a"];

export async function simulatedEvents({ pods, vms, hours }: { pods: number; vms: number; hours: number }) {
  const events: FleetEvent[] = [];
  const dice = new Dice(7);
  const delays = { create: () => dice.span(2 * minute, 6 * minute) };
  const world = new World({
    dice,
    delays,
    idleMs: 5 * minute,
    onEvent: (event) => event.kind !== "model" && events.push(event),
  });
  const { clock, cloud } = world;

  world.up({
    quota: {
      pod: { count: pods, acceleratorType: "v3-32", zone: europe, capacity: "spot" },
      vm: { count: vms, acceleratorType: "v3-8", zone: america, capacity: "spot" },
    },
    deployments: {
      chess: {
        roles: {
          train: { pool: "pod", count: pods, command: "serve train" },
          play: { pool: "vm", count: Math.ceil(vms * 0.85), command: "serve play" },
        },
      },
    },
  });
  await clock.advance(10 * second);
  world.startWatchdog();
  clock.after(0.6 * hours * hour, () => cloud.setCapacity(america, 0));
  clock.after(0.75 * hours * hour, () => cloud.setCapacity(america, undefined));

  const steps = hours * 12;
  for (let step = 0; step < steps; step++) {
    // Preemptions come faster while a zone is short.
    const short = cloud.capacity.has(america);
    for (const node of world.nodes()) if (dice.chance((short ? 5 : 1.5) / steps)) cloud.preempt(node);
    for (const job of world.machines().flatMap(({ running }) => running))
      if (dice.chance(0.3 / steps)) job.machine.exit(job, 1, "RuntimeError: the loss is NaN");
    await clock.advance(5 * minute);
  }
  return events;
}

/** That many fleets with the same history as one, since simulating a thousand hosts takes minutes. */
export function multiplied(events: readonly FleetEvent[], copies: number) {
  return events.flatMap((event) =>
    event.slice ? range(copies).map((copy) => ({ ...event, slice: `lab${copy + 1}-${event.slice}` })) : event,
  );
}
