// Reads a `command` or `setup` as bash would, and adds what `set -e` lacks for no failure in it to pass for success.
// Nothing is added on a line of its own, so the numbers of the lines stay as the user wrote them.

import { type AndOr, type Command, forEachChild, parse, type SyntaxNode } from "unbash";
import { range, sortBy } from "./collections.ts";
import type { Env } from "./job.ts";

interface Insertion {
  readonly at: number;
  readonly text: string;
}

/** The script's own functions, by name. */
type Functions = ReadonlyMap<string, SyntaxNode>;

interface Source {
  readonly text: string;
  readonly functions: Functions;
  /** The variables that a loop's condition or `tail` is given, by which a script follows a background job. */
  readonly polled: ReadonlySet<string>;
}

/** Like `[`, these fail to say "no". */
const tests = new Set("[ test type hash which grep egrep fgrep pgrep kill pkill mountpoint".split(" "));
/** Programs that run the program, or the script, that an argument names. */
const launchers = new Set("sudo env exec command nohup timeout sh bash".split(" "));
/** By its client, a service that the host has to look at: for its lock, or for work that it was handed. */
const services = new Map(
  Object.entries({
    apt: ["apt", "apt-get", "add-apt-repository", "dpkg"],
    at: ["at", "batch"],
    compose: ["docker", "docker-compose"],
    screen: ["screen"],
    systemd: ["systemctl", "systemd-run"],
    tmux: ["tmux"],
  }).flatMap(([service, clients]) => clients.map((client) => [client, service])),
);

/** `-e` spares the `a` of `a && b`, but not that of `a; (exit $?) && b`, which is otherwise the same. */
const endOfList = "; (exit $?) 2>/dev/null";
/** After `a | grep b`, spares a "no" from `grep`, and the SIGPIPE that an early "yes" gives to `a`. */
// biome-ignore lint/suspicious/noTemplateCurlyInString: this is the shell's.
const unlessAnswered = ' || case ${BASH+${PIPESTATUS[@]/141}} in *[1-9]*" "*) (exit $?) ;; *) (exit $?) && : ;; esac';
/** Under `-e`, what has not ended the script was a test's "no". */
const unlessStrict = "case $-:$? in *e*:*) ;; *) (exit $?) ;; esac";
/** For strict.sh. */
function noteJob(line: number, isFollowed: boolean): string {
  const followed = isFollowed ? ` tpu_fleet_followed="\${tpu_fleet_followed-} $! "` : "";
  return ` { tpu_fleet_jobs="\${tpu_fleet_jobs-} $!:${line}"${followed}; } 2>/dev/null; `;
}

/** The variables that command.sh takes beside the text. A plain script needs none. */
export function strictEnv(text: string): Env {
  const script = parse(text);
  const nodes = nodesOf(script);
  const functions = new Map(nodes.flatMap((node) => (node.type === "Function" ? [[node.name.value, node.body]] : [])));
  // Past an error the tree is a guess. Bash stops there too, or else has only its own `-e` to go by.
  const soundUntil = Math.min(...(script.errors ?? []).map(({ pos }) => pos));
  const sound = script.commands.filter(({ end }) => end < soundUntil);
  const source = { text, functions, polled: new Set(nodes.flatMap(polledBy)) };
  const insertions = sound.flatMap((statement, i) => insertionsIn(statement, sound[i + 1], source));
  const strict = sortBy(insertions, ({ at }) => [at]).reduceRight(
    (edited, { at, text: added }) => edited.slice(0, at) + added + edited.slice(at),
    text,
  );
  const used = [...new Set(programsOf(nodes).flatMap((program) => services.get(program) ?? []))];
  const continued = continuedLines(nodes, text);
  return {
    ...(continued.length > 0 && { TPU_FLEET_LINES: continued.join(" ") }),
    ...(strict !== text && { TPU_FLEET_SCRIPT: strict }),
    ...(used.length > 0 && { TPU_FLEET_SERVICES: used.join(" ") }),
  };
}

function childrenOf(node: SyntaxNode): SyntaxNode[] {
  const children: SyntaxNode[] = [];
  forEachChild(node, (child) => void children.push(child));
  return children;
}

const nodesOf = (node: SyntaxNode): SyntaxNode[] => [node, ...childrenOf(node).flatMap(nodesOf)];
const baseName = (path = ""): string => path.slice(path.lastIndexOf("/") + 1);
const wordsOf = ({ args }: Command): string[] => args.flatMap((arg) => (arg.type === "Word" ? arg.value : []));

const lineAt = (text: string, at: number): number => text.slice(0, at).split("\n").length;

/** `LINE:FIRST` for each line that only continues a command, since bash may blame any line of it. */
function continuedLines(nodes: readonly SyntaxNode[], text: string): string[] {
  const spans = nodes.flatMap(({ type, pos, end }) =>
    type === "Command" || type === "Subshell" ? { first: lineAt(text, pos), last: lineAt(text, end) } : [],
  );
  const starts = new Set(spans.map(({ first }) => first));
  return spans.flatMap(({ first, last }) =>
    range(last - first + 1).flatMap((i) => (starts.has(first + i) ? [] : `${first + i}:${first}`)),
  );
}

/** It may name too many, since these only say where to look. */
function programsOf(nodes: readonly SyntaxNode[]): string[] {
  return nodes.flatMap((node) => {
    if (node.type !== "Command") return [];
    const name = baseName(node.name?.value);
    return launchers.has(name) ? wordsOf(node).flatMap((word) => programsOf(nodesOf(parse(word)))) : name;
  });
}

/** The names of the variables that it expands. */
const variablesOf = (node: SyntaxNode): string[] =>
  nodesOf(node).flatMap((part) =>
    part.type === "SimpleExpansion" || part.type === "ParameterExpansion" ? part.text.replace(/[${}]/g, "") : [],
  );

function polledBy(node: SyntaxNode): string[] {
  if (node.type === "While") return variablesOf(node.clause);
  return node.type === "Command" && node.name?.value === "tail" ? variablesOf(node) : [];
}

/** Whether the statement after a background job takes its pid, to follow it. */
function follows(next: SyntaxNode, { polled }: Source): boolean {
  const names = nodesOf(next).flatMap((part) =>
    part.type === "Assignment" && variablesOf(part).includes("!") ? (part.name ?? []) : [],
  );
  return nodesOf(next).flatMap(polledBy).includes("!") || names.some((name) => polled.has(name));
}

/** `a && break`. Its loop fails if the last try has. */
function isRetry(node: SyntaxNode, functions: Functions): boolean {
  if (node.type !== "AndOr" || node.operators.includes("||")) return false;
  const last = node.commands.at(-1);
  return (
    last?.type === "Command" && last.name?.value === "break" && !node.commands.some((each) => isTest(each, functions))
  );
}

const around = ({ pos, end }: SyntaxNode, before: string, inner: readonly Insertion[], after: string): Insertion[] => [
  { at: pos, text: before },
  ...inner,
  { at: end, text: after },
];

function insertionsIn(node: SyntaxNode, next: SyntaxNode | undefined, source: Source): Insertion[] {
  // Bash turns `-e` off inside `$(…)`, and the rest is data.
  if (node.type === "Word" || node.type === "Command" || node.type === "HereDoc") return [];
  const { text, functions } = source;
  const inner = childrenOf(node).flatMap((child, i, all) => insertionsIn(child, all[i + 1], source));
  const isLoop = ["For", "ArithmeticFor", "While"].includes(node.type);
  if (isLoop && nodesOf(node).some((part) => isRetry(part, functions)))
    return around(node, "{ tpu_fleet_missed=0; ", inner, "; (exit $tpu_fleet_missed); }");
  if (node.type !== "Statement") return inner;

  const { command, background } = node;
  const breaks = command.type === "AndOr" ? breaksIn(command, functions) : [];
  if (!background) {
    if (next && looksAtStatus(next)) return inner;
    return isRetry(command, functions)
      ? around(command, "tpu_fleet_missed=0; ", inner, " || { tpu_fleet_missed=$?; (exit $tpu_fleet_missed) && :; }")
      : [...inner, ...breaks];
  }
  // A list in the background has its last status, which a test's "no" must not be. `-e` is off in all its commands but the last.
  const parts = command.type === "AndOr" ? nodesOf(command) : [];
  const isGrouped = parts.some((part) => isTest(part, functions) || holdsCommands(part, functions));
  const note = noteJob(lineAt(text, node.pos), next !== undefined && follows(next, source));
  const edits = [...inner, ...breaks];
  return [...(isGrouped ? around(command, "{ ", edits, `; ${unlessStrict}; }`) : inner), { at: node.end, text: note }];
}

const holdsCommands = (node: SyntaxNode, functions: Functions): boolean =>
  node.type === "CompoundList" || (node.type === "Command" && functions.has(node.name?.value ?? ""));

/** Ends the list after each command whose failure is no test's answer, and has no `||` to answer for it. */
function breaksIn({ commands, operators }: AndOr, functions: Functions): Insertion[] {
  return commands.slice(operators.lastIndexOf("||") + 1, -1).flatMap((command) => {
    if (isTest(command, functions)) return [];
    const last = command.type === "Pipeline" ? command.commands.at(-1) : undefined;
    const endsInTest = last !== undefined && isTest(last, functions);
    return { at: command.end, text: endsInTest ? `${unlessAnswered} 2>/dev/null${endOfList}` : endOfList };
  });
}

function isTest(node: SyntaxNode, functions: Functions): boolean {
  if (node.type === "TestCommand" || node.type === "ArithmeticCommand") return true;
  if (node.type === "Redirected") return isTest(node.command, functions);
  if (node.type !== "Command") {
    const isGroup = ["Subshell", "BraceGroup", "CompoundList", "Statement", "AndOr"].includes(node.type);
    return isGroup && childrenOf(node).every((child) => isTest(child, functions));
  }
  const name = node.name?.value ?? "";
  const body = functions.get(name);
  if (body) return isTest(body, new Map([...functions].filter(([other]) => other !== name)));
  const [first = ""] = wordsOf(node);
  if (name === "command") return /^-p?[vV]$/.test(first);
  return tests.has((name === "sudo" ? first : name).replace(/^(\/usr)?\/bin\//, ""));
}

/** Whether it begins by keeping or testing `$?`, as `status=$?` and `if [ $? != 0 ]` do. */
function looksAtStatus(node: SyntaxNode): boolean {
  const isLeaf = ["Command", "TestCommand", "ArithmeticCommand", "Word"].includes(node.type);
  if (!isLeaf) return childrenOf(node).slice(0, 1).some(looksAtStatus);
  if (node.type === "Command" && node.name && !["[", "test", "local"].includes(node.name.value)) return false;
  return variablesOf(node).includes("?");
}
