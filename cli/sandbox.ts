import { type Command, Option } from "commander";
import { UserError } from "../fleet/errors.ts";
import { quote } from "../fleet/text.ts";
import { COMMAND_FAULTS } from "../sandbox/fault-kinds.ts";

const DAY_MS = 86_400_000;

const EXAMPLE = `
It keeps its files in TPU_FLEET_SANDBOX, or else in .sandbox/.

Example:
  tpu-fleet sandbox start
  eval "$(tpu-fleet sandbox env)"
  pulumi up
  tpu-fleet sandbox fault preempt alpha-1
  tpu-fleet sandbox stop`;

export function registerSandbox(program: Command): void {
  const client = (): Promise<typeof import("../sandbox/client.ts")> => import("../sandbox/client.ts");
  const sandbox = program
    .command("sandbox")
    .description("rehearse on an emulated cloud on this machine, with no account")
    .addHelpText("after", EXAMPLE);

  sandbox
    .command("start")
    .description("start the emulated cloud in the background")
    .option("--create-time <duration>", "how long creating a slice takes", "0s")
    .option("--delete-time <duration>", "how long deleting a slice takes", "0s")
    .addOption(
      new Option("--state <where>", "where Pulumi keeps its state: a folder, or the emulated Cloud Storage")
        .choices(["file", "gs"])
        .default("file"),
    )
    .addHelpText("after", "\nExample:\n  tpu-fleet sandbox start --create-time 20s")
    .action(
      async ({ createTime, deleteTime, state }: { createTime: string; deleteTime: string; state: "file" | "gs" }) => {
        const settings = {
          createMs: await milliseconds("--create-time", createTime),
          deleteMs: await milliseconds("--delete-time", deleteTime),
        };
        const { dir } = await (await client()).startSandbox({ settings, state, outlivesCaller: true });
        console.log(`The sandbox is running in ${dir}. To point this shell at it:\n  eval "$(tpu-fleet sandbox env)"`);
      },
    );

  sandbox
    .command("env")
    .description("print the settings that point pulumi, tpu-fleet and gcloud at the sandbox")
    .addHelpText("after", '\nExample:\n  eval "$(tpu-fleet sandbox env)"')
    .action(async () => {
      const { env } = await (await client()).openSandbox();
      for (const [name, value] of Object.entries(env)) console.log(`export ${name}=${quote(value)}`);
    });

  sandbox
    .command("fault")
    .description("make something go wrong")
    .argument("<kind>", "one of the kinds below")
    .argument("[target]", "a slice, host, zone or HTTP status")
    .addHelpText("after", `\nKinds:\n${faultTable()}\n\nExample:\n  tpu-fleet sandbox fault silence pod-2-w3`)
    .action(async (kind: string, target?: string) => {
      if (!isFaultKind(kind)) throw new UserError(`"${kind}" is not a kind of fault. The kinds are:\n${faultTable()}`);
      const [operand, effect] = COMMAND_FAULTS[kind];
      if (!target && kind !== "clear")
        throw new UserError(`This fault needs a target: tpu-fleet sandbox fault ${kind} ${operand}`);
      await (await (await client()).openSandbox()).fault(kind, target);
      console.log(`${[kind, target].join(" ").trim()}: ${effect}`);
    });

  sandbox
    .command("stop")
    .description("end the sandbox and every job on it, and remove its files")
    .addHelpText("after", "\nExample:\n  tpu-fleet sandbox stop")
    .action(async () => {
      const { sandboxDir, stopSandbox } = await client();
      console.log((await stopSandbox()) ? "The sandbox has stopped." : `There is no sandbox in ${sandboxDir()}.`);
    });
}

function isFaultKind(kind: string): kind is keyof typeof COMMAND_FAULTS {
  return Object.hasOwn(COMMAND_FAULTS, kind);
}

function faultTable(): string {
  return Object.entries(COMMAND_FAULTS)
    .map(([kind, [operand, effect]]) => `  ${`${kind} ${operand}`.padEnd(26)}${effect}`)
    .join("\n");
}

async function milliseconds(flag: string, text: string): Promise<number> {
  const ms = (await import("../fleet/config/fields.ts")).readDuration(text);
  if (ms === undefined || ms > DAY_MS)
    throw new UserError(`${flag} is "${text}"; give a time of up to a day, such as 20s or 1.5m.`);
  return ms;
}
