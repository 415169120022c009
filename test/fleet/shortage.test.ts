import fc from "fast-check";
import { expect, test } from "vitest";
import { reasonOf } from "../../cloud/tpu-api/reasons.ts";
import { backoffMs } from "../../fleet/backoff.ts";
import { explain, neverReady, retryAt, withRefusals } from "../../fleet/shortage.ts";

const stockout =
  'There is no more capacity in the zone "us-east5-a"; you can try in another zone where Cloud TPU Nodes are offered (see https://cloud.google.com/tpu/docs/regions)';
const zeroQuota =
  "Quota limit 'TPUV6EPreemptiblePerProjectPerRegionForTPUAPI' has been exceeded. Limit: 0 in region us-east5.";
const rateLimit = "Quota exceeded for limit 'Maximum number of CreateNode requests per minute'";
const refusal = (message, at, zone = "z", capacity = "spot") => {
  return {
    slice: { poolName: "a", pool: { capacity } },
    zone,
    reason: message === neverReady ? message : reasonOf(message),
    at,
  };
};
function classify(text, capacity) {
  const { kind, metric, limit } = withRefusals({}, [refusal(text, 1, "z", capacity)])["a/z"];
  return { kind, metric, limit };
}
const shortageOf = (message) => withRefusals({}, [refusal(message, 1000)])["a/z"];

test.each([
  [stockout, { kind: "stockout" }],
  ["Insufficient reserved capacity. Contact customer support to increase your reservation.", { kind: "stockout" }],
  ["Insufficient capacity. Try again later.", { kind: "stockout" }],
  ["Cloud TPU received a bad request. update is not supported while in state PREEMPTED", { kind: "stockout" }],
  [zeroQuota, { kind: "quota", metric: "TPUV6EPreemptiblePerProjectPerRegionForTPUAPI", limit: 0 }],
  [
    "Quota 'TPUV4sPreemptiblePodPerProjectPerRegionForTPUAPI' exhausted. Limit 20800 in region us-central2",
    { kind: "quota", metric: "TPUV4sPreemptiblePodPerProjectPerRegionForTPUAPI", limit: 20800 },
  ],
  [
    "You have reached IN_USE_ADDRESSES limit. Please request an increase for the 'IN_USE_ADDRESSES' quota",
    { kind: "quota", metric: "IN_USE_ADDRESSES" },
  ],
  [rateLimit, { kind: "rate-limit" }],
  ["You have reached IN_USE_ADDRESSES limit.", { kind: "quota", metric: "IN_USE_ADDRESSES" }],
  ["Reservation not found", { kind: "stockout" }],
  ['User does not have permission to submit requests for accelerator type "v6e-8"', { kind: "no-access" }],
  ["an internal error has occurred", { kind: "stockout" }],
  ["the runtime version is not valid", { kind: "rejected" }],
])("%s", (message, expected) => {
  expect(classify(message)).toEqual(expected);
  const wrapped = `Error waiting to create Vm: Error waiting for Creating Vm: Error code 8, message: ${message} [EID: 0x1f]`;
  expect(classify(wrapped)).toEqual(expected);
});

test("each kind is explained with its limit and a next step", () => {
  expect(explain(shortageOf(stockout), "z")).toMatch(/^stockout.*more zones or queued: true/);
  expect(explain(shortageOf(zeroQuota), "z")).toMatch(/^quota: TPUV6E\w+ \(limit 0\).*raise it/);
  expect(explain(shortageOf("timeout while waiting for state to become 'success'"), "z")).toContain("requestTimeout");
  expect(explain(shortageOf("code 13"), "z")).toContain("code 13");
});

test("a reserved pool's missing reservation is no stockout", () => {
  expect(classify("Reservation not found", "reserved")).toEqual({ kind: "rejected" });
});

test("a reason that comes after the node has gone takes the guess's place, and is no further try", () => {
  const guessed = withRefusals({}, [refusal(neverReady, 5000)]);
  for (const at of [4000, 90_000])
    expect(withRefusals(guessed, [refusal(zeroQuota, at)])["a/z"]).toMatchObject({ kind: "quota", tries: 1 });
});

test("a wave of refusals is one try, one that is read again is none, and zones are counted apart", () => {
  const wave = [refusal(stockout, 1), refusal(stockout, 2), refusal(stockout, 3, "y")];
  const first = withRefusals({}, wave);
  expect(withRefusals(first, wave)).toEqual(first);
  expect(withRefusals(first, [refusal(stockout, 9)])).toMatchObject({ "a/z": { tries: 2 }, "a/y": { tries: 1 } });
});

test("a rate limit is waited out for a minute, and a limit of zero for half an hour, whatever the back-off", () => {
  expect([rateLimit, zeroQuota].map((message) => retryAt(shortageOf(message), 1) - 1000)).toEqual([60_000, 1_800_000]);
});

test("a back-off doubles up to 30 times its base, plus at most a quarter", () => {
  const check = (tries, seed) => {
    const least = 1000 * ([0, 1, 2, 4, 8, 16][tries] ?? 30);
    expect(backoffMs(1000, tries, seed)).toBeGreaterThanOrEqual(least);
    expect(backoffMs(1000, tries, seed)).toBeLessThanOrEqual(1.25 * least);
  };
  fc.assert(fc.property(fc.oneof(fc.nat(7), fc.nat(5000)), fc.string(), check), { seed: 1 });
});
