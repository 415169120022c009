// The plan in words, for preview and for the stack's outputs.
import { groupBy, sum } from "../collections.ts";
import { doneReplicas, enabledRoles, gangsOf, overReplicas, slicesOf, stoppedReplicas } from "../gangs.ts";
import { hasEnded } from "../launches.ts";
import { pointsIn, valuesLabel } from "../points.ts";
import { hourlyPrice, pricesDate, usualDiskGb } from "../prices.ts";
import { awaitedStages, isPaused } from "../stages.ts";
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

const pointsShown = 4;

const held = (plan: Plan): SlicePlan[] => plan.slices.filter(({ action }) => action !== "release");

export function summarize(plan: Plan): FleetSummary {
  const slices = held(plan).flatMap(({ slice }) => slice ?? []);
  const gangs = gangsOf(plan.ledger);
  const done = doneReplicas(plan.ledger);
  const enabled = enabledRoles(plan.ledger);
  const shown = enabled.filter(({ launch, deployment }) => !launch || !hasEnded(deployment, plan.ledger));
  const roles = shown.map((role) => {
    const placed = role.replicas.flatMap((replica) => gangs.get(replica) ?? []);
    const places = placed.flatMap((gang) => (role.per === "slice" ? slicesOf(gang) : gang.hosts));
    const finished = role.replicas.filter((replica) => done.has(replica)).length;
    const failed = role.replicas.filter((replica) => replica in plan.ledger.failed).length;
    const stopped = role.replicas.filter((replica) => stoppedReplicas(plan.ledger).has(replica)).length;
    const waiting = role.serves ? 0 : role.replicas.length - placed.length - finished - failed - stopped;
    const awaited =
      awaitedStages(role, enabled, overReplicas(plan.ledger))
        .map(({ name }) => name)
        .join(" and ") || "a slice";
    const parts = [
      role.points && `${plural(role.replicas.length, "point")}, ${placed.length} at once`,
      foldNames(places.sort(naturalOrder())),
      waiting > 0 && `${waiting} ${isPaused(role, plan.ledger) ? "paused" : `waiting for ${awaited}`}`,
      failed > 0 && `${failed} failed (restart --failed tries again)`,
      stopped > 0 && `${stopped} stopped (only restart goes on)`,
      finished > 0 && `${finished} finished (up --rerun runs again)`,
    ];
    return [role.id, parts.filter(Boolean).join("; ") || "no replicas"];
  });
  const working = new Set([...gangs.values()].flatMap(slicesOf));
  return {
    slices: slices.length,
    hosts: sum(slices.map(({ hosts }) => hosts.length)),
    chips: sum(slices.map(({ pool }) => pool.acceleratorType.chips)),
    roles: Object.fromEntries(roles),
    spares: namesOf(slices.filter((slice) => !working.has(slice.name))) || "none",
  };
}

/** Compute Engine bills them apart from the chips, and a new project's quota may hold only two. */
function bootDisks(plan: Plan): string[][] {
  const sizes = held(plan).flatMap(({ slice }) =>
    slice?.pool.api === "compute" ? slice.hosts.length * (slice.pool.diskGb ?? usualDiskGb) : [],
  );
  const text = `${sum(sizes)} GB, which this price leaves out, and which count against the region's disk quota`;
  return sizes.length > 0 ? [["boot disks", text]] : [];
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

/** The points of each sweep, and the most that a role with a `timeout` can cost. */
function runLimits({ ledger }: Plan): string[][] {
  const over = overReplicas(ledger);
  return enabledRoles(ledger).flatMap((role) => {
    const { id, points, timeout, slices, per } = role;
    const left = role.replicas.filter((replica) => !over.has(replica) && !(replica in ledger.failed));
    const hourly = role.pools.flatMap((name) => {
      const { acceleratorType, capacity } = ledger.desired.config.quota[name] ?? {};
      if (!acceleratorType || !capacity) return [];
      return (hourlyPrice(acceleratorType, capacity).usd * slices) / (per === "host" ? acceleratorType.hosts : 1);
    });
    const usd = (Math.max(...hourly) * left.length * (timeout ?? 0)) / 3_600_000;
    const shown = left
      .slice(0, pointsShown)
      .map((replica) => valuesLabel(replica, pointsIn(ledger.desired)) || replica);
    const lines = [
      points && shown.join(" | ") + (left.length > pointsShown ? ` | and ${left.length - pointsShown} more` : ""),
      usd > 0 &&
        !role.serves &&
        `${plural(left.length, "run")} of up to ${span(timeout ?? 0)}: at most $${usd.toFixed(2)} while they run`,
    ];
    return lines.flatMap((line) => (line ? [[id, line]] : []));
  });
}

function failureRule({ ledger }: Plan): string[][] {
  const pools = Object.entries(ledger.desired.config.quota).flatMap(([name, { idle }]) =>
    idle === "release" ? name : [],
  );
  const points = enabledRoles(ledger).some((role) => role.points) ? ", and a sweep's point at once" : "";
  const rule = `once its results are safe, a job that is given up on loses its slice an hour later${points}`;
  return pools.length > 0 ? [["idle: release", `${pools.join(", ")}: ${rule}`]] : [];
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
  const rows = [
    ...Object.entries(summary.roles),
    ["spares", summary.spares],
    ...bootDisks(plan),
    ...flexRuns(plan),
    ...runLimits(plan),
    ...failureRule(plan),
    ...changes,
  ];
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
