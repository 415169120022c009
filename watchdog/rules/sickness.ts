// Slices that only we think are bad. They get patience, a brake and a budget, because we may be the ones at fault.
import type { TpuNode } from "../../fleet/cloud.ts";
import type { Finding } from "../../fleet/plan/types.ts";
import { foldNames, plural, span } from "../../fleet/text.ts";
import { type GangView, reportOf, type Views } from "../assess.ts";
import { accusesItsSlice } from "./jobs.ts";
import { askDelete } from "./losses.ts";
import { healthySpellMs, type Pass } from "./pass.ts";
import { type Pulse, pulseOf } from "./pulse.ts";

const bootMs = 15 * 60_000;
const silentNodesAllowed = 3;
const fullDiskPercent = 95;

const worstFirst: readonly Pulse[] = ["stopped", "absent", "unknown", "unread", "beating"];

interface Checkup {
  readonly finding: Finding;
  readonly node: TpuNode;
  readonly hosts: readonly string[];
  readonly answering: readonly string[];
  readonly silent: readonly string[];
  /** Those of them that have been so for too long. */
  readonly overdue: readonly string[];
  /** The most damning among the silent hosts, or among the overdue if there are any. */
  readonly pulse?: Pulse;
  readonly silentSince: number;
  /** How long it may be silent. */
  readonly patienceMs: number;
  /** The gang whose failures point at it. */
  readonly accuser?: GangView;
}

/** Returns the slices that should be given no new work. The `exempt` only count toward the brakes. */
export function tendSickness(
  pass: Pass,
  findings: readonly Finding[],
  views: Views,
  exempt: ReadonlySet<string>,
): string[] {
  const { history, seen, now, settings } = pass;
  const accusers = [...views.values()].filter((view) => accusesItsSlice(pass, view));
  const checkups = findings.flatMap((finding) => checkUp(pass, finding, accusers) ?? []);
  const isOverdue = (c: Checkup, from = 0): boolean =>
    c.silent.length > 0 && pass.isDue(Math.max(c.silentSince, from) + c.patienceMs);
  // Slices that have only just gone quiet count too, or the first of a mass failure would slip under the brake.
  const sick = checkups.filter(
    (c) => c.accuser || (c.silent.length > 0 && (!pass.slice(c.finding.name).booting || isOverdue(c))),
  );
  const ours = findings.flatMap(({ node, condition }) => (node && condition !== "foreign" ? node : []));
  const reached = new Set(checkups.flatMap(({ node, answering }) => (answering.length > 0 ? node.zone : [])));
  const notAlive = sick.filter((c) => c.accuser || c.pulse !== "beating");
  const aliveIn = (zone: string): Checkup[] => sick.filter((c) => c.pulse === "beating" && c.node.zone === zone);
  history.trustedSince = seen.blind ? undefined : (history.trustedSince ?? now);

  for (const checkup of sick.filter(({ finding }) => !exempt.has(finding.name))) {
    const { finding, node, silentSince, accuser, pulse } = checkup;
    const { name } = finding;
    const past = pass.slice(name);
    // With only SSH to go by, hosts that are alive and out of reach are a reason to doubt it.
    const bySshAlone = !accuser && pulse === "absent";
    const brake =
      (bySshAlone && reached.size === 0 && "no host answers, so the watchdog itself may be cut off") ||
      tooMany(bySshAlone ? sick : notAlive, ours, node.zone, settings.maxSick) ||
      // Where SSH reaches no one, a host that has only lost its writer looks dead, and a new one could not be set up.
      (!reached.has(node.zone) && tooMany(aliveIn(node.zone), ours, node.zone, settings.maxSick)) ||
      (seen.passing && "only a watchdog replaces a slice that looks sick");
    // Hosts come back one by one, so after any doubt the last of them get their whole time again.
    if (brake) past.releasedAt = null;
    else if (past.releasedAt === null) past.releasedAt = now;
    const countFrom = Math.max(history.trustedSince ?? now, past.releasedAt ?? 0, seen.awakeSince);

    const reprieve = accuser ? undefined : reprieveOf(pass, checkup);
    const hold = !reprieve && brake;
    const spent = !accuser && past.silentNodes >= silentNodesAllowed;
    const overdue = isOverdue(checkup);
    const isPending = reprieve ? pulse === "unknown" && !seen.passing : !hold;
    if (!spent && !accuser && (!overdue || isPending)) pass.expecting = true;
    if (!overdue && !accuser) continue;

    const why = accuser
      ? `${accuser.gang.replica} keeps failing on it with a device error`
      : `${foldNames(checkup.overdue)} has been silent for ${span(now - silentSince)}${pulse === "stopped" ? ", and its pulse has stopped" : ""}`;
    if (hold)
      pass.flag({
        key: "hold",
        kind: "hold",
        reason: `holding: ${hold}`,
        next: "nothing is deleted; if they are dead, run tpu-fleet replace",
      });
    const refused = past.deletes?.key === checkup.node.id && past.deletes.error;
    const next = hold
      ? "held by the brake"
      : spent
        ? `${silentNodesAllowed} replacements did not help, so it is left alone`
        : `it is replaced${refused ? `, though the last delete failed: ${refused}` : ""}`;
    pass.flag({
      key: `slice/${name}`,
      kind: accuser ? "faulty" : "silent",
      slice: name,
      reason: `${name}: ${why}`,
      next: reprieve ?? next,
      since: accuser ? undefined : silentSince,
    });
    if (reprieve || hold || spent || (!accuser && !isOverdue(checkup, countFrom))) continue;
    replace(pass, checkup, why, views);
  }
  return checkups
    .filter((c) => c.accuser || c.hosts.some((host) => isUnheard(pass, host, c.node)))
    .map((c) => c.finding.name);
}

/** In the fleet or in that zone: a zone's network can fail while the fleet as a whole looks well. */
function tooMany(
  sick: readonly Checkup[],
  ours: readonly TpuNode[],
  zone: string,
  maxSick: number,
): string | undefined {
  const excess = (isIn: (node: TpuNode) => boolean, where: string): string | undefined => {
    const count = sick.filter(({ node }) => isIn(node)).length;
    const limit = Math.ceil(maxSick * ours.filter(isIn).length - 1e-9);
    return count > limit ? `${plural(count, "slice")}${where} look sick, and maxSick allows ${limit}` : undefined;
  };
  return excess(() => true, "") ?? excess((node) => node.zone === zone, ` in ${zone}`);
}

/** Why its silence is no evidence against it. */
function reprieveOf(pass: Pass, { finding, overdue, pulse }: Checkup): string | undefined {
  if (pulse === "beating")
    return "it is kept, since its pulse shows that it is alive: check the firewall and its sshd, or run tpu-fleet replace";
  if (pulse === "unread")
    return `it is kept, since its pulse cannot be read: ${pass.slice(finding.name).pulses?.[overdue[0] ?? ""]?.error}`;
  return pulse === "unknown" ? "a watchdog replaces it unless its pulse shows that it is alive" : undefined;
}

function isUnheard({ seen }: Pass, host: string, node: TpuNode): boolean {
  return seen.sights.get(host)?.node === node.id && !reportOf(host, node, seen.sights);
}

function replace(pass: Pass, { finding, node, overdue, answering, accuser }: Checkup, why: string, views: Views): void {
  const past = pass.slice(finding.name);
  const firstTry = past.deletes?.key !== node.id;
  const gangs = [...views.values()].map(({ gang }) => gang).filter(({ slice }) => slice.name === finding.name);
  const witnesses = gangs
    .filter((gang) => gang !== accuser?.gang)
    .map(({ replica, hosts }) => ({ replica, hosts: hosts.filter((host) => answering.includes(host)) }));
  const pulses = Object.fromEntries(overdue.map((host) => [host, past.pulses?.[host]?.value]));
  if (!askDelete(pass, finding, { why, witnesses, ...(!accuser && { silent: overdue, pulses }) }) || !firstTry) return;

  if (!accuser) past.silentNodes++;
  for (const gang of gangs) {
    const job = pass.history.replicas[gang.replica];
    if (job?.attempt) job.down ??= { since: pass.now, cause: accuser ? "faulty" : "silent" };
    if (job && gang === accuser?.gang) Object.assign(job, { replacements: job.replacements + 1, failures: 0 });
  }
}

function checkUp(pass: Pass, finding: Finding, accusers: readonly GangView[]): Checkup | undefined {
  const { name, slice, node, condition } = finding;
  const { seen, now, settings } = pass;
  const past = pass.slice(name);
  if (!slice || !node || condition !== "ready" || past.readySince === undefined) return undefined;

  const answering: string[] = [];
  const silent = new Map<string, number>();
  let silentSince = now;
  for (const host of slice.hosts) {
    const sight = seen.sights.get(host);
    if (sight?.node !== node.id) pass.expecting = true;
    else if (sight.kind === "silent") {
      silent.set(host, sight.since);
      silentSince = Math.min(silentSince, sight.since);
    } else if (sight.kind === "report" || sight.kind === "bare") {
      answering.push(host);
      const percent = sight.kind === "report" ? sight.report.diskPercent : 0;
      if (percent >= fullDiskPercent)
        pass.flag({
          key: `disk/${host}`,
          kind: "disk",
          slice: name,
          reason: `${host}: its disk is ${percent}% full`,
          next: "your files are left alone: free some space",
        });
    } else if (now - sight.since > settings.silence) {
      // It may be alive, or not be ours at all, and a new TPU would cure neither.
      pass.flag({
        key: `access/${name}`,
        kind: sight.kind,
        slice: name,
        reason: `${host}: ${sight.message}`,
        next: "nothing is deleted; it is dialled again",
        since: sight.since,
      });
    } else if (past.booting) pass.expecting = true;
  }
  if (answering.length === slice.hosts.length) {
    past.booting = false;
    if (now - past.readySince >= healthySpellMs) past.silentNodes = 0;
  } else if (past.booting && silent.size > 0 && now - past.readySince < bootMs) pass.expecting = true;

  const patienceMs = past.booting ? Math.max(bootMs, settings.silence) : settings.silence;
  const accuser = accusers.find((view) => view.gang.slice.name === name);
  const overdue = [...silent].filter(([, since]) => now - since >= patienceMs).map(([host]) => host);
  const doubted = overdue.length > 0 ? overdue : [...silent.keys()];
  const pulse = worstFirst.find((each) => doubted.some((host) => pulseOf(pass, name, host) === each));
  return {
    finding,
    node,
    hosts: slice.hosts,
    answering,
    silent: [...silent.keys()],
    overdue: overdue.filter((host) => pulseOf(pass, name, host) === pulse),
    pulse,
    silentSince: Math.max(silentSince, past.readySince),
    patienceMs,
    accuser,
  };
}
