import { expect, onTestFinished, test, vi } from "vitest";
import { hour, launched, minute, vms } from "./scene.ts";

const watchdog = { webhook: "https://chat.example/hook-secret", ping: "https://switch.example/ping-secret" };

/** Stands in for both URLs. */
function listen() {
  const heard = { messages: [], pings: 0, status: 200 };
  vi.stubGlobal("fetch", async (url, { body }) => {
    if (url === watchdog.ping) heard.pings++;
    else heard.messages.push(JSON.parse(body));
    return { status: heard.status };
  });
  onTestFinished(() => void vi.unstubAllGlobals());
  return heard;
}

test("a preemption and a crash that heal are told to no one", async () => {
  const heard = listen();
  const scene = await launched({ quota: { a: vms(2) }, roles: { train: {}, play: {} }, watchdog });
  scene.preempt(scene.where("train/0"));
  scene.exit("play/0", 1);
  await scene.wait(2 * hour);
  expect([scene.running(), heard.messages]).toEqual([2, []]);
});

test("a job that always crashes after a quarter of an hour is still restarted, and told of once", async () => {
  const heard = listen();
  const scene = await launched({ quota: { a: vms(1) }, roles: { train: {} }, watchdog });
  for (let crashes = 0; crashes < 12; crashes++) (await scene.wait(15 * minute)).exit("train/0", 1, "No space left");
  expect(heard.messages.map(({ content }) => content)).toEqual([expect.stringMatching(/failed 5 times.*\nNo space/)]);
  await scene.wait(7 * hour);
  expect([scene.running(), scene.troubles()]).toEqual([1, []]);
});

test("fifty replicas that are given up on are one message, in which their log mentions no one", async () => {
  const heard = listen();
  const scene = await launched({ quota: { a: vms(50) }, roles: { play: { count: 50, restarts: 0 } }, watchdog });
  for (let i = 0; i < 50; i++) scene.exit(`play/${i}`, 1, "ValueError: ``` <!channel> @everyone");
  await scene.wait(20 * minute);
  expect(heard.messages).toHaveLength(1);
  const [{ text, content }] = heard.messages;
  expect(text).toContain("and 49 more like it");
  expect(text).toContain("ValueError: ''' &lt;!channel&gt;");
  expect(content).not.toContain("@everyone");
});

test("a webhook that is down is tried a bounded number of times, and its address is never shown", async () => {
  const heard = listen();
  const scene = await launched({ quota: { a: vms(1) }, roles: { play: { restarts: 0 } }, watchdog });
  heard.status = 503;
  scene.exit("play/0", 1);
  await scene.wait(2 * hour);
  expect(heard.messages).toHaveLength(7);
  expect(scene.said("warning")).toContain("the webhook was not told: it answered 503");
  expect(scene.said().join()).not.toContain("-secret");
});

test("the ping stops while the watchdog cannot work", async () => {
  const heard = listen();
  const scene = await launched({ quota: { a: vms(1) }, roles: { play: {} }, watchdog });
  expect(heard.pings).toBeGreaterThan(2);
  scene.world.cutFromStore = "watchdog";
  scene.world.leaseClock.run();
  await scene.wait(2 * minute);
  heard.pings = 0;
  await scene.wait(10 * minute);
  expect(heard.pings).toBe(0);
});
