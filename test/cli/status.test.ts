import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { select } from "../../cli/shared/selection.ts";
import { command, example, Scene, zone } from "./scene.ts";

test("58 healthy hosts are four rows", () => {
  expect(new Scene().screen()).toMatchInlineSnapshot(`
    "prod: 56 of 58 hosts working, 52 of 52 slices ready, 232 chips

    HOSTS         ROLE            STATE    REPLICAS  UP  ATTEMPT
    alpha-1       selfplay/train  working  1         5m  1
    alpha-2..48   selfplay/play   working  47        5m  1
    alpha-49..50  -               spare
    pod-1..2      pods/learn      working  2         5m  1

    No watchdog runs. To have things put right: tpu-fleet watch"
  `);
});

test("trouble comes first, with its reason, its age and what happens next, although nothing is watching", () => {
  const scene = new Scene();
  scene.exit("selfplay/train/0", 3);
  scene.advance(180_000);
  scene.nodes.get("alpha-7").state = "PREEMPTED";
  scene.silence("pod-2-w3");
  expect(scene.screen(true)).toMatchInlineSnapshot(`
    "prod: 50 of 58 hosts working, 51 of 52 slices ready, 228 chips

    ! failing for 3m  selfplay/train/0 crashed: alpha-1 exited 3
        next: its evidence is saved, and it is restarted
    ! lost  alpha-7: it is PREEMPTED
        next: it is deleted and created again
    ! silent  pod-2-w3: no answer over SSH
        next: the watchdog replaces it after 60s of silence, unless its pulse shows that it is alive

    alpha  !#####!### ########## ########## ########## ########..
    pod    ####!!!!
           ! trouble  + on its way  # working  . idle  _ released

    HOSTS                    ROLE            STATE      REPLICAS  UP  ATTEMPT
    alpha-1                  selfplay/train  crashed    1             1
    alpha-7                  selfplay/play   preempted  1
    pod-2-w0..2              pods/learn      unknown    1             1
    pod-2-w3                 pods/learn      silent     1             1
    alpha-2..6, alpha-8..48  selfplay/play   working    46        8m  1
    alpha-49..50             -               spare
    pod-1                    pods/learn      working    1         8m  1

    No watchdog runs. To have things put right: tpu-fleet watch"
  `);
});

test("a silence is as old as the watchdog says, although we have only just dialled", () => {
  const scene = new Scene();
  scene.watch();
  scene.silence("alpha-3");
  scene.advance(300_000);
  scene.watch();
  const [told] = scene.look().decision.troubles;
  scene.silence("alpha-3");
  expect(told.kind).toBe("silent");
  expect(scene.status().troubles).toMatchObject([{ reason: told.reason, next: told.next }]);
  expect(scene.screen()).toContain("! silent for 5m");
});

test.each([
  ["There is no more capacity in the zone", /stockout: no capacity in europe-west4-a; more zones/],
  ["Quota limit 'TPUV3PerProjectPerZone' has been exceeded. Limit: 64 in zone", /quota: TPUV3\w+ \(limit 64\).*raise/],
  ["Quota exceeded for CreateNode requests per minute", /rate limit: too many creates/],
])("a shortage is one entry that names its kind, until a create succeeds: %s", (message, told) => {
  const scene = new Scene();
  for (let n = 11; n <= 50; n++) scene.nodes.delete(`alpha-${n}`);
  scene.refuse("alpha", message);
  for (const ms of [1000, 300_000]) {
    scene.advance(ms);
    expect(scene.screen()).toMatch(told);
    expect(scene.screen()).toMatch(/! shortage for \d+[sm] .*\n +and 39 more like it: alpha-12..50\n +next: /);
  }
  scene.nodes.get("alpha-10").createdAt = scene.now;
  expect(scene.screen()).not.toContain("shortage");
});

test("a job that a failed up left on its old settings is trouble", () => {
  const scene = new Scene();
  scene.record("pods/learn/1", { hash: "old" });
  expect(scene.status().troubles).toMatchObject([{ kind: "not-set-up", replica: "pods/learn/1" }]);
});

test("a thousand hosts in all kinds of trouble fit on a screen", () => {
  const quota = { alpha: { count: 1000, acceleratorType: "v3-8", zone } };
  const scene = new Scene({ quota, deployments: { d: { roles: { r: { count: 990, command } } } } });
  for (let n = 1; n < 900; n += 9) {
    scene.exit(`d/r/${n}`, n % 40);
    scene.nodes.get(`alpha-${n + 3}`).state = "PREEMPTED";
    scene.silence(`alpha-${n + 5}`);
  }
  expect(scene.screen().split("\n").length).toBeLessThan(42);
  expect(scene.screen()).toMatch(/! and \d+ more/);
});

test("neither an escape code nor a secret from a host gets through", () => {
  const scene = new Scene();
  const message = "\x1b]0;title\x07\x1b[2Jkey hunter2-\x1b[1mhunter2\x9b";
  scene.statuses.set("alpha-2", { kind: "blocked", node: "id-alpha-2", since: scene.now, message });
  expect(scene.status().troubles).toMatchObject([{ kind: "blocked", reason: "alpha-2: key [secret]" }]);
});

test("a selector narrows everything, trouble included", () => {
  const scene = new Scene();
  scene.silence("alpha-2");
  const { troubles, slices, hosts, replicas } = scene.status("pods/learn/1");
  expect(troubles).toEqual([]);
  expect([slices, replicas].flat().map(({ name }) => name)).toEqual(["pod-2", "pods/learn/1"]);
  expect(hosts.map(({ number }) => number)).toEqual([55, 56, 57, 58]);
});

test("the JSON is the manual's example, so version 1 cannot drift", () => {
  const scene = new Scene();
  scene.exit("selfplay/train/0", 3);
  scene.advance(60_000);
  const documented = /```json\n(.*?)```/s.exec(readFileSync("docs/commands.md", "utf8"))?.[1];
  expect(scene.status("alpha-1")).toEqual(JSON.parse(documented));
});

test("a role names its own replicas and a host all that are on it, whether or not the role still has hosts", () => {
  const roles = { train: { pool: "pod", command }, data: { alongside: "train", command } };
  const { ledger } = new Scene({ ...example, deployments: { ...example.deployments, pods: { roles } } });
  expect(select(ledger, ["pods/data"])).toMatchObject({ replicas: ["pods/data/0"], wholeHosts: new Set() });
  expect(select(ledger, ["pod-1-w2"])).toMatchObject({
    hosts: ["pod-1-w2"],
    replicas: ["pods/data/0", "pods/train/0"],
  });
  expect(select(ledger, ["pod-1-w2"]).gangHosts).toHaveLength(4);
  expect(select({ ...ledger, placements: {} }, ["selfplay/train"])).toMatchObject({
    hosts: [],
    replicas: ["selfplay/train/0"],
  });
  expect(() => select(ledger, ["proxy"])).toThrow(/switched off/);
  expect(() => select(ledger, [""])).toThrow(/empty/);
});
