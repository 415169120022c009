// What a person's run should refuse, or mention.

import { isSpent, mismatches, ownerLabel } from "../cloud.ts";
import { readDayOrMoment } from "../config/fields.ts";
import { unnamedNetwork } from "../config/pool-checks.ts";
import { valueAt } from "../config/tree.ts";
import { expiryWarning, hasExpired, timeOf } from "../expiry.ts";
import { slicesInUse } from "../gangs.ts";
import { nodePrefix, poolNameOf } from "../layout.ts";
import { namesOf } from "../text.ts";
import { editedMismatches } from "./findings.ts";
import { launchRefusals } from "./launching.ts";
import { isStated, omissions } from "./omissions.ts";
import type { PlanInput, SlicePlan } from "./types.ts";
import { unreadNotices, unreadRefusals } from "./unread.ts";

export function* refusalsOf(slices: readonly SlicePlan[], input: PlanInput): Generator<string> {
  const { desired, ledger } = input;
  const now = timeOf(input.cloud, input.now);
  const before = ledger.desired;
  // A `down` that is still running would delete whatever this took back.
  if (ledger.isGoing) yield "the fleet is being taken down: finish that with tpu-fleet down --confirm, and then run up";
  if (Object.keys(ledger.slices).length > 0) {
    const fixed = [
      ["gcp:project", before.project, desired.project],
      ["tpu-fleet:namePrefix", nodePrefix(before.config), nodePrefix(desired.config)],
      // The new login could neither see nor stop the old one's jobs.
      ["tpu-fleet:ssh.user", before.config.ssh.user, desired.config.ssh.user],
    ];
    for (const [key, was, is] of fixed)
      if (was !== is)
        yield `${key} is "${is}", and this fleet was made with "${was}": change it back, or destroy the fleet first`;
  }
  // A node would be out of sight once its pool had another API.
  for (const name of new Set(Object.keys(ledger.slices).map(poolNameOf))) {
    const [was, is] = [before.config.quota[name]?.api, desired.config.quota[name]?.api];
    if (was && is && was !== is)
      yield `tpu-fleet:quota.${name} would go from api: ${was} to api: ${is}, and it has slices: change it back, add a new pool, and set this one's count: 0`;
  }
  // Not a mistake in the config itself, since a pool that already runs without the key must go on.
  for (const [name, pool] of Object.entries(desired.config.quota)) {
    const hasSlices = Object.keys(ledger.slices).some((slice) => poolNameOf(slice) === name);
    const was = hasSlices ? before.config.quota[name] : undefined;
    if (was?.subnetwork !== pool.subnetwork || was?.network !== pool.network) yield* unnamedNetwork(name, pool);
  }
  for (const { condition, reason } of slices) if (condition === "foreign" && reason) yield reason;
  // As after the state was lost. Its jobs would run on where the plan has no host, and no one has asked for a new one.
  for (const { name, slice, node, condition } of slices)
    if (
      slice &&
      node &&
      condition === "ready" &&
      !(name in ledger.slices) &&
      node.workers.length !== slice.hosts.length
    )
      yield `${name} is a ${node.acceleratorType} of this stack's, and tpu-fleet:quota.${slice.poolName}.acceleratorType is ${slice.pool.acceleratorType.type}: run up with the type that it has, and change that afterwards`;

  const working = slicesInUse(ledger);
  const doomed = slices.filter(({ name, slice, holds, condition, action, unwanted }) => {
    const poolName = poolNameOf(name);
    // Only `protect: false` lifts it for the edit that it comes with.
    const pool = (isStated(desired, "quota", poolName, "protect") ? desired : before).config.quota[poolName];
    // A slice that was idle already under `idle: release` is on its way out, whatever the edit.
    const wasWanted = before.config.quota[poolName]?.idle === "keep" || working.has(name);
    const dropped =
      unwanted && (!slice || wasWanted) && (action === "release" || condition === "busy" || condition === "unread");
    return pool?.protect && holds && condition !== "dead" && (dropped || condition === "outdated");
  });
  if (doomed.length > 0)
    yield `this change would delete ${namesOf(doomed)}, which protect: true forbids: undo it, or set protect: false on the pool`;

  yield* omissions(slices, input);
  if (!input.repair) yield* launchRefusals(desired, ledger);
  yield* unreadRefusals(slices, input);

  // It can no longer be withdrawn, and its node would arrive too late to be seen to differ by this edit.
  const arriving = slices.filter(({ slice, node, request, condition }) => {
    const was = slice && before.config.quota[slice.poolName];
    if (!was || node || !request || condition !== "queued") return false;
    return editedMismatches(request, was, slice.pool).length > 0;
  });
  if (arriving.length > 0)
    yield `${namesOf(arriving)}: being granted just now, with the old settings. Run up again once it is READY`;

  const typed = String(valueAt(desired.written, ["limits", "expires"]));
  if (desired.config.limits.expires && !readDayOrMoment(typed))
    yield `tpu-fleet:limits.expires is "${typed}": write a day, or a moment with its zone, such as 2027-02-15T18:00:00Z or 2027-02-15T10:00:00-08:00`;
  const expired = hasExpired(desired.config.limits, now) && slices.some(({ action }) => action !== "release");
  if (expired) yield expiryWarning(desired.config.limits, now) ?? "";
}

export function* warningsOf(
  slices: readonly SlicePlan[],
  { desired, cloud, ledger, now }: PlanInput,
): Generator<string> {
  const expiry = expiryWarning(desired.config.limits, timeOf(cloud, now));
  if (expiry) yield expiry;
  for (const { text } of unreadNotices(slices, cloud)) yield text;

  const matched = new Set(slices.flatMap(({ node, request }) => [node?.id, request]));
  const strays = [
    ...cloud.nodes.filter(({ id }) => !matched.has(id)),
    ...cloud.requests.filter((each) => !matched.has(each)),
  ];
  for (const stray of strays) {
    if (stray.labels[ownerLabel] === ledger.owner)
      yield `${stray.name} in ${stray.zone} carries this stack's label and is not one of its slices. It is left alone until the fleet is destroyed.`;
  }
  for (const request of cloud.requests) {
    if (isSpent(request) && request.labels[ownerLabel] !== ledger.owner)
      yield `Someone else's queued request ${request.name} in ${request.zone} is ${request.state}, and holds quota until they delete it.`;
  }

  const unlike = slices.filter(({ slice, node, condition }) => {
    if (!slice || !node || condition !== "ready") return false;
    const { runtimeVersion, serviceAccount } = slice.pool;
    const differs = (wanted: string | undefined, seen: string | undefined): boolean =>
      Boolean(wanted && seen && wanted !== seen);
    return (
      mismatches(node, slice.pool).length > 0 ||
      differs(runtimeVersion, node.runtimeVersion) ||
      differs(serviceAccount, node.serviceAccount)
    );
  });
  if (unlike.length > 0)
    yield `${namesOf(unlike)}: built with other settings than the pool has now, and kept. To rebuild, use tpu-fleet replace.`;
}
