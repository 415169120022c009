import { expect, test } from "vitest";
import { clockWarnings } from "../../fleet/clock-paths.ts";
import { parseConfig } from "../../fleet/config/parse.ts";
import { rolesOf } from "../../fleet/roles.ts";

function isWarned(command, capacity = "spot") {
  const quota = { a: { acceleratorType: "v3-8", zone: "europe-west4-a", capacity } };
  const config = parseConfig({ quota, deployments: { d: { roles: { r: { command } } } } });
  return clockWarnings(rolesOf(config), config).length > 0;
}

test.each([
  "python train.py --out gs://b/runs/$(date +%m%d-%H%M)",
  'python train.py --out "gs://b/runs/`date "+%F %T"`/ckpt"',
  "STAMP=$(date +%s)\npython train.py gs://b/$STAMP",
  "python -m MaxText.train base.yml run_name=test-$(date +%H%M)",
  "python train.py --workdir /tmp/$EPOCHSECONDS",
])("%s loses its checkpoints on spot TPUs, and only there", (command) => {
  expect([isWarned(command), isWarned(command, "on-demand")]).toEqual([true, false]);
});

test.each([
  'echo "started at $(date)"; python train.py --out gs://b/$FLEET_RUN_ID',
  "python train.py | tee logs/$(date +%s).log",
  "began=$(date +%s); python src/train.py; echo took $(($(date +%s) - began))",
  "python update.py --date 2027-01-01 --out data/date",
])("%s does not", (command) => {
  expect(isWarned(command)).toBe(false);
});
