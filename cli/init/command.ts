import { resolve } from "node:path";
import type { Command } from "commander";
import { messageOf, UserError } from "../../fleet/errors.ts";
import { quote } from "../../fleet/text.ts";

export function registerInit(program: Command): void {
  program
    .command("init")
    .description("Start a project: write its files, install its packages and create its stack.")
    .argument("[dir]", "your repository, or a new folder; no file in it is overwritten", ".")
    .option("-s, --stack <name>", "the stack to create", "dev")
    .addHelpText("after", "\nExamples:\n  tpu-fleet init .\n  tpu-fleet init my-fleet")
    .action((dir: string, { stack }: { stack: string }) => init(dir, stack));
}

async function init(dir: string, stack: string): Promise<void> {
  if (!/^\w[\w.-]{0,99}$/.test(stack))
    throw new UserError(`--stack is "${stack}"; use letters, digits, ., _ and -, such as dev.`);
  const [{ scaffold }, { preflight }, { projectFromEnvironment }] = await Promise.all([
    import("./scaffold.ts"),
    import("../up/preflight.ts"),
    import("../../cloud/google.ts"),
  ]);
  const folder = resolve(dir);
  const elsewhere = folder !== process.cwd();
  const project = projectFromEnvironment();
  const leftToDo = scaffold(folder, stack, project);
  process.chdir(folder);

  const lacks = await preflight(project, stack);
  for (const { fatal, message } of lacks) console.error(`${fatal ? "missing" : "warning"}: ${message}`);
  const steps = [elsewhere && `cd ${quote(dir)}`, ...leftToDo, await createStack(stack)];
  const mend = lacks.some(({ fatal }) => fatal) ? "see to what is missing, and " : "";
  const edit = project ? "your TPUs and your command" : "your Google Cloud project, your TPUs and your command";
  console.log(`\nNow ${mend}put ${edit} in ${resolve(`Pulumi.${stack}.yaml`)}. Then run:`);
  for (const step of steps) if (step) console.log(`  ${step}`);
  console.log("  npx tpu-fleet bootstrap --confirm        # once: buckets, accounts and firewall rules");
  console.log("  npx tpu-fleet up --confirm               # without --confirm, each only shows what it would do");
  console.log("  npx tpu-fleet watch --deploy --confirm   # or plain watch, on this machine");
}

/** Returns the command that is left for the user, if it could not be done. */
async function createStack(stack: string): Promise<string | undefined> {
  const { askPulumi, selectedStack } = await import("../../stack/pulumi.ts");
  if ((await selectedStack().catch(() => undefined)) === stack) return undefined;
  try {
    // Never `select`: a stack that exists may be another folder's, whose TPUs this config would release.
    await askPulumi(["stack", "init", stack]);
    console.log(`created stack ${stack}`);
    return undefined;
  } catch (error) {
    if (messageOf(error).includes("already exists"))
      throw new UserError(
        `Stack ${stack} exists already. If it is another folder's, an up from here would release its TPUs: ` +
          `run init again with another --stack. If it is this folder's, run pulumi stack select ${stack}.`,
      );
    console.error(`Stack ${stack} was not created: ${messageOf(error)}`);
    return `pulumi stack init ${stack}   # or leave it to bootstrap`;
  }
}
