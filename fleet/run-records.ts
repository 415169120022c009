// What outlasts a fleet. Each host saves a record of each attempt among its results, and `down` adds what the plan knew.

import { z } from "zod";
import { groupBy, sortBy } from "./collections.ts";
import { spellingsIn } from "./config/spelling.ts";
import { doneReplicas, type Gang, stoppedReplicas } from "./gangs.ts";
import { isPast, ownerOfDeployment } from "./launches.ts";
import { type Ledger, sweepCodeSchema } from "./ledger.ts";
import { memo } from "./memo.ts";
import { pointsIn } from "./points.ts";
import { hourlyPrice } from "./prices.ts";
import { codeOf, rolesOf } from "./roles.ts";
import { currentRun, desiredFor, parseToken, type Run, type Runs, runOf, runsSchema, settingsOf } from "./runs.ts";
import { secretsOf, withoutSecrets } from "./secrets.ts";

const texts = z.record(z.string(), z.string());

/** What an attempt ran, and on what. It holds no secret. */
const aboutSchema = z
  .object({
    point: texts,
    by: z.string(),
    commit: z.string(),
    /** The hash of the `workdir`, which names its archive in the bucket. */
    snapshot: z.string(),
    command: z.string(),
    setup: z.string(),
    image: z.string(),

    env: texts,
    acceleratorType: z.string(),
    capacity: z.string(),
    zone: z.string(),
    slice: z.string(),
    chips: z.number(),
    dollarsAnHour: z.number(),
  })
  .partial();
export type About = z.infer<typeof aboutSchema>;

const longestText = 2000;

export function aboutOf(gang: Pick<Gang, "replica" | "role" | "slice">, zone: string, ledger: Ledger): About {
  const { replica, role, slice } = gang;
  const desired = desiredFor(replica, ledger.desired);
  const clean = (value: unknown): About =>
    JSON.parse(JSON.stringify(value), (_, text: unknown) => {
      if (typeof text !== "string") return text;
      return secretsOf(desired).includes(text) ? "[secret]" : withoutSecrets(text, desired).slice(0, longestText);
    });
  const { acceleratorType, capacity } = slice.pool;
  const part = role.serves ? 0 : role.per === "host" ? 1 / acceleratorType.hosts : role.slices;
  return {
    ...memo(desired, `about ${role.id}`, () => aboutSchema.parse(clean(settingsOf(role, [])))),
    ...clean({ point: role.points?.get(replica) }),
    by: runOf(replica, role, ledger).by ?? ownerOfDeployment(role.deployment, desired),
    commit: desired.commits[role.id] || undefined,
    snapshot: codeOf(desired.snapshots[role.id])?.replace(".tar.gz", ""),
    ...{ acceleratorType: acceleratorType.type, capacity, zone, slice: slice.name },
    chips: acceleratorType.chips * part,
    dollarsAnHour: hourlyPrice(acceleratorType, capacity).usd * part,
  };
}

/** One host's part in one attempt, as host/attempts.sh writes it. Times are by that host's clock. */
export const attemptRecordSchema = z.object({
  about: aboutSchema,
  imageDigest: z.string().optional(),
  host: z.string(),
  startedAt: z.number(),
  endedAt: z.number().nullable(),
  exitCode: z.number().nullable(),
  stopped: z.boolean(),
  noticeAt: z.number().nullable(),
});
export type AttemptRecord = z.infer<typeof attemptRecordSchema>;

/** A record's name says all that a plan needs, so a listing is enough to learn what has finished. */
export interface RecordName {
  readonly replica: string;
  /** As that attempt had it. */
  readonly run: Run;
  readonly attempt: number;
  readonly startedAt: number;
  readonly hostRank: number;
  readonly hosts: number;
  /** This host's part has exited 0, and its outputs have been stored. */
  readonly isDone: boolean;
}

export function parseRecordName(name: string): RecordName | undefined {
  const [, folder, startedAt, attempt, hostRank, hosts, verdict, token = ""] =
    /^runs\/([\w.-]+)\/(\d+)_(\d+)_(\d+)of(\d+)_(open|done)_([\w.-]+)\.json$/.exec(name) ?? [];
  const run = parseToken(token);
  if (!folder || !run) return undefined;
  const numbers = { startedAt: +`${startedAt}`, attempt: +`${attempt}`, hostRank: +`${hostRank}`, hosts: +`${hosts}` };
  return { replica: folder.replaceAll(".", "/"), run, isDone: verdict === "done", ...numbers };
}

/** In the order of their starts. A number may be used twice if the plan is lost, so a host's second start is another attempt. */
export function byAttempt<Name extends RecordName>(names: readonly Name[]): Name[][] {
  const attempts: Name[][] = [];
  const latest = new Map<number, Name[]>();
  for (const name of sortBy(names, ({ startedAt }) => [startedAt])) {
    const known = latest.get(name.attempt);
    if (known?.every(({ hostRank, startedAt }) => hostRank !== name.hostRank || startedAt === name.startedAt))
      known.push(name);
    else {
      const next = [name];
      latest.set(name.attempt, next);
      attempts.push(next);
    }
  }
  return attempts;
}

/** Whether all the hosts of one attempt are done. */
const isFinish = (names: readonly RecordName[]): boolean =>
  new Set(names.flatMap(({ isDone, hostRank }) => (isDone ? hostRank : []))).size === names[0]?.hosts;

/** Each replica's runs, in the order of their last attempts. */
export function runsRecorded(names: readonly RecordName[]): Runs {
  const runs: Runs = {};
  const latestFirst = sortBy(names, ({ startedAt }) => [-startedAt]);
  for (const all of groupBy(latestFirst, ({ replica, run }) => `${replica} ${run.id}`).values()) {
    const finish = byAttempt(all).findLast(isFinish);
    const [last] = finish ?? all;
    if (last) runs[last.replica] = [{ ...last.run, finished: finish && true }, ...(runs[last.replica] ?? [])];
  }
  return runs;
}

/** What the plan knew when its fleet was taken down. */
export const lastFleetSchema = sweepCodeSchema.extend({
  version: z.literal(1),
  runs: runsSchema,
  /** By replica of the enabled roles, the id of its current run, or null if it had none. */
  current: z.record(z.string(), z.string().nullable()),
  points: z.record(z.string(), texts),
  /** By replica that had not finished, its last attempt. */
  past: z.record(z.string(), z.object({ attempt: z.number() })),
  /** The replicas that had been given up on. */
  failed: z.array(z.string()),
  /** As in the plan; and with those, the replicas that could not run without them. */
  stopped: z.array(z.string()).default([]),
  allStopped: z.array(z.string()).default([]),
  /** So that a value which Pulumi respells before the next `up` is still no edit. */
  spellings: z.unknown(),
});
export type LastFleet = z.infer<typeof lastFleetSchema>;

export function lastFleetOf(ledger: Ledger): LastFleet {
  const { runs, finished, past, failed, desired } = ledger;
  const roles = rolesOf(desired.config).filter(({ enabled, deployment }) => enabled && !isPast(deployment, ledger));
  const done = doneReplicas(ledger);
  // A helper has no verdict of its own.
  const replicas = roles.flatMap((role) => role.replicas.filter((each) => each in finished || !done.has(each)));
  return {
    ...{ version: 1, runs, sweeps: desired.sweeps, pointCode: desired.pointCode, failed: Object.keys(failed) },
    spellings: spellingsIn(desired),
    current: Object.fromEntries(replicas.map((replica) => [replica, currentRun(replica, ledger)?.id ?? null])),
    points: pointsIn(desired),
    stopped: ledger.stopped,
    allStopped: [...stoppedReplicas(ledger)],
    past: Object.fromEntries(Object.entries(past).filter(([replica]) => !(replica in finished))),
  };
}
