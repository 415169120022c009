// Signs a person's `up`, and refuses one that would undo a colleague's.
import { spawnSync } from "node:child_process";
import { type Author, authorsAfter, rollbacks } from "../fleet/authors.ts";
import { refusal, UserError } from "../fleet/errors.ts";
import type { Desired } from "../fleet/ledger.ts";
import { harmless } from "../host/terminal-text.ts";
import { localUser } from "../stack/backend.ts";
import type { Intent } from "../stack/intent.ts";
import { projectRoot } from "../stack/project.ts";
import type { Shipment } from "./workdirs.ts";

function localAuthor(): Author {
  const folder = projectRoot();
  const git = spawnSync("git", ["config", "user.name"], { cwd: folder, encoding: "utf8", timeout: 10_000 });
  const name = (git.status === 0 && git.stdout.trim()) || process.env.USER || localUser() || "someone";
  return { name: harmless(name).slice(0, 60), folder };
}

/** `taken` has the parts that are from this person's file, unless all are. */
export function signed(
  shipment: Shipment,
  before: Desired | undefined,
  { deployments, overwrite }: Intent,
  taken: ReadonlySet<string> | undefined,
): Shipment {
  const { desired, warnings = [] } = shipment;
  const edit = { before, after: desired, taken, author: localAuthor(), now: Date.now() };
  const undone = rollbacks(edit);
  if (undone.length > 0 && !overwrite) {
    const orName = deployments.length > 0 ? "" : ", or apply only what is yours: tpu-fleet up DEPLOYMENT";
    const lines = [
      refusal(undone).message,
      `Bring your copy up to date${orName}.`,
      "If you mean it, add --overwrite. For plain pulumi, set TPU_FLEET_OVERWRITE=1.",
    ];
    throw new UserError(lines.join("\n"));
  }
  return {
    ...shipment,
    desired: { ...desired, authors: authorsAfter(edit) },
    warnings: [...undone.map((line) => `Overwriting: ${line}.`), ...warnings],
  };
}
