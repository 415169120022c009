// Google's limit on a VM's guest attributes, in the sandbox and as the adapters keep to it.
import { setTimeout as sleep } from "node:timers/promises";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { GuestAttributes, hostKeyBut } from "../../cloud/guest-attributes.ts";
import { TpuApi } from "../../cloud/tpu-api/client.ts";
import { systemClock } from "../../control/clock.ts";
import { range } from "../../fleet/collections.ts";
import { ApiError } from "../../fleet/errors.ts";
import { tpuApi, useCalmSandbox, ZONE } from "../sandbox/support.ts";

const world = useCalmSandbox();
beforeEach(() => {
  for (const [name, value] of Object.entries(world.sandbox.env)) vi.stubEnv(name, value);
});
afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
  vi.useRealTimers();
});

test("the sandbox takes 3 queries of a VM a second, and 10 a minute", async () => {
  const api = tpuApi(world.sandbox, "p");
  await api.boot("asked-1");
  const ask = async () => (await api.call("POST", "nodes/asked-1:getGuestAttributes", {})).error?.code ?? 200;
  const rounds: number[] = [];
  for (const _ of range(5)) {
    rounds.push((await Promise.all(range(6).map(ask))).filter((status) => status === 200).length);
    if (rounds.length < 5) await sleep(1050);
  }
  expect([rounds[0] < 6, rounds.reduce((a, b) => a + b), await ask()]).toEqual([true, 10, 429]);
});

test("commands that dial a booting pod, together and again and again, are never refused", async () => {
  await world.sandbox.fault("late-boot", "late-1");
  const api = tpuApi(world.sandbox, "p");
  await api.boot("late-1", { acceleratorType: "v3-32" });
  const node = await new TpuApi("p").getNode({ zone: ZONE, name: "late-1" });
  // An adapter shares no memory with the next, as if each were a process.
  for (const _ of range(10)) {
    const asked = range(6).flatMap(() => [new TpuApi("p").hostKeys(node), new TpuApi("p").vmNames(node)]);
    expect(await Promise.all(asked)).toEqual(range(12).map(() => range(4).map(() => undefined)));
  }
  expect((await api.view("late-1")).hosts.map(({ refusedQueries }) => refusedQueries)).toEqual([0, 0, 0, 0]);
});

/** Reads every 250 ms for two minutes, and gives the seconds at which Google was asked. */
async function poll(id: string, answer: () => Promise<object[]>) {
  vi.useFakeTimers({ toFake: ["Date"] });
  vi.spyOn(systemClock, "sleep").mockImplementation(async (ms) => void vi.advanceTimersByTime(ms));
  const [attributes, began, asked] = [new GuestAttributes(), Date.now(), []];
  const ask = () => {
    asked.push(Math.floor((Date.now() - began) / 1000));
    return answer();
  };
  for (; Date.now() < began + 120_000; vi.advanceTimersByTime(250))
    await attributes.read(id, ask, hostKeyBut()).catch(() => {});
  return asked;
}

test("the first read waits for nothing, and later ones keep their pace through failures and with no disk", async () => {
  const pace = [0, 1, 21, 41, 61, 81, 101];
  expect(await poll("answers", async () => [{}])).toEqual(pace);
  expect(await poll("fails", () => Promise.reject(new ApiError(429, "too many")))).toEqual(pace);
  vi.stubEnv("TPU_FLEET_HOME", "/dev/null");
  expect(await poll("no-disk", async () => [{}])).toEqual(pace);
});

test("an answer is used again until its key is seen to be wrong, and never for a pulse", async () => {
  const attributes = new GuestAttributes();
  const answer = (word: string) => async () => [{ hostKey: word, pulse: word }];
  for (const id of ["key", "pulse"]) await attributes.read(id, answer("old"));
  expect(await attributes.read("key", answer("new"), hostKeyBut())).toMatchObject([{ hostKey: "old" }]);
  expect(await attributes.read("key", answer("new"), hostKeyBut("old"))).toMatchObject([{ hostKey: "new" }]);
  expect(await attributes.read("pulse", answer("new"))).toMatchObject([{ pulse: "new" }]);
});
