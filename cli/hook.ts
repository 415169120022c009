import { text } from "node:stream/consumers";
import type { Command } from "commander";
import { z } from "zod";
import { ownerLabel } from "../fleet/cloud.ts";

const requestSchema = z.object({
  project: z.string(),
  zone: z.string(),
  name: z.string(),
  owner: z.string(),
  body: z.unknown().optional(),
});

/** What the program's local Commands and ssh run. States and SSH configs hold these calls, so they must keep working. */
export function registerHook(program: Command): void {
  const hook = program.command("hook", { hidden: true });

  hook.command("request").action(async () => {
    const { TpuApi } = await import("../cloud/tpu-api/client.ts");
    const request = requestSchema.parse(JSON.parse(await text(process.stdin)));
    const api = new TpuApi(request.project);
    if (request.body && !(await api.getRequest(request))) await api.createRequest(request, request.body);
  });

  hook.command("withdraw").action(async () => {
    const { TpuApi } = await import("../cloud/tpu-api/client.ts");
    const at = requestSchema.parse(JSON.parse(await text(process.stdin)));
    const api = new TpuApi(at.project);
    const request = await api.getRequest(at);
    // A request that has a node, or is getting one, is left to whatever releases that node: a later run, or the sweep.
    if (request?.labels[ownerLabel] !== at.owner || request.phase === "granting" || (await api.getNode(at))) return;
    await api.finish(await api.deleteRequest(at, request.phase === "up" || request.phase === "suspending"));
  });

  hook.command("dial <folder> <host>").action(async (folder: string, host: string) => {
    const { dial } = await import("./ssh-config/dial.ts");
    await dial(folder, host);
  });

  for (const step of ["release", "handover", "sweep"] as const)
    hook.command(step).action(async () => {
      const [{ tearDown }, { sweepSchema }] = [await import("../stack/teardown.ts"), await import("../stack/state.ts")];
      const { connectTo } = await import("./shared/connect.ts");
      await tearDown(step, sweepSchema.parse(JSON.parse(await text(process.stdin))), console.log, connectTo);
    });
}
