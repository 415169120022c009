// What a person asks of a run besides the config. It is in the environment, so that plain `pulumi` can be told too.
import { upSelectors } from "../fleet/points.ts";
import type { Intent } from "../fleet/shipping.ts";

type Flag = Exclude<keyof Intent, "selectors">;

const flagVariables: Readonly<Record<Flag, string>> = {
  overwrite: "TPU_FLEET_OVERWRITE",
  rerun: "TPU_FLEET_RERUN",
  newCode: "TPU_FLEET_NEW_CODE",
  keepCode: "TPU_FLEET_KEEP_CODE",
  discardResults: "TPU_FLEET_DISCARD_RESULTS",
  follow: "TPU_FLEET_FOLLOW",
};
const flags = Object.entries(flagVariables) as [Flag, string][];

export const variablesOf = (intent: Intent): Record<string, string> => ({
  TPU_FLEET_DEPLOYMENTS: intent.selectors.join(),
  ...Object.fromEntries(flags.map(([flag, variable]) => [variable, String(Boolean(intent[flag]))])),
});

const listIn = (text = ""): string[] => upSelectors([text]);

/** For the program. `TPU_FLEET_RERUN` and `TPU_FLEET_NEW_CODE` may hold the selectors themselves. */
export function readIntent(): Intent {
  const selectors = listIn(process.env.TPU_FLEET_DEPLOYMENTS);
  const given = flags.map(([flag, variable]) => {
    const text = process.env[variable] ?? "";
    const isList = (flag === "rerun" || flag === "newCode") && !/^(|0|1|true|false)$/i.test(text);
    if (isList) selectors.push(...listIn(text));
    return [flag, isList || /^(1|true)$/i.test(text)];
  });
  return { selectors, ...Object.fromEntries(given) };
}
