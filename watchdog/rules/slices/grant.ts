// The grant's end: requests are withdrawn, jobs get their time to save, and then their slices are released.

import { ownerLabel } from "../../../fleet/cloud.ts";
import { endOf, expiryWarning, hasExpired, isReleaseAnnounced, isReleaseDue, timeOf } from "../../../fleet/expiry.ts";
import { guardOf } from "../../../fleet/guards.ts";
import { poolNameOf } from "../../../fleet/layout.ts";
import type { Finding } from "../../../fleet/plan/types.ts";
import { namesOf } from "../../../fleet/text.ts";
import type { SlicesDraft } from "./reducer.ts";
import { release } from "./release.ts";

const why = "the grant has ended";

export function endGrant(draft: SlicesDraft): void {
  const { ledger, cloud, applied, findings } = draft.seen;
  const { config, project } = ledger.desired;
  flagExpiry(draft);
  if (!isReleaseDue(ledger, cloud)) return;
  const isProtected = ({ name, node }: Finding): boolean =>
    Boolean(config.quota[poolNameOf(name)]?.protect || guardOf(node, project, applied.guards));
  const isOurs = ({ node, request }: Finding): boolean => (node ?? request)?.labels[ownerLabel] === ledger.owner;

  const kept = findings.filter((finding) => isOurs(finding) && isProtected(finding));
  if (kept.length > 0) {
    const reason = `${why}, and ${namesOf(kept)} may bill at list price, being protected`;
    const next = "it is left alone: run tpu-fleet down, or move tpu-fleet:limits.expires and run up";
    draft.troubles.push({ key: "grant/protected", kind: "protected", reason, next });
  }
  for (const finding of findings.filter((each) => !isProtected(each) && each.condition !== "foreign")) {
    draft.ending.add(finding.name);
    if (isOurs(finding)) release(draft, finding, why);
  }
}

function flagExpiry(draft: SlicesDraft): void {
  const { ledger, cloud, now } = draft.seen;
  const { limits } = ledger.desired.config;
  const time = timeOf(cloud, now);
  const reason = expiryWarning(limits, time);
  if (!reason) return;
  const ended = hasExpired(limits, time);
  if (!ended) draft.isDue(now + endOf(limits) - time);
  const next = !isReleaseAnnounced(ledger)
    ? `slices are kept, and bill, and lost ones are not replaced; ${ended ? "run tpu-fleet down" : "run tpu-fleet up to have them released instead"}`
    : cloud?.readAt === undefined
      ? "nothing is released until Google has confirmed the time"
      : `${ended ? "" : "then "}jobs are stopped, and every pool that is not protected is released`;
  draft.troubles.push({ key: ended ? "grant/ended" : "grant", kind: "grant", reason, next });
}
