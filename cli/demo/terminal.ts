// What the viewer of the demo sees: headings, commands with their real output, and checks.
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { UserError } from "../../fleet/errors.ts";
import { span } from "../../fleet/text.ts";
import { endProcessesWith } from "../../stack/processes.ts";

const commandLimitMs = 240_000;
const checkLimitMs = 30_000;
const marker = "TPU_FLEET_DEMO_COMMAND";
const styles = { bold: 1, green: 32, cyan: 36 };

function paint(style: keyof typeof styles, text: string): string {
  return process.stdout.isTTY && !process.env.NO_COLOR ? `\x1b[${styles[style]}m${text}\x1b[0m` : text;
}

export class Terminal {
  private stages = 0;

  constructor(
    private readonly cwd: string,
    private readonly env: Readonly<Record<string, string>>,
    private readonly stop: AbortSignal,
  ) {}

  stage(title: string, explanation: string): void {
    console.log(`\n${paint("bold", `${++this.stages}. ${title}`)}\n${explanation}\n`);
  }

  /** A command and its output. */
  show(command: string, output = ""): void {
    console.log(paint("cyan", `  $ ${command}`));
    this.print(output);
  }

  /** Runs a command that must succeed, and shows what `trim` leaves of its output. */
  async run(command: string, trim: (output: string) => string = (output) => output): Promise<void> {
    this.stop.throwIfAborted();
    this.show(command);
    const [program = "", ...args] = command.split(" ");
    const id = randomUUID();
    const child = spawn(program, args, {
      cwd: this.cwd,
      env: { ...process.env, ...this.env, PULUMI_STACK: undefined, NO_COLOR: "1", [marker]: id },
      stdio: ["ignore", "pipe", "pipe"],
      // Out of reach of Ctrl-C, on which Pulumi would take its time.
      detached: true,
    });
    let output = "";
    for (const stream of [child.stdout, child.stderr])
      stream.setEncoding("utf8").on("data", (text: string) => {
        output += text;
      });
    const end = (): void => endProcessesWith(marker, id);
    const timer = setTimeout(() => {
      output += `\nIt was ended after ${span(commandLimitMs)}.`;
      end();
    }, commandLimitMs);
    this.stop.addEventListener("abort", end);
    const [code] = await once(child, "close").finally(() => {
      clearTimeout(timer);
      this.stop.removeEventListener("abort", end);
      end();
    });
    if (code !== 0) throw new UserError(`The demo failed at \`${command}\`:\n${output.slice(-4000)}`);
    this.print(trim(output));
  }

  /** Waits for `holds`, and only then says `claim`. */
  async check(claim: string, holds: () => boolean | Promise<boolean>): Promise<void> {
    const deadline = Date.now() + checkLimitMs;
    while (!(await holds())) {
      if (Date.now() > deadline) throw new UserError(`The demo failed, because this is not so: ${claim}`);
      await sleep(100, undefined, { signal: this.stop });
    }
    console.log(`  ${paint("green", "checked:")} ${claim}`);
  }

  private print(output: string): void {
    for (const line of output.split("\n").filter((each) => each.trim())) console.log(`    ${line.trimEnd()}`);
  }
}
