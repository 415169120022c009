// What a person asks of an `up` besides the config. It is in the environment, so that plain `pulumi` can be told too.

export interface Intent {
  /** The deployments to apply alone. With none, it is the whole config. */
  readonly deployments: readonly string[];
  /** Even if that undoes what someone else has applied. */
  readonly overwrite: boolean;
}

export const variablesOf = ({ deployments, overwrite }: Intent): Record<string, string> => ({
  TPU_FLEET_DEPLOYMENTS: deployments.join(),
  TPU_FLEET_OVERWRITE: String(overwrite),
});

/** For the program. */
export function readIntent(): Intent {
  const { TPU_FLEET_DEPLOYMENTS: names = "", TPU_FLEET_OVERWRITE: overwrite = "" } = process.env;
  return { deployments: names.split(/[\s,]+/).filter(Boolean), overwrite: /^(1|true)$/i.test(overwrite) };
}
