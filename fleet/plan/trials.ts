// Which replicas an edit is tried on, before it is saved and every replica is given it.

import { digest, sortBy } from "../collections.ts";
import { enabledRoles, type Gang, gangsOf, targetsOfGang } from "../gangs.ts";
import { jobsOn, reportOf, type Statuses, type Target, tasksOn } from "../host-status.ts";
import type { JobSpec } from "../job.ts";
import type { Desired, Ledger } from "../ledger.ts";
import { type Role, roleIdOf } from "../roles.ts";
import { specsOf } from "../specs.ts";
import type { Plan } from "./types.ts";

export interface Trial {
  readonly gang: Gang;
  readonly targets: readonly Target[];
  readonly jobs: readonly JobSpec[];
}

/** What a host has to fetch or run before the job can start. */
const groundwork = ({ id, setup, image, mounts }: Role, { snapshots }: Desired): unknown[] => [
  setup,
  image,
  snapshots[id],
  mounts,
];

/** One for each role that has run, if its groundwork has changed and one of its seats can be had now. It stays where it began. */
export function chooseTrials(
  { ledger, slices }: Plan,
  before: Ledger,
  statuses: Statuses,
  triedOn: readonly string[],
): Trial[] {
  const nodes = new Map(
    slices.flatMap(({ name, action, node }) => (action === "keep" || action === "import" ? [[name, node]] : [])),
  );
  const earlier = new Map(enabledRoles(before).map((role) => [role.id, role]));
  const isEdited = (role: Role): boolean => {
    const was = earlier.get(role.id);
    const now = groundwork(role, ledger.desired);
    return Boolean(was && now.some(Boolean) && digest(now) !== digest(groundwork(was, before.desired)));
  };
  const gangs = gangsOf(ledger);
  const runningOn = (targets: readonly Target[]): string[] =>
    targets.flatMap((target) =>
      jobsOn(target, statuses).flatMap(({ replica, state }) => (state === "running" ? replica : [])),
    );

  return enabledRoles(ledger)
    .filter(isEdited)
    .flatMap((role) => {
      const seats = role.replicas.flatMap((replica) => {
        const gang = gangs.get(replica);
        const targets = gang && targetsOfGang(gang, (slice) => nodes.get(slice));
        if (!gang || !targets?.every((target) => reportOf(target, statuses))) return [];
        // Another replica has yet to leave it.
        const isTaken =
          !role.serves &&
          runningOn(targets).some((other) => other !== replica && !earlier.get(roleIdOf(other))?.serves);
        return isTaken ? [] : { gang, targets };
      });
      // A free seat stops nothing. One where the replica is placed and does not run may be at fault itself.
      const rankOf = ({ gang: { replica, hosts }, targets }: Omit<Trial, "jobs">): number =>
        before.placements[replica]?.hosts[0] !== hosts[0] ? 0 : runningOn(targets).includes(replica) ? 1 : 2;
      const wasChosen = ({ gang, targets }: Omit<Trial, "jobs">): boolean =>
        triedOn.includes(gang.slice.name) ||
        targets.some((target) => tasksOn(target, statuses).some(({ step }) => step === "trial" || step === "tried"));
      for (const { gang, targets } of sortBy(seats, (seat) => [Number(!wasChosen(seat)), rankOf(seat)])) {
        const jobs = specsOf(gang, gangs, ledger, (slice) => nodes.get(slice));
        if (jobs) return { gang, targets, jobs };
      }
      return [];
    });
}
