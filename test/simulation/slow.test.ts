import { expect, test } from "vitest";
import { minute, second } from "./model/clock.ts";
import { World } from "./model/world.ts";

const pool = { acceleratorType: "v3-8", zone: "europe-west4-a", capacity: "spot" } as const;

test("a ten-minute setup and a five-minute ready cost a few runs, and hold up no other repair", async () => {
  const world = new World({ delays: { create: () => 5 * second, delete: () => second, run: () => 5 * second } });
  const { clock, cloud, stack } = world;
  const running = () =>
    world.nodes().flatMap(({ machines }) => machines.flatMap((each) => each.running.map(({ spec }) => spec.replica)));
  const preempt = (name: string) =>
    world
      .nodes()
      .filter(({ seen }) => seen.name === name)
      .map((node) => cloud.preempt(node));
  const roles = {
    heavy: { pool: "a", command: "serve", setup: "sleep 600", ready: "sleep 300" },
    later: { pool: "b", command: "serve", needs: ["heavy"] },
    quick: { pool: "c", command: "serve" },
  };
  world.up({ quota: { a: pool, b: pool, c: { ...pool, count: 2 } }, deployments: { main: { roles } } });
  await clock.advance(minute);
  world.startWatchdog();
  await clock.advance(minute);
  preempt("c-1");
  await clock.advance(20 * second);
  expect(running()).toEqual(["main/quick/0"]);

  await clock.advance(12 * minute);
  expect(running().sort()).toEqual(["main/heavy/0", "main/quick/0"]);
  await clock.advance(2 * minute);
  expect(running()).toHaveLength(3);
  expect(stack.heldMs).toBeLessThan(90 * second);
});
