import { z } from "zod";

export const authorsSchema = z.record(z.string(), z.object({ name: z.string(), at: z.number() }));
