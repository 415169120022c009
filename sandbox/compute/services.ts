// A plain VM's systemd: it runs the start-up script, and once that has ended, the units that it enabled.
import { spawn } from "node:child_process";
import { closeSync, existsSync, openSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

export const unitsFolder = (disk: string): string => join(disk, "units");

export class Services {
  private isOn = true;

  /** A unit gets `env` alone, and nothing that the script has exported. All output goes to `serial.log`. */
  constructor(
    private readonly disk: string,
    private readonly env: NodeJS.ProcessEnv,
  ) {}

  boot(script: string): void {
    const folder = unitsFolder(this.disk);
    this.run(["bash", script], () => {
      for (const name of readdirSync(folder)) this.start(readFileSync(join(folder, name), "utf8"));
    });
  }

  /** Nothing starts from now on. Ending what runs is the caller's to do. */
  powerOff(): void {
    this.isOn = false;
  }

  /** Of a unit it understands ExecStart, with double quotes, Restart=always and RestartSec. */
  private start(unit: string): void {
    const setting = (key: string): string => new RegExp(`^${key}=(.*)$`, "m").exec(unit)?.[1] ?? "";
    const words = [...setting("ExecStart").matchAll(/"([^"]*)"|(\S+)/g)].map(
      ([, quoted, bare]) => quoted ?? bare ?? "",
    );
    this.run(words, () => {
      if (setting("Restart") === "always")
        setTimeout(() => this.start(unit), 1000 * Number(setting("RestartSec") || 0.1));
    });
  }

  private run([program = "", ...args]: readonly string[], onEnd: () => void): void {
    const { disk, env } = this;
    if (!this.isOn || !existsSync(disk)) return;
    const log = openSync(join(disk, "serial.log"), "a");
    spawn(program, args, { cwd: disk, env, detached: true, stdio: ["ignore", log, log] })
      .on("error", console.error)
      .on("exit", () => this.isOn && onEnd());
    closeSync(log);
  }
}
