// Where buckets and disks may be mounted.
import * as field from "./fields.ts";

/** What a host, or a job's container, needs for itself. */
const taken = "(bin|boot|dev|etc|lib|lib64|proc|root|run|sbin|snap|sys|usr|var|workdir)(/.*)?|tmp|home(/[^/]+)?";
const path = new RegExp(`^(?!/(${taken})$)(/\\w[\\w.@+-]*)+$`);
const pathFix = "an absolute path of its own, such as /data, with no / at its end and no part that begins with a dot";

export const mountPath = field.matching(path, pathFix);

export const bucketMounts = field.map(
  path,
  `use ${pathFix}`,
  field.matching(/^gs:\/\/[a-z0-9][a-z0-9._-]+[a-z0-9](\/[^\p{Cc}*]*)?$/u, "a folder such as gs://my-bucket/data"),
);
