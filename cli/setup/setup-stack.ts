// Runs one of the set-up components in a stack of its own, from a Pulumi project that is written for the occasion.
import { mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { stringify } from "yaml";
import { z } from "zod";
import { Google } from "../../cloud/google.ts";
import { systemClock } from "../../control/clock.ts";
import { tries } from "../../control/retry.ts";
import { childOf } from "../../fleet/config/tree.ts";
import { UserError } from "../../fleet/errors.ts";
import type { FleetIdentity } from "../../fleet/setup/names.ts";
import { isCheckout, packageRoot } from "../../host/package-root.ts";
import { Backend } from "../../stack/backend.ts";
import { configFiles } from "../../stack/config-files.ts";
import { RunEvents } from "../../stack/events.ts";
import { projectRoot } from "../../stack/project.ts";
import { askPulumi, runPulumi } from "../../stack/pulumi.ts";
import type { PulumiOptions } from "../../stack/spawn.ts";
import { Changes } from "../shared/changes.ts";
import { withProgress } from "../shared/terminal.ts";
import { reclaim } from "./leftovers.ts";
import { summaryOf } from "./summary.ts";

const runDeadlineMs = 30 * 60_000;
/** For a minute or two, parts of Google have not heard of a new account, or that an API has been enabled. */
const tooNewWords = /service account \S+ does not exist|unknown service account|API has not been used/i;
const tooNewPatience = { firstMs: 5000, mostMs: 30_000, withinMs: 5 * 60_000 };

export interface SetupProgram {
  readonly args: object;
  /** It reaches the program by its environment, and is written to no file. */
  readonly passphrase?: string;
}

export interface SetupFlags {
  readonly confirm?: boolean;
  readonly verbose?: boolean;
}

export async function stacksIn(options: PulumiOptions): Promise<string[]> {
  const listed = z.array(z.object({ name: z.string() }));
  return listed.parse(JSON.parse(await askPulumi(["stack", "ls", "--json"], options))).map(({ name }) => name);
}

export class SetupStack {
  private readonly name: string;
  private readonly google: Google;
  private readonly changes: Changes;

  constructor(
    private readonly fleet: FleetIdentity,
    private readonly component: "Bootstrap" | "Watchdog",
    /** Undefined if the state's bucket is yet to be made, which allows only a preview. */
    private readonly backend: string | undefined,
    verbose?: boolean,
  ) {
    this.changes = new Changes(verbose);
    this.name = `${fleet.stack}-${component.toLowerCase()}`;
    this.google = new Google(fleet.project);
  }

  exists(): Promise<boolean> {
    return this.inProject(undefined, (options) => this.isIn(options));
  }

  /** A stack that does not exist yet is previewed in a backend that is then thrown away. */
  preview(program: SetupProgram): Promise<void> {
    return this.inProject(program, async (real) => {
      const exists = await this.isIn(real);
      const options = exists ? real : { ...real, env: { ...real.env, PULUMI_BACKEND_URL: `file://${real.cwd}` } };
      if (!exists) await this.create(options);
      await this.run(["preview", "--refresh"], options);
      console.log(summaryOf(this.changes.all, false));
    });
  }

  /** However the last run ended, this one goes on from what Google has. */
  async up(program: SetupProgram): Promise<void> {
    let failure: unknown;
    for await (const _ of tries(systemClock, tooNewPatience)) {
      try {
        await this.inProject(program, (options) => this.upOnce(options));
        return console.log(summaryOf(this.changes.all, true));
      } catch (error) {
        if (!(error instanceof UserError && tooNewWords.test(error.message))) throw error;
        failure = error;
        console.error(
          `${tooNewWords.exec(error.message)?.[0]}: Google can take minutes to know of a new account or API.`,
        );
      }
    }
    throw failure;
  }

  async destroy(confirmed: boolean): Promise<void> {
    if (confirmed) await this.requireUnlocked();
    const how = confirmed ? ["--yes", "--skip-preview", "--remove"] : ["--preview-only"];
    await this.inProject(undefined, (options) => this.run(["destroy", "--refresh", ...how], options));
    console.log(summaryOf(this.changes.all, confirmed));
  }

  private async upOnce(options: PulumiOptions): Promise<void> {
    await this.requireUnlocked();
    if (!(await this.isIn(options))) await this.create(options);
    const up = (env = {}): Promise<void> =>
      this.run(["up", "--refresh", "--yes", "--skip-preview"], { ...options, env: { ...options.env, ...env } });
    // A preview that fails has listed too little, but then so does the run, which says why.
    const { stdout } = await runPulumi(["preview", "--json", "--stack", this.name], {
      ...options,
      deadlineMs: runDeadlineMs,
    });
    // Pulumi would go on warning of them at every run.
    if (stdout.includes("pending operations"))
      await this.run(["refresh", "--clear-pending-creates", "--yes", "--skip-preview"], options);
    const imports = await reclaim(this.google, stdout);
    // Old engines import only what matches the program, so the import takes each as it is and the next run mends it.
    if (Object.keys(imports).length > 0) await up({ TPU_FLEET_IMPORTS: JSON.stringify(imports) });
    await up();
  }

  /** It clears the lock of a run that has died on this machine. What a live run is making is no leftover. */
  private async requireUnlocked(): Promise<void> {
    const { backend, project, name } = this;
    const holder = backend && (await Backend.inBucket(this.google, backend, project, name).lockHolder());
    if (holder)
      throw new UserError(
        `Stack ${name} is locked by ${holder}.\nIf that run is dead: PULUMI_BACKEND_URL=${backend} pulumi cancel --stack organization/${project}/${name}`,
      );
  }

  private async isIn(options: PulumiOptions): Promise<boolean> {
    return this.backend !== undefined && (await stacksIn(options)).includes(this.name);
  }

  private async create(options: PulumiOptions): Promise<void> {
    const { secretsprovider } = this.settings();
    const provider = typeof secretsprovider === "string" ? [`--secrets-provider=${secretsprovider}`] : [];
    await askPulumi(["stack", "init", this.name, "--no-select", ...provider], options);
  }

  private async run(args: readonly string[], options: PulumiOptions): Promise<void> {
    const onMessage = (text: string, isWarning?: boolean): void => console.error(isWarning ? `warning: ${text}` : text);
    const events = new RunEvents({ onMessage, onBegin: this.changes.onBegin });
    const how = {
      env: { ...options.env, PULUMI_ENABLE_STREAMING_JSON_PREVIEW: "true" },
      onLine: (line: string) => events.take(line),
      deadlineMs: runDeadlineMs,
    };
    // Ctrl-C reaches Pulumi too, which needs its folder and its pipes to stop cleanly.
    const stay = (): void => {};
    process.on("SIGINT", stay);
    const run = runPulumi([...args, "--stack", this.name, "--json", "--color=never"], { ...options, ...how });
    const shown = withProgress(run, () => `waiting for pulumi ${args[0]} of stack ${this.name}`);
    const { ok, stderr } = await shown.finally(() => process.off("SIGINT", stay));
    if (ok) return;
    const errors = events.failures.slice(0, 10).map(({ message }) => message);
    const why = [...errors, stderr.replace(/^error: /, "")].filter(Boolean).join("\n");
    throw new UserError(
      `pulumi ${args[0]} of stack ${this.name} failed: ${why}\nPut that right and run this again, which is safe.`,
    );
  }

  private get project(): string {
    return `${this.fleet.pulumiProject}-setup`;
  }

  /** The fleet's provider settings, and the key that their secrets are encrypted with. */
  private settings(): Record<string, unknown> {
    const file = configFiles(projectRoot(), this.fleet.stack).stack;
    const provider = file.entries().filter(({ key, isOutside }) => !isOutside && key.startsWith("gcp:"));
    return {
      ...Object.fromEntries(
        ["secretsprovider", "encryptedkey", "encryptionsalt"].map((key) => [key, childOf(file.content, key)]),
      ),
      config: {
        ...Object.fromEntries(provider.map(({ key, value }) => [key, value])),
        "gcp:project": this.fleet.project,
      },
    };
  }

  private async inProject<T>(
    program: SetupProgram | undefined,
    work: (options: PulumiOptions) => Promise<T>,
  ): Promise<T> {
    const cwd = mkdtempSync(join(tmpdir(), "tpu-fleet-setup-"));
    try {
      const nodeargs = isCheckout() ? "--import tsx" : undefined;
      const runtime = { name: "nodejs", options: { typescript: false, nodeargs } };
      writeFileSync(join(cwd, "Pulumi.yaml"), stringify({ name: this.project, runtime }));
      writeFileSync(join(cwd, `Pulumi.${this.name}.yaml`), stringify(this.settings()));
      writeFileSync(join(cwd, "package.json"), JSON.stringify({ type: "module", main: "index.js" }));
      if (program) writeFileSync(join(cwd, "index.js"), this.source(program));
      const sdk = createRequire(import.meta.url).resolve("@pulumi/pulumi/package.json");
      symlinkSync(resolve(sdk, "../../.."), join(cwd, "node_modules"));
      const env = {
        PULUMI_BACKEND_URL: this.backend ?? `file://${cwd}`,
        // It stands for --yes, which a preview of a destroy refuses.
        PULUMI_SKIP_CONFIRMATIONS: "false",
        TPU_FLEET_PASSPHRASE: program?.passphrase ?? "",
      };
      return await work({ cwd, env });
    } finally {
      rmSync(cwd, { recursive: true, force: true });
    }
  }

  private source({ args }: SetupProgram): string {
    const file = `components/setup/${this.component.toLowerCase()}`;
    const library = join(packageRoot, isCheckout() ? `${file}.ts` : `dist/${file}.js`);
    return `import { ${this.component} } from ${JSON.stringify(pathToFileURL(library))};
const imports = JSON.parse(process.env.TPU_FLEET_IMPORTS ?? "{}");
function adopt({ type, name, props, opts }) {
  const id = imports[type + "::" + name];
  const ignoreChanges = Object.keys(props).filter((key) => props[key] !== undefined);
  return id && { props, opts: { ...opts, import: id, ignoreChanges } };
}
const args = { ...${JSON.stringify(args)}, passphrase: process.env.TPU_FLEET_PASSPHRASE };
new ${this.component}("${this.component.toLowerCase()}", args, { transformations: [adopt] });
`;
  }
}
