// What a run of a set-up stack comes to, in a few lines.
import { groupBy } from "../../fleet/collections.ts";
import { plural } from "../../fleet/text.ts";
import { type Change, changeLines } from "../shared/changes.ts";

/** By the end of a resource's type. */
const nouns = Object.entries({
  ":Service": "API",
  ":Bucket": "bucket",
  ":Account": "service account",
  ":Firewall": "firewall rule",
  ":Router": "router",
  ":RouterNat": "Cloud NAT",
  ":Instance": "VM",
  ":Secret": "secret",
  Member: "grant",
});

/** What is new is counted. Whatever touches something that exists is named. */
export function summaryOf(changes: readonly Change[], confirmed: boolean): string {
  const real = changes.filter(({ type }) => !type.startsWith("tpu-fleet:"));
  if (real.length === 0) return "Nothing in Google Cloud needs to change.";
  const created = real.filter(({ action }) => action === "create");
  const counts = [
    ...groupBy(created, ({ type }) => nouns.find(([end]) => type.endsWith(end))?.[1] ?? "other resource"),
  ];
  return [
    confirmed ? "Done in Google Cloud:" : "In Google Cloud, this would:",
    ...(created.length > 0
      ? [`  create   ${counts.map(([noun, { length }]) => plural(length, noun)).join(", ")}`]
      : []),
    ...changeLines(real.filter(({ action }) => action !== "create")),
  ].join("\n");
}
