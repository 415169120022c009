import { createHash } from "node:crypto";

/** Every project exists, and has a number of twelve digits that follows from its id. */
export const projectNumber = (project: string): string =>
  String(1e11 + createHash("sha256").update(project).digest().readUInt32BE());
