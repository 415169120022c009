// What --json does to a command: stdout gets one object, and all prose goes to stderr.

let facts: object | undefined;
let isEnded = false;

/** Not from Commander, since a command line that Commander refuses is owed its object too. */
function wantsJson(): boolean {
  const dashes = process.argv.indexOf("--");
  return process.argv.slice(2, dashes < 0 ? undefined : dashes).includes("--json");
}

/** For results that are not JSON, such as a job's output. */
export const resultStream = (): NodeJS.WriteStream => (wantsJson() ? process.stderr : process.stdout);

export const say = (line: string): void => (wantsJson() ? console.error(line) : console.log(line));

/** Adds to the object. The object is printed when the command ends, so that a later error joins the same one. */
export function printJson(more: object): void {
  facts = { ...facts, ...more };
}

/** For main.ts. */
export function endJson(error?: string): void {
  if (isEnded || !wantsJson() || (!facts && error === undefined)) return;
  isEnded = true;
  console.log(JSON.stringify({ version: 1, ...facts, error }));
}
