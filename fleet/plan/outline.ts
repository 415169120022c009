// The plan for scripts, as `up --json` prints it. Add fields freely, and change or remove none.
import { z } from "zod";
import { doneReplicas, enabledRoles, gangsOf, slicesOf, stoppedReplicas } from "../gangs.ts";
import { withoutSecrets } from "../secrets.ts";
import { naturalOrder } from "../text.ts";
import type { Plan } from "./types.ts";

const [text, count] = [z.string(), z.number()];

export const outlineSchema = z.object({
  slices: z.array(z.object({ name: text, action: text, zone: text, wasDead: z.boolean(), reason: text.nullable() })),
  roles: z.array(
    z.object({
      name: text,
      replicas: count,
      placed: count,
      finished: count,
      failed: count,
      stopped: count,
      slices: z.array(text),
    }),
  ),
});
export type Outline = z.infer<typeof outlineSchema>;

export function outlineOf({ slices, ledger }: Plan): Outline {
  const [gangs, done] = [gangsOf(ledger), doneReplicas(ledger)];
  return {
    slices: slices.map(({ name, action, zone, reason, condition, node, request }) => ({
      name,
      action,
      zone,
      wasDead: condition === "dead" && (node ?? request)?.phase === "dead" && !node?.failure,
      reason: reason ? withoutSecrets(reason, ledger.desired) : null,
    })),
    roles: enabledRoles(ledger).map(({ id, replicas }) => {
      const placed = replicas.flatMap((replica) => gangs.get(replica) ?? []);
      return {
        name: id,
        replicas: replicas.length,
        placed: placed.length,
        finished: replicas.filter((replica) => done.has(replica)).length,
        failed: replicas.filter((replica) => replica in ledger.failed).length,
        stopped: replicas.filter((replica) => stoppedReplicas(ledger).has(replica)).length,
        slices: [...new Set(placed.flatMap(slicesOf))].sort(naturalOrder()),
      };
    }),
  };
}
