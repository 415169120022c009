// The keys of a role.
import type { z } from "zod";
import { mostPoints } from "../matrix.ts";
import * as field from "./fields.ts";
import { foreignRoleKeys } from "./foreign-keys.ts";
import { matrix } from "./matrix.ts";
import { bucketMounts } from "./mounts.ts";
import { maxHosts } from "./pool.ts";

const frameworks = ["jax", "pytorch", "tensorflow", "dtensor", "ray"] as const;

const { flag, list, oneOf, script, section, whole, word } = field;

const keys = {
  command: script.optional().describe("A shell command, run on the host or, with `image`, in the container."),
  image: field
    .matching(/^\w\S*$/, "an image name such as REGISTRY/PROJECT/NAME:TAG")
    .optional()
    .describe("A Docker image."),
  dockerArgs: list(field.anyText).prefault([]).describe("Further `docker run` arguments, one for each item."),
  privileged: flag.prefault(true).describe("Run the container with `--privileged`, which gives it the chips."),
  count: whole(0, maxHosts)
    .optional()
    .describe("How many replicas run at once: by default 1, or with `matrix` or `alongside`, all that fit."),
  matrix: matrix
    .optional()
    .describe(
      "[A sweep](sweeps.md): a map of variable to values, which is crossed, or a list of maps. One replica for each point, up to 10,000.",
    ),
  sample: whole(1, mostPoints)
    .optional()
    .describe("Run only this many of the `matrix`'s points, drawn at random. Raising it keeps those already drawn."),
  after: list(word)
    .prefault([])
    .describe("Roles of this deployment that must have finished first. It takes no seat until then."),
  priority: field
    .matching(/^[+-]?\d{1,6}$/, "a whole number")
    .transform(Number)
    .prefault(0)
    .describe("Higher goes first, and pushes lower aside when it has no other seat."),
  timeout: field
    .duration(1000)
    .optional()
    .describe("How long a replica may run, over all its attempts, before the watchdog ends it for good."),
  slices: whole(1, 256).prefault(1).describe("Slices for each replica, for [multislice](multislice.md)."),
  per: oneOf(["slice", "host"]).prefault("slice").describe("Whether a replica takes a whole `slice` or one `host`."),
  pool: list(word).optional().describe("A pool, or a list by preference. Required if there are several pools."),
  hosts: list(word).optional().describe("Selectors to stay within, such as `alpha-5..10`."),
  env: field.variables
    .prefault({})
    .describe("Variables for the job. `~/`, `$HOME` and a few more are expanded on the host. A value may be a secret."),
  secrets: list(word).prefault([]).describe("Names from `secrets` to pass as variables."),
  workdir: field.anyText.optional().describe("A local folder to ship and run in. Needs `bucket`."),
  workdirIgnore: list(field.anyText)
    .prefault([])
    .describe(
      "Patterns, as in `.gitignore`, for files in `workdir` that are not code. They are not shipped, and restart nothing.",
    ),
  mounts: bucketMounts
    .optional()
    .describe("Folders in Cloud Storage to [mount](mounts.md), by path: `{ /data: gs://my-bucket/data }`."),
  setup: script.optional().describe("Runs before the job, and again after a reboot and when it or `workdir` changes."),
  setupInputs: list(field.innerPath)
    .optional()
    .describe("The files or globs in `workdir` whose change runs `setup` again. By default, all."),
  outputs: list(field.innerPath)
    .prefault([])
    .describe(
      "Files, folders or globs in the job's folder to [save when it ends](results.md). Braces and `FLEET_*` variables are expanded.",
    ),
  sync: list(field.innerPath)
    .prefault([])
    .describe(
      "Folders in the job's folder to [save every minute](results.md#folders-that-follow-the-run), and to put back on its next slice. Needs `bucket`.",
    ),
  onError: script.optional().describe("Runs when the job fails; its output is saved with the log's tail."),
  restarts: whole(0, 1_000_000).prefault(5).describe("Restarts after failures in a row, before giving up."),
  heartbeat: field
    .duration(1000)
    .optional()
    .describe(
      "The job is hung if it has touched `$FLEET_HEARTBEAT`, but not for this long. Until its first beat `status` says so, and after an hour that is an incident.",
    ),
  onNotice: oneOf(["signal", "ignore"])
    .prefault("signal")
    .describe("On a preemption or maintenance notice, `signal` (SIGTERM) or `ignore`."),
  stopGrace: field
    .duration(0)
    .prefault("30s")
    .describe("The time between SIGTERM and SIGKILL when the job is stopped."),
  runId: field
    .matching(/^[\w.-]{1,60}$/, "letters, digits, ., _ and -")
    .prefault("1")
    .describe("Part of `FLEET_RUN_ID`. To change it gives every replica a [new run](runs.md), as `up --rerun` does."),
  needs: list(word).prefault([]).describe("Roles of this deployment that must be ready first."),
  ready: script.optional().describe("Succeeds once the job is ready. Without it, started is ready."),
  readyTimeout: field
    .duration(1000)
    .refine((ms) => ms <= 2 * 3_600_000, "use at most 2h")
    .optional()
    .describe("How long `ready` may take to succeed, up to 2h; by default 10m."),
  alongside: word.optional().describe("Run as a helper on this role's hosts, without the chips."),
  framework: oneOf(frameworks).optional().describe("`jax`, `pytorch`, `tensorflow`, `dtensor` or `ray`."),
  processes: whole(1, 8).prefault(1).describe("Processes on each host, each with its share of the chips."),
};

export const role = section(keys, foreignRoleKeys);

export type RoleConfig = z.output<typeof role>;
