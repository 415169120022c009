// Slices that only we think are bad. We may be the ones at fault, so they get patience, and few are replaced at once.

import type { TpuNode } from "../../../fleet/cloud.ts";
import { jobsAnsweringOn } from "../../../fleet/gang-state.ts";
import type { SliceHistory } from "../../../fleet/history.ts";
import { hostStatus, iapFirewallRule } from "../../../fleet/host-status.ts";
import type { Finding } from "../../../fleet/plan/types.ts";
import { foldNames, plural, span } from "../../../fleet/text.ts";
import { deleteErrorOf, healthySpellMs } from "../draft.ts";
import { blamedSlice } from "../jobs/blame.ts";
import { type Pulse, pulseOf } from "./pulse.ts";
import type { SlicesDraft } from "./reducer.ts";

const bootMs = 15 * 60_000;
const silentNodesAllowed = 3;
const fullDiskPercent = 95;

const worstFirst: readonly Pulse[] = ["stopped", "absent", "unknown", "unread", "beating"];

/** Of a slice that is up. */
interface Health {
  readonly finding: Finding;
  readonly node: TpuNode;
  readonly isReached: boolean;
  /** When the first of its silent hosts fell silent, if it has any. */
  readonly silentSince?: number;
  /** How long it may be silent. */
  readonly patienceMs: number;
  /** The hosts that have been so for longer. */
  readonly overdue: readonly string[];
  /** The worst among the silent hosts, or among the overdue if there are any. */
  readonly pulse?: Pulse;
  /** The replica that keeps meeting device errors on it. */
  readonly failing?: string;
}

export function tendSickness(draft: SlicesDraft): void {
  const { findings, nodes, gangs, before, settings, duringUp } = draft.seen;
  const blaming = new Map([...gangs].map(([replica, view]) => [blamedSlice(view, before.jobs[replica]), replica]));
  // With those that are out of sight, or a mass failure could pass for a small one.
  const all = findings.flatMap((finding) => checkHealth(draft, finding, blaming) ?? []);
  const ours = findings.flatMap(({ name, node, condition }) =>
    condition === "foreign" ? [] : (node ?? nodes.get(name) ?? []),
  );
  // Slices that have only just gone quiet count too, for the same reason.
  const sick = all.filter(
    (each) =>
      each.failing ||
      (each.silentSince !== undefined && (!draft.of(each.finding.name).booting || isOverdue(draft, each))),
  );
  const reached = new Set(all.flatMap(({ node, isReached }) => (isReached ? node.zone : [])));
  const notAlive = sick.filter(({ failing, pulse }) => failing || pulse !== "beating");

  for (const health of sick.filter(({ finding }) => !finding.hiddenIn && !draft.ending.has(finding.name))) {
    const { zone } = health.node;
    const tooManyOf = (some: readonly Health[]): string | undefined => tooMany(some, ours, zone, settings.maxSick);
    // With only SSH to go by, hosts that are alive and out of reach are a reason to doubt it.
    const bySshAlone = !health.failing && health.pulse === "absent";
    const doubt =
      (bySshAlone && reached.size === 0 && "no host answers, so the watchdog itself may be cut off") ||
      tooManyOf(bySshAlone ? sick : notAlive) ||
      // Where SSH reaches no one, a host that has only lost its pulse looks dead, and a new one could not be set up.
      (!reached.has(zone) && tooManyOf(sick.filter(({ pulse, node }) => pulse === "beating" && node.zone === zone))) ||
      (duringUp && "only a watchdog replaces a slice that looks sick");
    judgeSick(draft, health, doubt || undefined);
  }
}

const isOverdue = (draft: SlicesDraft, { silentSince, patienceMs }: Health, from = 0): boolean =>
  silentSince !== undefined && draft.isDue(Math.max(silentSince, from) + patienceMs);

/** In the fleet or in that zone: a zone's network can fail while the fleet as a whole looks well. */
function tooMany(sick: readonly Health[], ours: readonly TpuNode[], zone: string, maxSick: number): string | undefined {
  const excess = (isIn: (node: TpuNode) => boolean, where: string): string | undefined => {
    const count = sick.filter(({ node }) => isIn(node)).length;
    const limit = Math.ceil(maxSick * ours.filter(isIn).length - 1e-9);
    return count > limit ? `${plural(count, "slice")}${where} look sick, and maxSick allows ${limit}` : undefined;
  };
  return excess(() => true, "") ?? excess((node) => node.zone === zone, ` in ${zone}`);
}

/** `doubt` is a reason to distrust our own view of the fleet. */
function judgeSick(draft: SlicesDraft, health: Health, doubt: string | undefined): void {
  const { now, awakeSince, before, duringUp, ledger } = draft.seen;
  const { finding, failing, pulse, silentSince = now } = health;
  const { name } = finding;
  const { iap } = ledger.desired.config.ssh;
  const past = draft.of(name);
  // Hosts come back one by one, so after any doubt the last of them get their whole time again.
  if (doubt) past.releasedAt = null;
  else if (past.releasedAt === null) past.releasedAt = now;
  const countFrom = Math.max(draft.history.trustedSince ?? now, past.releasedAt ?? 0, awakeSince);

  const whyKept = failing ? undefined : whyPulseKeepsIt(past, health, iap);
  const hold = !whyKept && doubt;
  const isSpent = !failing && (before.repairs.bySlice[name]?.silentNodes ?? 0) >= silentNodesAllowed;
  const overdue = isOverdue(draft, health);
  const isUndecided = whyKept ? pulse === "unknown" && !duringUp : !hold;
  draft.expecting ||= !isSpent && !failing && (!overdue || isUndecided);
  if (!overdue && !failing) return;

  const aside = pulse === "stopped" ? ", and its pulse has stopped" : iap ? ` (for IAP, ${iapFirewallRule})` : "";
  const why = failing
    ? `${failing} keeps failing on it with a device error`
    : `${foldNames(health.overdue)} has been silent for ${span(now - silentSince)}${aside}`;
  const error = deleteErrorOf(before.repairs, finding);
  const advice = "nothing is deleted; if they are dead, run tpu-fleet replace";
  if (hold) draft.troubles.push({ key: "hold", kind: "hold", reason: `holding: ${hold}`, next: advice });
  const next =
    whyKept ||
    (hold && "held by the brake") ||
    (isSpent && `${silentNodesAllowed} replacements did not help, so it is left alone`) ||
    `it is replaced${error ? `, though the last delete failed: ${error}` : ""}`;
  const [kind, since] = failing ? (["faulty", undefined] as const) : (["silent", silentSince] as const);
  draft.troubles.push({ key: `slice/${name}`, kind, slice: name, reason: `${name}: ${why}`, next, since });
  if (!whyKept && !hold && !isSpent && (failing || isOverdue(draft, health, countFrom))) condemn(draft, health, why);
}

function whyPulseKeepsIt({ pulses }: SliceHistory, { overdue, pulse }: Health, iap = false): string | undefined {
  const advice = "check the firewall and its sshd, or run tpu-fleet replace";
  if (pulse === "beating") return `it is kept, since its pulse shows that it is alive: ${advice}`;
  // IAP says the same of a dead host and of one that the firewall hides, even while it reaches others.
  if (pulse === "absent" && iap) return `it is kept, since it has no pulse to go by: ${advice}`;
  if (pulse === "unread") return `it is kept, since its pulse cannot be read: ${pulses?.[overdue[0] ?? ""]?.error}`;
  return pulse === "unknown" ? "a watchdog replaces it unless its pulse shows that it is alive" : undefined;
}

function condemn(draft: SlicesDraft, { finding, node, overdue, failing }: Health, why: string): void {
  // That of the failing replica was saved when it was stopped.
  const evidenceFrom = jobsAnsweringOn(node, draft.seen.gangs, draft.seen.statuses).filter(
    ({ replica }) => replica !== failing,
  );
  const pulses = Object.fromEntries(overdue.map((host) => [host, draft.of(finding.name).pulses?.[host]?.value]));
  draft.condemned.push({ finding, why, evidenceFrom, ...(!failing && { silent: overdue, pulses }) });
}

function checkHealth(
  draft: SlicesDraft,
  finding: Finding,
  blaming: ReadonlyMap<string | undefined, string>,
): Health | undefined {
  const { name, slice } = finding;
  const { nodes, statuses, now, settings } = draft.seen;
  const [node, past] = [nodes.get(name), draft.of(name)];
  if (!slice || !node || past.readySince === undefined) return undefined;

  let answering = 0;
  const silent = new Map<string, number>();
  for (const host of slice.hosts) {
    const status = hostStatus({ host, node }, statuses);
    if (!status) draft.expecting = true;
    else if (status.kind === "silent") silent.set(host, status.since);
    else if (status.kind === "report" || status.kind === "bare") {
      answering++;
      const percent = status.kind === "report" ? status.report.diskPercent : 0;
      const [reason, next] = [`${host}: its disk is ${percent}% full`, "your files are left alone: free some space"];
      if (percent >= fullDiskPercent)
        draft.troubles.push({ key: `disk/${host}`, kind: "disk", slice: name, reason, next });
    } else if (draft.isDue(status.since + settings.silence)) {
      // It may be alive, or not be ours at all, and a new TPU would cure neither.
      const [reason, next] = [`${host}: ${status.message}`, "nothing is deleted; it is dialled again"];
      draft.troubles.push({ key: `access/${name}`, kind: status.kind, slice: name, reason, next, since: status.since });
    } else if (past.booting) draft.expecting = true;
  }
  const failing = blaming.get(name);
  if (failing || answering < slice.hosts.length) draft.unfit.add(name);
  if (answering === slice.hosts.length) {
    past.booting = false;
    if (now - past.readySince >= healthySpellMs) draft.proven.add(name);
  } else if (past.booting && silent.size > 0 && now - past.readySince < bootMs) draft.expecting = true;

  const patienceMs = past.booting ? Math.max(bootMs, settings.silence) : settings.silence;
  const overdue = [...silent].filter(([, since]) => now - since >= patienceMs).map(([host]) => host);
  const doubted = overdue.length > 0 ? overdue : [...silent.keys()];
  const pulse = worstFirst.find((each) => doubted.some((host) => pulseOf(draft, name, host) === each));
  return {
    finding,
    node,
    isReached: answering > 0,
    silentSince: silent.size > 0 ? Math.max(Math.min(...silent.values()), past.readySince) : undefined,
    patienceMs,
    overdue: overdue.filter((host) => pulseOf(draft, name, host) === pulse),
    pulse,
    failing,
  };
}
