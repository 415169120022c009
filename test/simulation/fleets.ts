// The fleets that seeds get, and the edits that a person makes to them.
import type { Dice } from "./model/dice.ts";

export const zones = ["europe-west4-a", "us-central1-a", "us-central1-b"] as const;
const [first, second, third] = zones;

interface PoolText {
  acceleratorType: string;
  zone: string[];
  count: number;
  capacity: "spot" | "on-demand" | "flex-start";
  maxRun?: string;
  api?: "tpu" | "compute";
  idle: "keep" | "release";
  queued?: boolean;
  protect?: boolean;
  exclude?: number[];
}

interface RoleText {
  command: string;
  pool?: string[];
  count?: number;
  per?: "slice" | "host";
  runId?: string;
  heartbeat?: string;
  onError?: string;
  setup?: string;
  ready?: string;
  image?: string;
  needs?: string[];
  alongside?: string;
}

export interface FleetText {
  quota: Record<string, PoolText>;
  deployments: Record<string, { enabled: boolean; roles: Record<string, RoleText> }>;
  limits?: {
    expires?: string;
    chips?: { family: "v3" | "v6e"; zone: string; capacity: "spot" | "on-demand"; chips: number }[];
  };
}

const slowly = (dice: Dice): string => `sleep ${Math.round(dice.span(1, 300))}`;

/** Every role has room whichever way it is edited, and every pool can do without the first zone. */
export function randomFleet(dice: Dice): FleetText {
  const idle = (): PoolText["idle"] => (dice.chance(0.3) ? "release" : "keep");
  const vm = { acceleratorType: "v3-8", capacity: "spot" } as const;
  const quota: FleetText["quota"] = { vm: { ...vm, zone: [first, second], count: dice.between(3, 4), idle: idle() } };
  const finishing = (): string => `exit 0 after ${Math.round(dice.span(60, 400_000))}`;
  const roles: Record<string, RoleText> = {
    play: { command: "serve play", pool: ["vm"], count: dice.between(1, 2), heartbeat: "2m" },
    train: { command: dice.chance(0.5) ? finishing() : "serve train", pool: ["vm"] },
  };
  const { play } = roles as { play: RoleText };
  if (dice.chance(0.25)) play.needs = ["train"];
  if (dice.chance(0.2)) roles.board = { command: "serve board", alongside: "train" };
  if (dice.chance(0.5)) {
    quota.pod = { ...vm, acceleratorType: "v3-32", zone: [second], count: dice.between(1, 2), idle: idle() };
    roles.big = dice.chance(0.7)
      ? { command: dice.chance(0.4) ? finishing() : "serve big", pool: ["pod"], heartbeat: "2m" }
      : { command: "serve shard", pool: ["pod"], per: "host", count: 3 };
  }
  if (dice.chance(0.35)) {
    quota.extra = { ...vm, zone: [third], count: 1, idle: idle(), queued: dice.chance(0.7) };
    play.pool = dice.chance(0.5) ? ["vm", "extra"] : ["extra", "vm"];
  }
  mixApis(quota, dice);
  for (const role of Object.values(roles)) if (dice.chance(0.3)) role.setup = slowly(dice);
  if (dice.chance(0.3)) Object.assign(roles.train ?? {}, { ready: slowly(dice) });
  if (dice.chance(0.3)) play.ready = slowly(dice);
  if (dice.chance(0.2)) play.image = "player:latest";
  const fleet: FleetText = { quota, deployments: { main: { enabled: true, roles } } };
  if (!dice.chance(0.4)) return fleet;
  const chips = { [first]: 8, [second]: 16 + 16 * (quota.pod?.count ?? 0), [third]: 4 };
  const grants = (["spot", "on-demand"] as const).flatMap((capacity) =>
    zones.flatMap((zone) => (["v3", "v6e"] as const).map((family) => ({ family, zone, capacity, chips: chips[zone] }))),
  );
  return { ...fleet, limits: { chips: grants } };
}

/** Moves some pools to Compute Engine, and makes some flex-start. Their slices keep their size. */
function mixApis({ vm, pod, extra }: FleetText["quota"], dice: Dice): void {
  if (vm && dice.chance(0.3)) Object.assign(vm, { api: "compute", acceleratorType: "v6e-4" });
  if (pod && dice.chance(0.6)) Object.assign(pod, { api: "compute", acceleratorType: "v6e-16" });
  if (!extra) return;
  if (dice.chance(0.4)) Object.assign(extra, { api: "compute", acceleratorType: "v6e-4" });
  if (dice.chance(0.6)) Object.assign(extra, { capacity: "flex-start", maxRun: "30h", acceleratorType: "v6e-4" });
}

/** Changes one thing, and says what. */
export function edit(fleet: FleetText, dice: Dice): string {
  const { main } = fleet.deployments;
  const { vm, pod } = fleet.quota;
  const [name, role] = dice.pick(Object.entries(main?.roles ?? {})) ?? [];
  const [poolName, pool] = dice.pick(Object.entries(fleet.quota)) ?? [];
  const play = main?.roles.play;
  if (!main || !vm || !role || !pool || !play) throw new Error("not a fleet from randomFleet");
  const [small, big] = pod?.api === "compute" ? ["v6e-4", "v6e-16"] : ["v3-8", "v3-32"];
  const edits: Record<string, () => unknown> = {
    nothing: () => {},
    [`the runId of ${name}`]: () => Object.assign(role, { runId: String(Number(role.runId ?? 1) + 1) }),
    [`the onError of ${name}`]: () => Object.assign(role, { onError: role.onError ? undefined : "dmesg" }),
    [`the setup of ${name}`]: () => Object.assign(role, { setup: slowly(dice) }),
    "the count of play": () => Object.assign(play, { count: play.count === 1 ? 2 : 1 }),
    "the count of vm": () => Object.assign(vm, { count: vm.count === 3 ? 4 : 3, exclude: [] }),
    "the zones of vm": () => Object.assign(vm, { zone: vm.zone.includes(first) ? [second] : [first, second] }),
    "the size of pod": () =>
      pod &&
      Object.assign(pod, {
        acceleratorType: pod.acceleratorType === big && main.roles.big?.per !== "host" ? small : big,
      }),
    "which slice vm excludes": () => Object.assign(vm, { count: 4, exclude: [dice.between(1, 4)] }),
    [`the capacity of ${poolName}`]: () =>
      Object.assign(pool, { capacity: pool.capacity === "spot" ? "on-demand" : "spot", maxRun: undefined }),
    [`the idle of ${poolName}`]: () => Object.assign(pool, { idle: pool.idle === "keep" ? "release" : "keep" }),
    "whether main is enabled": () => Object.assign(main, { enabled: !main.enabled }),
  };
  const chosen = main.enabled ? (dice.pick(Object.keys(edits)) ?? "nothing") : "whether main is enabled";
  edits[chosen]?.();
  return chosen;
}
