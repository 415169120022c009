// The plan in words, for preview and for the stack's outputs.
import { groupBy, sum } from "../collections.ts";
import { doneReplicas, enabledRoles, gangsOf } from "../gangs.ts";
import { hourlyPrice, pricesDate } from "../prices.ts";
import { foldNames, namesOf, naturalOrder, plural, span } from "../text.ts";
import type { Plan, SlicePlan } from "./types.ts";

export interface FleetSummary {
  /** The counts take in slices that are still being asked for. */
  readonly slices: number;
  readonly hosts: number;
  readonly chips: number;
  /** By `deployment/role`, where it runs. */
  readonly roles: Readonly<Record<string, string>>;
  /** The slices that have no work. */
  readonly spares: string;
}

const held = (plan: Plan): SlicePlan[] => plan.slices.filter(({ action }) => action !== "release");

export function summarize(plan: Plan): FleetSummary {
  const slices = held(plan).flatMap(({ slice }) => slice ?? []);
  const gangs = gangsOf(plan.ledger);
  const done = doneReplicas(plan.ledger);
  const roles = enabledRoles(plan.ledger).map((role) => {
    const placed = role.replicas.flatMap((replica) => gangs.get(replica) ?? []);
    const places = placed.flatMap(({ slice, hosts }) => (role.per === "slice" ? slice.name : hosts));
    const finished = role.replicas.filter((replica) => done.has(replica)).length;
    const waiting = role.serves ? 0 : role.replicas.length - placed.length - finished;
    const parts = [
      foldNames(places.sort(naturalOrder())),
      waiting > 0 && `${waiting} waiting for a slice`,
      finished > 0 && `${finished} finished (change runId to run again)`,
    ];
    return [role.id, parts.filter(Boolean).join("; ") || "no replicas"];
  });
  const working = new Set([...gangs.values()].map(({ slice }) => slice));
  return {
    slices: slices.length,
    hosts: sum(slices.map(({ hosts }) => hosts.length)),
    chips: sum(slices.map(({ pool }) => pool.acceleratorType.chips)),
    roles: Object.fromEntries(roles),
    spares: namesOf(slices.filter((slice) => !working.has(slice))) || "none",
  };
}

/** What one run of each flex-start slice costs. */
function flexRuns(plan: Plan): string[][] {
  const slices = held(plan).flatMap(({ slice }) => slice ?? []);
  return [...groupBy(slices, ({ pool }) => pool)].flatMap(([{ acceleratorType, capacity, maxRun }, some]) => {
    if (!maxRun) return [];
    const usd = (hourlyPrice(acceleratorType, capacity).usd * maxRun) / 3_600_000;
    const run = `about $${usd.toFixed(2)} a slice for ${span(maxRun)}`;
    return [["flex-start", `${namesOf(some)}: ${run}, and asked for again while there is work`]];
  });
}

export function describePlan(plan: Plan): string {
  const summary = summarize(plan);
  const changing = plan.slices.filter(({ action }) => action !== "keep");
  const changes = [...groupBy(changing, ({ action, zone, reason }) => `${action} ${zone} ${reason}`).values()].map(
    (group) => {
      const [{ action, zone, reason }] = group as [SlicePlan];
      const names = `${namesOf(group)} in ${zone}`;
      const why = action === "wait" ? `${reason}; left for a later run` : reason;
      return [action, why ? `${names}: ${why}` : names];
    },
  );
  const rows = [...Object.entries(summary.roles), ["spares", summary.spares], ...flexRuns(plan), ...changes];
  const width = Math.max(...rows.map(([label = ""]) => label.length));

  const prices = held(plan).flatMap(({ slice }) =>
    slice ? hourlyPrice(slice.pool.acceleratorType, slice.pool.capacity) : [],
  );
  const cost = `${prices.some(({ ceiling }) => ceiling) ? "at most" : "about"} $${sum(prices.map(({ usd }) => usd)).toFixed(2)}`;
  return [
    `${plural(summary.slices, "slice")}, ${plural(summary.hosts, "host")}, ${plural(summary.chips, "chip")}: ${cost} an hour at list prices (${pricesDate})`,
    ...rows.map(([label = "", text]) => `  ${label.padEnd(width)}  ${text}`),
  ].join("\n");
}
