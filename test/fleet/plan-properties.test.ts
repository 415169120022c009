import fc from "fast-check";
import { expect, test } from "vitest";
import { ownerLabel } from "../../fleet/cloud.ts";
import { isRecord, sum } from "../../fleet/collections.ts";
import { valueAt } from "../../fleet/config/tree.ts";
import { UserError } from "../../fleet/errors.ts";
import { locate } from "../../fleet/layout.ts";
import { Planner, placesOf, pods, repair, vms, zoneA, zoneB } from "./planning.ts";

const settings = { seed: 1, numRuns: 150 };
const pick = (...values) => fc.constantFrom(...values);
const between = (min, max) => fc.integer({ min, max });

const pool = (make, least) =>
  fc
    .record({ count: between(least, least + 2), zone: pick([zoneA], [zoneA, zoneB]), idle: pick("keep", "release") })
    .map(({ count, ...more }) => make(count, more));
/** Every one of them has room for its roles. */
const fleets = fc.record({
  quota: fc.record({ a: pool(vms, 4), p: pool(pods, 2) }),
  roles: fc.record({
    train: fc.record({ pool: pick(["a"], ["a", "p"]), count: between(0, 1) }),
    play: fc.record({ pool: pick(["a"]), count: between(0, 2), hosts: pick(undefined, ["a-2..4"]) }),
    shard: fc.record({ pool: pick(["p"]), per: pick("host"), count: between(0, 4) }),
  }),
});
const states = fc.array(pick("READY", "READY", "PREEMPTED", "REPAIRING", "DELETING", "gone", "theirs"), {
  minLength: 10,
  maxLength: 10,
});

function afterFaults(fleet, fates, planner = new Planner().up(fleet)) {
  for (const [i, name] of [...planner.nodes.keys()].entries()) {
    if (fates[i] === "gone") planner.nodes.delete(name);
    else planner.set(name, fates[i] === "theirs" ? { labels: { [ownerLabel]: "theirs" } } : { state: fates[i] });
  }
  return planner;
}
const mayRunJobs = (node) => node?.labels[ownerLabel] === "ours" && node.state !== "PREEMPTED";
const holds = (arbitraries, check) => fc.assert(fc.property(...arbitraries, check), settings);

test("a first plan places every replica, and a second changes nothing", () =>
  holds([fleets], (fleet) => {
    const planner = new Planner().up(fleet);
    const plan = planner.plan(fleet);
    expect(Object.keys(placesOf(plan))).toHaveLength(sum(Object.values(fleet.roles).map(({ count }) => count)));
    expect(plan.ledger).toEqual(planner.ledger);
    expect(plan.slices.filter(({ action }) => action !== "keep")).toEqual([]);
  }));

test("after any faults and any edit, no host or port is shared, and each replica is within its pools and hosts", () =>
  holds([fleets, states, fleets], (fleet, fates, edited) => {
    const { ledger, slices } = afterFaults(fleet, fates).plan(edited);
    const placements = Object.entries(ledger.placements);
    const hosts = placements.flatMap(([, placement]) => placement.hosts);
    const ports = placements.flatMap(([, { port, ports }]) => Array.from({ length: ports }, (_, i) => port + i));
    expect([new Set(hosts).size, new Set(ports).size]).toEqual([hosts.length, ports.length]);
    for (const [replica, { hosts }] of placements) {
      const role = edited.roles[replica.split("/")[1]];
      const { slice, action, condition } = slices.find(({ name }) => name === locate(hosts[0]).slice);
      expect(role.pool).toContain(slice.poolName);
      expect(!role.hosts || [2, 3, 4].includes(slice.number)).toBe(true);
      expect([action === "release", condition === "foreign"]).toEqual([false, false]);
    }
  }));

test("a replica that may be running is never moved by faults elsewhere, nor restarted", () =>
  holds([fleets, states, pick(undefined, repair)], (fleet, fates, kind) => {
    const planner = afterFaults(fleet, fates);
    const { placements } = planner.plan(fleet, { repair: kind }).ledger;
    for (const [replica, before] of Object.entries(planner.ledger.placements))
      if (mayRunJobs(planner.nodes.get(locate(before.hosts[0]).slice))) expect(placements[replica]).toEqual(before);
  }));

test("a replica that an edit takes off a live slice is on the books as a departure", () =>
  holds([fleets, states, fleets], (fleet, fates, edited) => {
    const planner = afterFaults(fleet, fates);
    const { placements, pendingStops } = planner.plan(edited).ledger;
    for (const [replica, { hosts }] of Object.entries(planner.ledger.placements))
      if (mayRunJobs(planner.nodes.get(locate(hosts[0]).slice)) && placements[replica]?.hosts[0] !== hosts[0])
        expect(pendingStops).toContainEqual(expect.objectContaining({ replica, hosts }));
  }));

test("without an edit nothing alive is deleted, and with one, nothing of another stack's", () =>
  holds([fleets, states, fleets], (fleet, fates, edited) => {
    const planner = afterFaults(fleet, fates);
    const doomed = (config) =>
      planner.plan(config).slices.filter(({ action, clear }) => clear || action === "replace" || action === "release");
    expect(doomed(fleet).filter(({ node }) => node.state !== "PREEMPTED")).toEqual([]);
    expect(doomed(edited).filter(({ node }) => node.labels[ownerLabel] !== "ours")).toEqual([]);
  }));

test("in whatever order a plan's deletes and creates happen, no zone passes its limit", () =>
  holds([fleets, states, fleets, between(0, 8), between(0, 8)], (fleet, fates, edited, ...room) => {
    const planner = afterFaults(fleet, fates);
    const chipsOf = (type) => (type === "v3-8" ? 4 : 16);
    const ours = [...planner.nodes.values()].filter(({ labels }) => labels[ownerLabel] === "ours");
    const chips = [zoneA, zoneB].map((zone, i) => {
      const held = sum(ours.filter((node) => node.zone === zone).map((node) => chipsOf(node.acceleratorType)));
      return { family: "v3", capacity: "spot", zone, chips: held + 4 * room[i], held };
    });
    const { slices } = planner.plan({ ...edited, limits: { chips: chips.map(({ held, ...grant }) => grant) } });
    for (const { zone, held, chips: limit } of chips) {
      const arriving = slices.filter((s) => ["create", "replace"].includes(s.action) && s.zone === zone);
      const added = arriving
        .filter(({ node }) => node?.zone !== zone)
        .map(({ slice }) => slice.pool.acceleratorType.chips);
      expect(held + sum(added)).toBeLessThanOrEqual(limit);
    }
  }));

/** The path of every value in a config. */
const pathsIn = (value, path = []) =>
  Object.entries(isRecord(value) ? value : {}).flatMap(([key, inner]) => [
    [...path, key],
    ...pathsIn(inner, [...path, key]),
  ]);

test("whichever key is left out or emptied, the run is refused or deletes no live TPU", () =>
  holds([fleets, fc.boolean(), fc.nat(), pick(undefined, null, "", {}, [])], (fleet, externalIps, place, blank) => {
    const config = { ...fleet, quota: { ...fleet.quota, a: { ...fleet.quota.a, externalIps } } };
    const planner = new Planner().up(config);
    const edited = structuredClone(config);
    const path = pathsIn(config).at(place % pathsIn(config).length);
    const parent = valueAt(edited, path.slice(0, -1));
    if (blank === undefined) delete parent[path.at(-1)];
    else parent[path.at(-1)] = blank;
    edited.roles ||= {};
    try {
      const { refusals, slices } = planner.plan(edited);
      const lost = slices.filter(({ action, clear }) => clear || action === "replace" || action === "release");
      expect(refusals.length > 0 ? [] : lost).toEqual([]);
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
    }
  }));
